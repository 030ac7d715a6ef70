"""One question's candidates, and the probabilities that their scores give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from i2_hf.errors import DataError
from i2_hf.metrics.scores import Floats


@dataclass(frozen=True)
class CandidateSet:
    question: str  # the user's turn, as the model read it
    texts: list[str]
    correct: list[bool | None]
    scores: list[list[float]]  # for each candidate, the summed log-probability of each wording

    def logprobs(self, temperature: float = 1.0) -> Floats:
        """One softmax over all wordings, summed for each candidate.

        The temperature comes after the sum. Before it, a high one would favour the candidate with the
        most wordings, and so change the answer.
        """
        merged = np.array([np.logaddexp.reduce(own) for own in self.scores]) / temperature
        logprobs: Floats = merged - np.logaddexp.reduce(merged)
        return logprobs


def fit_temperature(candidate_sets: Sequence[CandidateSet]) -> float:
    """The one under which the right candidates are likeliest."""
    useful = [one for one in candidate_sets if any(one.correct) and not all(one.correct)]
    if not useful:
        raise DataError("No held-out question has both a right and a wrong candidate. Check the grader.")

    def loss(log_temperature: float) -> float:
        temperature = np.exp(log_temperature)
        return -sum(float(logsumexp(s.logprobs(temperature)[np.array(s.correct, bool)])) for s in useful)

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 6), method="bounded").x))
