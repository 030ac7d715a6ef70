"""The probe: every trained weight, from the features' scale to the final logit."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from i2_hf.errors import SettingError
from i2_hf.features.trace import PART_STATISTICS, STATISTICS, Features
from i2_hf.probe.configuration import InternalInspectorConfig, feature_spec
from i2_hf.probe.encoders import find_encoder
from i2_hf.probe.familiarity import Familiarity
from i2_hf.probe.forecast import Forecast
from i2_hf.probe.no_states import NoStates

# Standard deviations. Past this a value is an outlier, and should not decide a confidence alone.
_CLIP = 6.0
# On a statistic's size, which grows as an answer gets less likely or strays from its passages.
FIRST_WEIGHT = -0.5
_USUAL_LENGTH, _LONGEST = 8, 64  # tokens, for `length_power`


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
        for batch in (own.cpu().double() for own in batches):  # Apple's MPS has no float64.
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
        self.encoded_positions, self.logprob_weight = len(config.positions), config.logprob_weight
        self.length_power = config.length_power if "answer_mean" in config.positions else 0
        self.state_scaler = Standardizer(len(feature_spec(config).positions), *shape[1:])
        statistics = PART_STATISTICS if config.sentences else STATISTICS
        self.statistic_scaler = Standardizer(len(statistics))
        self.encoder = find_encoder(config.encoder)(config)
        # A whole answer has no word overlap, and must score as its only sentence does.
        end = len(STATISTICS if config.whole_answers else statistics)
        self.read_statistics = slice(0 if config.token_statistics else len(STATISTICS), end)
        width, read = _output_width(self.encoder, shape), statistics[self.read_statistics]
        self.head = _mlp(width + len(read), config.dropout) if config.head == "mlp" else _linear(width, read)
        self.familiarity = Familiarity(shape[-1])
        self.forecast = Forecast(math.prod(shape[1:]))
        self.no_states = NoStates()

    def forward(self, features: Features) -> ProbeOutput:
        states, statistics = self.standardize(features)
        if self.length_power:  # The mean is the last position.
            length = features.statistic("length").to(states).clamp(1, _LONGEST) / _USUAL_LENGTH
            states[:, -1] *= length.pow(self.length_power)[:, None, None, None]
        embeddings = self.encoder(states[:, -self.encoded_positions :])
        inputs = torch.cat([embeddings, statistics[:, self.read_statistics]], 1)
        logits = self.head(inputs)[:, 0]
        if self.logprob_weight:
            logits = logits - self.logprob_weight * statistics[:, STATISTICS.index("logprob_sum")]
        return ProbeOutput(logits, embeddings)

    def standardize(self, features: Features) -> Features:
        return Features(self.state_scaler(features.states), self.statistic_scaler(_log_scale(features)))

    def fit_scalers(self, batches: Callable[[], Iterable[Features]]) -> None:
        self.state_scaler.fit(batch.states for batch in batches())
        self.statistic_scaler.fit(map(_log_scale, batches()))

    def topic(self, features: Features) -> Tensor:
        """The one state that `familiarity` reads: (rows, hidden)."""
        states = features.states
        return states[:, 0, states.shape[2] // 2, 0].to(self.familiarity.mean, copy=True)


def all_right(logits: Tensor, owners: Tensor, count: int) -> Tensor:
    """The log-odds that all the spans of an owner are right, for the owners 0 to `count` - 1."""
    log_chance = logits.new_zeros(count).index_add(0, owners, nn.functional.logsigmoid(logits))
    log_chance = log_chance.clamp(max=-1e-12)
    return log_chance - torch.log(-torch.expm1(log_chance))


def _log_scale(features: Features) -> Tensor:
    """The statistics' sizes. They differ tenfold between tasks, and so one weight suits them all."""
    return (features.statistics.abs() + 0.1).log()


def _linear(embedding: int, statistics: Sequence[str]) -> nn.Module:
    """It starts as the free baseline, so that the states need only correct that.

    Few rows then do no worse than the baseline, and it still has a say on unfamiliar inputs. For sentences
    that is word overlap: their log-probability follows the writer's style, and misleads on another task.
    """
    baseline = "absent_words" if "absent_words" in statistics else "logprob_sum"
    from_embedding = (-1) ** torch.arange(embedding) / math.sqrt(embedding)
    from_statistics = torch.tensor([FIRST_WEIGHT * (name == baseline) for name in statistics])
    head = nn.Linear(embedding + len(statistics), 1)
    head.weight.data[0] = torch.cat([from_embedding, from_statistics])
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
        raise SettingError(
            f"An encoder maps states of shape (rows, {', '.join(map(str, shape))}) to (rows, width). "
            f"For 2 rows, {type(encoder).__name__} returned {tuple(output.shape)}."
        )
    return int(output.shape[1])
