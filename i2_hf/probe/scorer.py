"""Features in; confidence, abstention and flags out. Every confidence comes from a `Scorer`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit as log_odds
from torch import Tensor

from i2_hf.claims.claim import ANSWER, CALL, FIELD, SENTENCE, Claim
from i2_hf.errors import ModelError
from i2_hf.features.trace import NOT_FINITE, PART_STATISTICS, Features, PooledAnswer, concatenate
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.network import Probe, all_right
from i2_hf.probe.record import Scaling

# An empty answer is wrong, whatever the states say: its confidence is 0, and it ranks last.
EMPTY_SCORE = -1e9
FLAGGED_BELOW = 0.5  # until a threshold is certified
_COURTESY_SCORE = 6.0  # about as sure as a checker gets
_BATCH_ROWS = 64
COMBINED = "combined"  # the scaling of an answer whose score is made of those of its parts
# The scalings that serve a kind of claim: the first that the probe has.
_SCALINGS = {
    ANSWER: ["probe"],
    COMBINED: [COMBINED, "probe"],
    CALL: [CALL, SENTENCE],
    FIELD: [CALL, SENTENCE],
}


class ClaimScores(NamedTuple):
    """One value for each claim."""

    logit: Floats  # before calibration
    confidence: Floats  # values that float32 holds exactly, so that every interface agrees
    flagged: Bools
    novelty: NDArray[np.int64]  # see `Familiarity`
    statistics: Floats  # (claims, statistics)

    def rows(self, index: slice | Bools) -> "ClaimScores":
        return ClaimScores._make(column[index] for column in self)


@dataclass(frozen=True)
class Confidences:
    """One value for each answer."""

    logit: Floats
    confidence: Floats
    abstained: Bools | None  # None without a threshold
    novelty: NDArray[np.int64]
    statistics: Floats
    parts: list[ClaimScores]

    def statistic(self, name: str) -> Floats:
        return self.statistics[:, PART_STATISTICS.index(name)]

    @property
    def has_logprobs(self) -> bool:
        """A checker reads none."""
        return bool(self.statistic("logprob_sum").any())

    @property
    def empty(self) -> Bools:
        return np.asarray(self.statistic("length") == 0)


@dataclass(frozen=True)
class Scorer:
    """It needs no language model."""

    probe: Probe
    config: InternalInspectorConfig

    def score(self, answers: Iterable[PooledAnswer]) -> Confidences:
        claims: list[Claim] = []
        scores = self._scores(self._read(_batches(answers, claims)), claims)
        is_answer = np.array([claim.kind == ANSWER for claim in claims])
        whole, starts = scores.rows(is_answer), np.flatnonzero(is_answer).tolist()
        parts = [scores.rows(slice(a + 1, b)) for a, b in zip(starts, [*starts[1:], None], strict=True)]
        logit, confidence = whole.logit, whole.confidence
        for number, (start, own) in enumerate(zip(starts, parts, strict=True)):
            if not self.config.scores_whole(claims[start + 1 : start + 1 + len(own.logit)]):
                logit[number], confidence[number] = self.combine(own.logit, own.confidence)
        abstained = None
        if threshold := self.config.abstention:
            abstained = logit <= threshold["logit"]
            if threshold.get("sentences"):
                abstained = np.array([own.flagged.any() or not own.flagged.size for own in parts])
        return Confidences(logit, confidence, abstained, whole.novelty, whole.statistics, parts)

    def score_claims(self, claims: Sequence[Claim], features: Features) -> ClaimScores:
        return self._scores(self._read([features]), claims)

    def combine(self, logits: Floats, confidences: Floats) -> tuple[float, float]:
        """From the scores of its parts, an answer's logit and the chance that none of them is bad."""
        if not logits.size:
            return EMPTY_SCORE, 0.0
        logit = all_right(torch.tensor(logits), torch.zeros(len(logits), dtype=torch.long), 1).numpy()
        # An answer is no likelier to be right than its weakest part.
        return float(logit[0]), float(min(self._calibrated(COMBINED, logit)[0], confidences.min()))

    def rank(self, confidences: Confidences) -> Floats:
        """Orders the answers as their confidence does, and does not round to 0 or 1."""
        if not self.config.sentences:
            return confidences.logit
        return np.asarray(log_odds(confidences.confidence.clip(1e-30, 1 - 1e-9)))

    @torch.no_grad()
    def forecast_logits(self, prompts: Iterable[Features]) -> Floats:
        probe = self.probe
        return concatenate(probe.forecast(probe.standardize(f)).cpu() for f in prompts).double().numpy()

    def scaling(self, name: str) -> Scaling | None:
        """Of a kind of claim, of the forecast, of the best of several answers, or of a rival."""
        calibration = self.config.calibration or {}
        return next((calibration[one] for one in _SCALINGS.get(name, [name]) if one in calibration), None)

    def scaled_as(self, claim: Claim) -> str:
        """An answer of one sentence must not have two numbers, so a first sentence is scaled as an answer."""
        is_first = claim.kind == SENTENCE and claim.start == 0
        return ANSWER if is_first and self.config.whole_answers else claim.kind

    def _calibrated(self, kind: str, logit: Floats) -> Floats:
        return apply_scaling(self.scaling(kind), logit).astype(np.float32).astype(float)

    def _scores(self, table: Floats, claims: Sequence[Claim]) -> ClaimScores:
        kinds = np.array(list(map(self.scaled_as, claims)))
        is_empty = np.array([claim.start == claim.end for claim in claims])
        logit, confidence = np.where(is_empty, EMPTY_SCORE, table[:, 0]), np.zeros(len(table))
        logit[[claim.is_courtesy for claim in claims]] = _COURTESY_SCORE
        for kind in set(kinds.tolist()):
            rows = (kinds == kind) & ~is_empty
            confidence[rows] = self._calibrated(kind, logit[rows])
        threshold = self.config.abstention
        flagged = logit <= threshold["logit"] if threshold else confidence < FLAGGED_BELOW
        return ClaimScores(logit, confidence, flagged, table[:, 1].astype(np.int64), table[:, 2:])

    @torch.no_grad()
    def _read(self, batches: Iterable[Features]) -> Floats:
        """A row for each claim: its logit, its novelty, and then its statistics."""
        probe, training = self.probe, self.probe.training

        def read(features: Features) -> Tensor:
            if not all(part.isfinite().all() for part in features):
                raise ModelError(NOT_FINITE)
            columns = probe(features).logits, probe.familiarity(probe.topic(features)), features.statistics
            return torch.column_stack([column.cpu().double() for column in columns])

        if training:
            probe.eval()
        try:
            return concatenate(map(read, batches)).numpy()
        finally:
            if training:
                probe.train()


def _batches(answers: Iterable[PooledAnswer], claims: list[Claim]) -> Iterator[Features]:
    """Several answers at a time. Each one's claims are added to `claims`."""
    waiting: list[Features] = []
    for completion, features in answers:
        if sum(len(one.states) for one in waiting) >= _BATCH_ROWS:
            yield Features.concat(waiting)
            waiting = []
        waiting.append(features)
        claims += completion.claims
    if waiting:
        yield Features.concat(waiting)
