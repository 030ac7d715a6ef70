"""Contrast-consistent search (Burns et al. 2023): a direction on which a claim and its denial disagree."""

from typing import NamedTuple

import torch
from torch import Tensor

from i2_hf.backends.reader import StateReader
from i2_hf.collection.dataset import StateDataset
from i2_hf.features.trace import FeatureSpec
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import read_options
from i2_hf.methods.ranker import Ranker
from i2_hf.methods.verdicts import verdict_requests
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.calibration import fit_scaling

_RESTARTS, _STEPS = 10, 1000


class Direction(NamedTuple):
    layer: int
    sign: int
    mean: list[list[float]]  # (2, hidden), as is `scale`
    scale: list[list[float]]
    weight: list[float]
    bias: float

    def belief(self, pairs: Tensor) -> Floats:
        """(p+ + 1 - p-) / 2, less the constant 1/2. `pairs` is (rows, 2, layers, hidden)."""
        states = (pairs[:, :, self.layer] - torch.tensor(self.mean)) / torch.tensor(self.scale)
        true, false = (states @ torch.tensor(self.weight) + self.bias).double().sigmoid().unbind(1)
        return (self.sign * (true - false) / 2).numpy()


class ContrastConsistentSearch(Ranker):
    """It trains without labels. The training labels then pick its sign, and one of two layers."""

    saved_attributes = ("scaling", *Direction._fields)

    def __init__(self, model: InternalInspectorForCausalLM, training_rows: int = 500) -> None:
        super().__init__(model)
        self.training_rows = training_rows
        depth = model.config.language_model["num_hidden_layers"]
        layers = tuple(sorted({int(0.6 * depth), depth - 1}))
        self.reader = StateReader(model.language_model, FeatureSpec(("answer_last",), layers, ("residual",)))

    def train(self, splits: Splits) -> None:
        rows = splits["train"].sample(self.training_rows)
        pairs = self._pairs(rows)
        found = []
        for layer, states in enumerate(pairs.unbind(2)):
            # Each side has its own mean, or the direction would only tell "True" from "False".
            mean, scale = states.mean(0), states.std(0, correction=0).clamp(min=1e-6)
            weight, bias = _search((states - mean) / scale)
            values = mean.tolist(), scale.tolist(), weight.tolist(), bias.item()
            found += [Direction(layer, sign, *values) for sign in (1, -1)]
        beliefs = [direction.belief(pairs) for direction in found]
        aurocs = [point_figures(Scores(belief + 0.5, belief), rows.correct)["auroc"] for belief in beliefs]
        best = found[aurocs.index(max(aurocs))]
        vars(self).update(best._asdict(), scaling=fit_scaling(best.belief(pairs), rows.correct))

    def calibrate(self, rows: StateDataset) -> None:
        """The search saw no label, so its own rows served, which saves a pass over these."""

    def rank(self, rows: StateDataset) -> Floats:
        return Direction(*(getattr(self, name) for name in Direction._fields)).belief(self._pairs(rows))

    def _pairs(self, rows: StateDataset) -> Tensor:
        """(rows, 2, layers, hidden): the states at "True" and at "False"."""
        requests = verdict_requests(self.model, rows)
        return torch.stack(read_options(self.reader, requests, self.name, lambda t: t.states[-1, :, 0]))


@torch.enable_grad()
def _search(pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of least loss, of several starts that train side by side."""
    hidden = pairs.shape[-1]
    start = torch.randn(hidden, _RESTARTS, generator=torch.Generator().manual_seed(0)) / hidden**0.5
    weight, bias = start.requires_grad_(), torch.zeros(_RESTARTS, requires_grad=True)
    optimizer = torch.optim.AdamW([weight, bias], lr=1e-3)
    for _ in range(_STEPS):
        true, false = (pairs @ weight + bias).sigmoid().unbind(1)
        losses = ((true + false - 1) ** 2 + torch.minimum(true, false) ** 2).mean(0)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
    best = losses.argmin()
    return weight[:, best].detach(), bias[best].detach()
