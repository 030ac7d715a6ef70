"""The most confident of several answers to one question."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from i2_hf.inference.outputs import Answer
from i2_hf.probe import caveats
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.scorer import Scorer

# A winner leads the others partly by the probe's error. This share of its lead, in log-odds, is real:
# it has the best log loss on TriviaQA's training split, for three to nine answers.
_REAL_LEAD = 0.8
_NEARLY_SURE = 1 - 1e-6


def winner_logit(confidences: Sequence[float]) -> float:
    """The log-odds of the highest of `confidences`, drawn towards their mean."""
    logits = logit(np.clip(confidences, 1 - _NEARLY_SURE, _NEARLY_SURE))
    return float(logits.mean() + _REAL_LEAD * (logits.max() - logits.mean()))


def best_of(answers: Sequence[Answer], scorer: Scorer) -> Answer:
    """The first of the most confident, with the confidence that such a winner earns."""
    best = max(answers, key=lambda answer: answer.confidence or 0)
    if len(answers) == 1 or not best.confidence:
        return best
    score = winner_logit([answer.confidence for answer in answers if answer.confidence])
    confidence = min(best.confidence, float(apply_scaling(scorer.scaling("best_of"), np.array([score]))[0]))
    if (threshold := scorer.config.abstention) is None:
        return replace(best, confidence=confidence)
    # A threshold for sentences decides their flags, and those stay.
    abstained = best.abstained or (not scorer.config.sentences and confidence <= threshold["confidence"])
    warnings = (*best.warnings, caveats.BEST_OF)
    return replace(best, confidence=confidence, abstained=abstained, certified=False, warnings=warnings)
