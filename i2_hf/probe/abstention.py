"""A threshold under which the shown answers' error rate is bounded, with a stated probability.

Each candidate threshold is one of the scores, picked by rank alone. Given that score, the rows above
it are an independent sample of all answers above it, so their errors are binomial and the
Clopper-Pearson bound is exact. Bonferroni's correction makes all candidates' bounds hold at once.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, betaincinv, rel_entr

from i2_hf.errors import SettingError
from i2_hf.metrics.scores import Bools, Floats

CANDIDATES = 20


@dataclass(frozen=True)
class Certificate:
    """Show an answer when its score is above `threshold`."""

    threshold: float
    coverage: float  # of the certifying rows
    risk_bound: float


def check_guarantee(max_risk: float | None, probability: float) -> None:
    """A `max_risk` of 1 asks for no threshold."""
    for name, value in (("max_risk", None if max_risk == 1 else max_risk), ("probability", probability)):
        if value is not None and not 0 < value < 1:
            raise SettingError(f"{name} lies between 0 and 1, such as 0.2 for 20%; got {value}.")


def certify(score: Floats, correct: Bools, max_risk: float, probability: float) -> Certificate:
    """The candidate of most coverage that meets `max_risk`; if none does, the one that is closest."""
    check_guarantee(max_risk, probability)
    n, alpha = len(score), (1 - probability) / CANDIDATES
    # Fewer rows than this cannot meet the risk even without an error, so no candidate is spent there.
    fewest = min(n, math.ceil(math.log(alpha) / math.log(1 - max_risk)))
    ranks = np.unique(np.round(np.linspace(fewest**0.5, n**0.5, CANDIDATES) ** 2).astype(int))
    descending = np.append(np.sort(score)[::-1], -np.inf)

    candidates = []
    for threshold in descending[ranks]:
        shown = correct[score > threshold]
        right, wrong = int(shown.sum()), int((~shown).sum())
        bound = float(betaincinv(wrong + 1, right, 1 - alpha)) if right else 1.0
        candidates.append(Certificate(float(threshold), len(shown) / n, bound))
    if passing := [c for c in candidates if c.risk_bound <= max_risk]:
        return max(passing, key=lambda candidate: candidate.coverage)
    return min(candidates, key=lambda candidate: candidate.risk_bound)


def certify_sentences(worst: Sequence[Floats], max_risk: float, probability: float) -> tuple[float, float]:
    """The lowest threshold, up to which sentences are flagged, that meets `max_risk`; and its risk bound.

    The risk is the share of answers with a bad sentence that is not flagged. `worst` has, for each
    source, the highest score of a bad sentence in each of its answers, or -inf. Sources are the
    independent unit: each has a loss between 0 and 1. That loss only falls as the threshold rises, so
    the thresholds need no correction for their number (Bates et al. 2021).
    """
    check_guarantee(max_risk, probability)
    scores, sizes = np.concatenate(worst), np.array(list(map(len, worst)))
    weights = np.repeat(1 / sizes / len(sizes), sizes)

    def meets(threshold: float, risk: float) -> bool:
        return _p_value(weights @ (scores > threshold), len(sizes), risk) <= 1 - probability

    # The last of each list stands if no other passes.
    thresholds, risks = np.unique(np.append(scores, -np.inf)), np.linspace(0, 1, 1001)[1:]
    threshold = thresholds[bisect_left(thresholds[:-1], True, key=lambda own: meets(own, max_risk))]
    bound = risks[bisect_left(risks[:-1], True, key=lambda own: meets(threshold, own))]
    return float(threshold), float(min(bound, max_risk) if meets(threshold, max_risk) else bound)


def _p_value(mean_loss: float, n: int, risk: float) -> float:
    """Of so low a mean loss, were the true one `risk`: the better of Hoeffding's and Bentkus's bounds."""
    mean = min(mean_loss, risk)
    hoeffding = math.exp(-n * (rel_entr(mean, risk) + rel_entr(1 - mean, 1 - risk)))
    return min(hoeffding, math.e * float(bdtr(math.ceil(n * mean - 1e-9), n, risk)))
