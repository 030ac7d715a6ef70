"""The probe: every trained weight, from the features' scale to the final logit."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from i2_hf.capture.features import STATISTICS, Features
from i2_hf.configuration import InternalInspectorConfig, feature_spec
from i2_hf.probe.encoders import find_encoder
from i2_hf.probe.familiarity import Familiarity
from i2_hf.probe.forecast import Forecast

# Standard deviations. Past this a value is an outlier, and should not decide a confidence alone.
_CLIP = 6.0
_LOGPROB_WEIGHT = -0.5  # on its size, which grows as the answer gets less likely


class ProbeOutput(NamedTuple):
    logits: Tensor  # (rows,), before calibration
    embeddings: Tensor  # (rows, width), which the contrastive loss compares


class Standardizer(nn.Module):
    """Zero mean and unit variance for each dimension, by the training rows."""

    mean: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, values: Tensor) -> Tensor:
        return ((values.to(self.mean) - self.mean) / self.scale).clamp(-_CLIP, _CLIP)

    def fit(self, batches: Iterable[Tensor]) -> None:
        count, total, squares = 0, torch.zeros(()), torch.zeros(())
        for batch in map(Tensor.double, batches):
            count, total, squares = count + len(batch), total + batch.sum(0), squares + batch.square().sum(0)
        mean = total / count
        spread = (squares / count - mean.square()).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        # A constant dimension keeps its scale; dividing would only magnify rounding.
        self.scale.copy_(torch.where(spread > 1e-5 * mean.abs() + 1e-12, spread, 1.0))


class Probe(nn.Module):
    def __init__(self, config: InternalInspectorConfig) -> None:
        super().__init__()
        shape = config.state_shape
        self.encoded_positions = len(config.positions)
        self.state_scaler = Standardizer(len(feature_spec(config).positions), *shape[1:])
        self.statistic_scaler = Standardizer(len(STATISTICS))
        self.encoder = find_encoder(config.encoder)(config)
        self.reads_statistics = config.token_statistics
        widths = _output_width(self.encoder, shape), len(STATISTICS) * self.reads_statistics
        self.head = _mlp(sum(widths), config.dropout) if config.head == "mlp" else _linear(*widths)
        self.familiarity = Familiarity(shape[-1])
        self.forecast = Forecast(math.prod(shape[1:]))

    def forward(self, features: Features) -> ProbeOutput:
        states, statistics = self.standardize(features)
        embeddings = self.encoder(states[:, -self.encoded_positions :])
        inputs = torch.cat([embeddings, statistics], 1) if self.reads_statistics else embeddings
        return ProbeOutput(self.head(inputs)[:, 0], embeddings)

    def standardize(self, features: Features) -> Features:
        return Features(self.state_scaler(features.states), self.statistic_scaler(_log_scale(features)))

    def fit_scalers(self, batches: Callable[[], Iterable[Features]]) -> None:
        self.state_scaler.fit(batch.states for batch in batches())
        self.statistic_scaler.fit(map(_log_scale, batches()))

    def topic(self, features: Features) -> Tensor:
        """The one state that `familiarity` reads: (rows, hidden)."""
        states = features.states
        return states[:, 0, states.shape[2] // 2, 0].to(self.familiarity.mean, copy=True)


def _log_scale(features: Features) -> Tensor:
    """The statistics' sizes. They differ tenfold between tasks, and so one weight suits them all."""
    return (features.statistics.abs() + 0.1).log()


def _linear(embedding: int, statistics: int) -> nn.Module:
    """It starts as the answer's log-probability, so that the states need only correct that.

    Few rows then do no worse than the free baseline, and it still has a say on unfamiliar inputs.
    """
    from_embedding = (-1) ** torch.arange(embedding) / math.sqrt(embedding)
    from_statistics = torch.tensor([_LOGPROB_WEIGHT * (name == "logprob_sum") for name in STATISTICS])
    head = nn.Linear(embedding + statistics, 1)
    head.weight.data[0] = torch.cat([from_embedding, from_statistics[:statistics]])
    nn.init.zeros_(head.bias)
    return head


def _mlp(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, 256),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(128, 1),
    )


@torch.no_grad()
def _output_width(encoder: nn.Module, shape: tuple[int, ...]) -> int:
    output = encoder.eval()(torch.zeros(2, *shape))
    if output.dim() != 2 or len(output) != 2:
        raise ValueError(
            f"An encoder maps states of shape (rows, {', '.join(map(str, shape))}) to (rows, width). "
            f"For 2 rows, {type(encoder).__name__} returned {tuple(output.shape)}."
        )
    return int(output.shape[1])
