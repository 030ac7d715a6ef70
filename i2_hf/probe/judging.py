"""Features -> confidence, and whether to abstain. Every confidence comes from `judge`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from i2_hf.calibration.scaling import apply_scaling
from i2_hf.capture.batching import concatenate
from i2_hf.capture.features import Features
from i2_hf.configuration import InternalInspectorConfig
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.probe.network import Probe

# An empty answer is wrong, whatever the states say: its confidence is 0, and it ranks last.
EMPTY_SCORE = -1e9


@dataclass(frozen=True)
class Judgement:
    """One value per row."""

    logit: Floats
    confidence: Floats  # values that float32 holds exactly, so that every interface agrees
    abstained: Bools | None  # None without a threshold
    logprob: Floats
    empty: Bools
    novelty: NDArray[np.int64]  # see `Familiarity`


@torch.no_grad()
def judge(probe: Probe, config: InternalInspectorConfig, batches: Iterable[Features]) -> Judgement:
    def read(f: Features) -> torch.Tensor:
        columns = probe(f).logits, f.statistic("logprob_sum"), f.empty, probe.familiarity(probe.topic(f))
        return torch.stack([column.cpu().double() for column in columns], dim=1)

    training = probe.training
    probe.eval()
    try:
        logit, logprob, empty, novelty = concatenate(map(read, map(_finite, batches))).T.contiguous().numpy()
    finally:
        probe.train(training)

    logit = np.where(empty, EMPTY_SCORE, logit)
    confidence = np.where(empty, 0, apply_scaling(scaling_of(config, "probe"), logit))
    return Judgement(
        logit=logit,
        confidence=confidence.astype(np.float32).astype(float),
        abstained=logit <= config.abstention["logit"] if config.abstention else None,
        logprob=logprob,
        empty=empty.astype(bool),
        novelty=novelty.astype(np.int64),
    )


def scaling_of(config: InternalInspectorConfig, score: str) -> dict[str, object] | None:
    """The calibration of the "probe", the "logprob" or the "forecast", if it has been fitted."""
    scaling: dict[str, object] | None = (config.calibration or {}).get(score)
    return scaling


def _finite(features: Features) -> Features:
    if not all(part.isfinite().all() for part in features):
        raise ValueError(
            "The language model's states are not finite, so there is no confidence to give. "
            "float16 can overflow: load the model in bfloat16 or float32."
        )
    return features
