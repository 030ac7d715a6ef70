"""Features in; confidence, abstention and flags out. Every confidence comes from a `Scorer`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit as log_odds
from torch import Tensor

from i2_hf.backends.batching import concatenate
from i2_hf.errors import ModelError
from i2_hf.features.trace import SENTENCE_STATISTICS, Features
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.network import Probe, all_right
from i2_hf.probe.record import Calibrated, Scaling

# An empty answer is wrong, whatever the states say: its confidence is 0, and it ranks last.
EMPTY_SCORE = -1e9
_FLAGGED_BELOW = 0.5  # until a threshold is certified
_BATCH_ROWS = 64


class SentenceConfidences(NamedTuple):
    """One value for each sentence of an answer."""

    logit: Floats
    confidence: Floats
    flagged: Bools
    statistics: Floats  # (sentences, len(SENTENCE_STATISTICS))


@dataclass(frozen=True)
class Confidences:
    """One value for each answer."""

    logit: Floats  # before calibration
    confidence: Floats  # values that float32 holds exactly, so that every interface agrees
    abstained: Bools | None  # None without a threshold
    novelty: NDArray[np.int64]  # see `Familiarity`
    statistics: Floats  # (answers, statistics)
    sentences: list[SentenceConfidences] | None

    def statistic(self, name: str) -> Floats:
        return self.statistics[:, SENTENCE_STATISTICS.index(name)]

    @property
    def empty(self) -> Bools:
        return np.asarray(self.statistic("length") == 0)


@dataclass(frozen=True)
class Scorer:
    """It needs no language model."""

    probe: Probe
    config: InternalInspectorConfig

    def score(self, answers: Iterable[Features]) -> Confidences:
        """Each of `answers` is what `Trace.pool` gives. Without sentences, one may hold many answers."""
        sizes: list[int] = []
        table = self._read(_batches(answers, sizes))
        sentences = None
        if self.config.sentences:
            parts = np.split(table, np.cumsum(sizes)[:-1])
            sentences = [self._sentences(part[1:]) for part in parts]
            table = np.stack([part[0] for part in parts])
        logit, novelty, statistics = table[:, 0], table[:, 1].astype(np.int64), table[:, 2:]

        if sentences is None:
            empty = statistics[:, SENTENCE_STATISTICS.index("length")] == 0
            logit = np.where(empty, EMPTY_SCORE, logit)
            confidence = np.where(empty, 0, self._calibrated("probe", logit))
            abstained = logit <= self.config.abstention["logit"] if self.config.abstention else None
        else:
            logit, confidence = np.array([self.combine(own.logit) for own in sentences]).T
            doubted = [own.flagged.any() or not own.flagged.size for own in sentences]
            abstained = np.array(doubted) if self.config.abstention else None
        return Confidences(logit, confidence, abstained, novelty, statistics, sentences)

    def score_sentences(self, sentences: Features) -> SentenceConfidences:
        """For some of an answer's sentences, without the answer's own row."""
        return self._sentences(self._read([sentences]))

    def combine(self, logits: Floats) -> tuple[float, float]:
        """From its sentences' logits, an answer's logit and the chance that none of them is bad."""
        if not logits.size:
            return EMPTY_SCORE, 0.0
        logit = all_right(torch.tensor(logits), torch.zeros(len(logits), dtype=torch.long), 1).numpy()
        # An answer is no likelier to be right than its weakest sentence.
        chance = min(self._calibrated("probe", logit)[0], self._calibrated("sentence", logits).min())
        return float(logit[0]), float(chance)

    def rank(self, confidences: Confidences) -> Floats:
        """Orders the answers as their confidence does, and does not round to 0 or 1."""
        if confidences.sentences is None:
            return confidences.logit
        return np.asarray(log_odds(confidences.confidence.clip(1e-30, 1 - 1e-9)))

    @torch.no_grad()
    def forecast_logits(self, prompts: Iterable[Features]) -> Floats:
        probe = self.probe
        return concatenate(probe.forecast(probe.standardize(f)).cpu() for f in prompts).double().numpy()

    def scaling(self, score: Calibrated) -> Scaling | None:
        return (self.config.calibration or {}).get(score)

    def _calibrated(self, score: Calibrated, logit: Floats) -> Floats:
        return apply_scaling(self.scaling(score), logit).astype(np.float32).astype(float)

    def _sentences(self, table: Floats) -> SentenceConfidences:
        logit, threshold = table[:, 0], self.config.abstention
        confidence = self._calibrated("sentence", logit)
        flagged = logit <= threshold["logit"] if threshold else confidence < _FLAGGED_BELOW
        return SentenceConfidences(logit, confidence, flagged, table[:, 2:])

    @torch.no_grad()
    def _read(self, batches: Iterable[Features]) -> Floats:
        """A row for each span: its logit, its novelty, and then its statistics."""
        probe, training = self.probe, self.probe.training

        def read(features: Features) -> Tensor:
            if not all(part.isfinite().all() for part in features):
                raise ModelError(
                    "The language model's states are not finite, so there is no confidence to give. "
                    "float16 can overflow: load the model in bfloat16 or float32."
                )
            columns = probe(features).logits, probe.familiarity(probe.topic(features)), features.statistics
            return torch.column_stack([column.cpu().double() for column in columns])

        if training:
            probe.eval()
        try:
            return concatenate(map(read, batches)).numpy()
        finally:
            if training:
                probe.train()


def _batches(answers: Iterable[Features], sizes: list[int]) -> Iterator[Features]:
    """Several answers at a time. Each one's number of rows is added to `sizes`."""
    waiting: list[Features] = []
    for features in answers:
        if sum(len(one.states) for one in waiting) >= _BATCH_ROWS:
            yield Features.concat(waiting)
            waiting = []
        waiting.append(features)
        sizes.append(len(features.states))
    if waiting:
        yield Features.concat(waiting)
