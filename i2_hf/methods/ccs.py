"""Contrast-consistent search (Burns et al. 2023): a direction on which a claim and its denial disagree."""

from typing import Any

import torch
from torch import Tensor

from i2_hf.calibration.scaling import fit_scaling
from i2_hf.capture.features import FeatureSpec, Trace
from i2_hf.capture.reader import StateReader
from i2_hf.capture.requests import Choose
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import read_options
from i2_hf.methods.ranker import Ranker
from i2_hf.methods.verdicts import verdict_requests
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import StateDataset

_RESTARTS, _STEPS = 10, 1000


class ContrastConsistentSearch(Ranker):
    """It trains without labels. The training labels then pick its sign, and one of two layers."""

    def __init__(self, model: InternalInspectorForCausalLM, training_rows: int = 500) -> None:
        super().__init__(model)
        self.training_rows = training_rows
        depth = model.config.language_model["num_hidden_layers"]
        layers = tuple(sorted({int(0.6 * depth), depth - 1}))
        self._reader = StateReader(model.language_model, FeatureSpec(("answer_last",), layers, ("residual",)))

    def _learn(self, splits: Splits) -> dict[str, Any]:
        rows = splits["train"].sample(self.training_rows)
        candidates = []
        for layer, states in enumerate(self._pairs(rows).unbind(2)):
            # Each side has its own mean, or the direction would only tell "True" from "False".
            mean, scale = states.mean(0), states.std(0, correction=0).clamp(min=1e-6)
            weight, bias = _search((states - mean) / scale)
            tensors = {"mean": mean, "scale": scale, "weight": weight, "bias": bias}
            for sign in (1, -1):
                learned = {"layer": layer, "sign": sign} | {name: t.tolist() for name, t in tensors.items()}
                candidates.append((_belief(states, learned), learned))
        belief, learned = max(candidates, key=lambda one: _auroc(one[0], rows))
        return learned | {"scaling": fit_scaling(belief, rows.correct)}

    def _calibrate(self, rows: StateDataset) -> dict[str, Any]:
        """The search saw no label, so its own rows served, which saves a pass over these."""
        return dict(self._learned["scaling"])

    def _rank(self, rows: StateDataset) -> Floats:
        return _belief(self._pairs(rows)[:, :, self._learned["layer"]], self._learned)

    def _pairs(self, rows: StateDataset) -> Tensor:
        """(rows, 2, layers, hidden): the states at "True" and at "False"."""

        def last_states(_request: Choose, traces: list[Trace]) -> Tensor:
            return torch.stack([trace.states[-1, :, 0] for trace in traces])

        requests = verdict_requests(self.model, rows)
        return torch.stack(read_options(self._reader, requests, last_states, self.name))


def _auroc(belief: Floats, rows: StateDataset) -> float:
    return point_figures(Scores(belief + 0.5, belief), rows.correct)["auroc"]


def _belief(pairs: Tensor, learned: dict[str, Any]) -> Floats:
    """(p+ + 1 - p-) / 2, less the constant 1/2, with the learned sign."""
    mean, scale, weight, bias = (torch.tensor(learned[name]) for name in ("mean", "scale", "weight", "bias"))
    true, false = (((pairs - mean) / scale) @ weight + bias).double().sigmoid().unbind(1)
    belief: Floats = (learned["sign"] * (true - false) / 2).numpy()
    return belief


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
