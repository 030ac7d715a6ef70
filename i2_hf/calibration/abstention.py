"""A threshold under which the shown answers' error rate is bounded, with a stated probability.

Each candidate threshold is one of the scores, picked by rank alone. Given that score, the rows above
it are an independent sample of all answers above it, so their errors are binomial and the
Clopper-Pearson bound is exact. Bonferroni's correction makes all candidates' bounds hold at once.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from i2_hf.metrics.scores import Bools, Floats

CANDIDATES = 20


@dataclass(frozen=True)
class Certificate:
    """Show an answer when its score is above `threshold`."""

    threshold: float
    coverage: float  # of the certifying rows
    risk_bound: float


def check_guarantee(max_risk: float | None, probability: float) -> None:
    for name, value in (("max_risk", max_risk), ("probability", probability)):
        if value is not None and not 0 < value < 1:
            raise ValueError(f"{name} lies between 0 and 1, such as 0.2 for 20%; got {value}.")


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
