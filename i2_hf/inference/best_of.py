"""The best of several answers to one question. The greedy one comes first, and is not lightly replaced."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from i2_hf.inference.outputs import Answer
from i2_hf.metrics.scores import Floats
from i2_hf.probe import caveats
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.scorer import Scorer

# A winner leads the others partly by the probe's error. This share of its lead, in log-odds, is real:
# it has the best log loss on TriviaQA's training split, for three to nine answers.
_REAL_LEAD = 0.8
_USUAL_MARGIN = 1.0  # in log-odds, for a probe that has seen too few samples to choose its own
_NEARLY_SURE = 1 - 1e-6


def pick(confidences: Sequence[float], margin: float) -> int:
    """The most confident, if its log-odds lead those of the first by more than `margin`. Else the first."""
    logits = _log_odds(confidences)
    return int(logits.argmax()) if logits.max() - logits[0] > margin else 0


def winner_logit(confidences: Sequence[float], winner: float) -> float:
    """The log-odds of the `winner` among `confidences`, drawn towards their mean."""
    mean = _log_odds(confidences).mean()
    return float(mean + _REAL_LEAD * (_log_odds([winner])[0] - mean))


def margin_of(scorer: Scorer) -> float:
    scaling = scorer.scaling("best_of")
    return scaling.get("margin", _USUAL_MARGIN) if scaling else _USUAL_MARGIN


def best_of(answers: Sequence[Answer], scorer: Scorer) -> tuple[int, Answer]:
    """The winner's number, and the winner with the confidence that it earns as such."""
    number = pick([answer.confidence or 0 for answer in answers], margin_of(scorer))
    best = answers[number]
    if len(answers) == 1 or not best.confidence:
        return number, best
    score = winner_logit([answer.confidence for answer in answers if answer.confidence], best.confidence)
    confidence = min(best.confidence, float(apply_scaling(scorer.scaling("best_of"), np.array([score]))[0]))
    if (threshold := scorer.config.abstention) is None:
        return number, replace(best, confidence=confidence)
    # A threshold for sentences decides their flags, and those stay.
    abstained = best.abstained or (not threshold.get("sentences") and confidence <= threshold["confidence"])
    warnings = (*best.warnings, caveats.BEST_OF)
    return number, replace(
        best, confidence=confidence, abstained=abstained, certified=False, warnings=warnings
    )


def _log_odds(confidences: Sequence[float]) -> Floats:
    return np.asarray(logit(np.clip(confidences, 1 - _NEARLY_SURE, _NEARLY_SURE)))
