"""Let sources that a probe never saw decide how much say its states get.

On its own sources a probe leans on the states more than new ones bear out. So copies of it are trained,
each without some sources, and score those. A logistic regression stacks these scores with the token
statistics. The probe's head is linear, so it takes over the stack's weights, and nothing else is stored.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from i2_hf.collection.dataset import StateDataset
from i2_hf.features.trace import STATISTICS
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.metrics.scores import Bools, Floats, numbered
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.network import FIRST_WEIGHT, Probe
from i2_hf.probe.record import Stack
from i2_hf.training.held_out import HeldOut
from i2_hf.training.targets import Target

# The weights are drawn towards the summed log-probability alone, so few rows give little else.
_PRIOR = np.array([0.0, *(FIRST_WEIGHT * (name == "logprob_sum") for name in STATISTICS)])
_PENALTY, _OFFSET_PENALTY = 4.0, 0.1
# Made-up answers count as much as they can without costing the model's own answers this much AUROC.
_PAIR_WEIGHTS, _FREE = (1.0, 0.3, 0.1, 0.0), 0.005
_SHARED = 20  # targets
_NOISE = 0.25  # Over the root of the rarer label's count, it is about the standard error of an AUROC.


class Stacked(NamedTuple):
    record: Stack
    targets: list[Target]
    logits: Floats  # for each target, as if its source were new


def can_stack(config: InternalInspectorConfig) -> bool:
    """`logprob_weight` has fixed the say already."""
    return config.head == "linear" and config.token_statistics and not config.logprob_weight


def stack(
    model: InternalInspectorForCausalLM, held_out: HeldOut, validation: StateDataset | None
) -> Stacked | None:
    """The new questions of one source have its old topics, and a stack by topics forgets which are hard.

    So there it must also hold on the validation rows.
    """
    if held_out.by_source or not validation:
        return _fit_stack(model.probe, held_out)
    rows = validation.where(lambda row: not row.made_up)

    def auroc() -> float:
        return _mean_auroc(model.scorer.score(rows.pooled()).logit, rows.correct, np.zeros(len(rows), int))

    noise = _NOISE / np.sqrt(max(1, min(rows.correct.sum(), (~rows.correct).sum())))
    as_trained, head = auroc(), copy.deepcopy(model.probe.head.state_dict())
    if (stacked := _fit_stack(model.probe, held_out)) and auroc() < as_trained - noise:
        model.probe.head.load_state_dict(head)
        return Stacked(stacked.record | {"overruled": True}, held_out.targets, held_out.logits)
    return stacked


def _fit_stack(probe: Probe, held_out: HeldOut) -> Stacked | None:
    """Changes the head of `probe`. None where no source has both right and wrong answers to judge by."""
    targets = held_out.targets
    labels, made_up = np.array([t.label for t in targets]), np.array([t.row.made_up for t in targets])
    # Each has an offset of its own, as a copy cannot know how often a new source's answers are right.
    strata = numbered(
        [f"{source} {t.kind} {t.row.made_up}" for source, t in zip(held_out.sources, targets, strict=True)]
    )
    inputs = np.column_stack([held_out.logits, held_out.statistics])
    # In use there is one system message, so answers are compared under one, where enough share it.
    systems = numbered([str(t.row.example.system) for t in targets])
    alike = strata * (len(targets) + 1) + np.where(np.bincount(systems)[systems] >= _SHARED, systems + 1, 0)

    def auroc(scores: Floats) -> float:
        return _mean_auroc(scores[~made_up], labels[~made_up] >= 0.5, alike[~made_up])

    tried = {
        weight: _regress(inputs, labels, np.where(made_up, weight, 1), strata, np.inf)
        for weight in (_PAIR_WEIGHTS if made_up.any() else [0.0])
    }
    figures = {weight: auroc(inputs @ slopes) for weight, (slopes, _) in tried.items()}
    if np.isnan(figures[0]):
        return None
    pair_weight = max(weight for weight, figure in figures.items() if figure >= figures[0] - _FREE)
    slopes, offset = tried[pair_weight]
    without_states, _ = _regress(inputs, labels, 1.0 - made_up, strata, 0)
    _reweigh(probe, slopes, offset)
    record = Stack(
        held_out="sources" if held_out.by_source else "topics",
        states_weight=float(slopes[0]),
        pair_weight=pair_weight,
        auroc=figures[pair_weight],
        auroc_without_states=auroc(inputs @ without_states),
    )
    return Stacked(record, targets, inputs @ slopes + offset)


def _regress(
    inputs: Floats, labels: Floats, weights: Floats, strata: NDArray[np.intp], most_say: float
) -> tuple[Floats, float]:
    """The slopes, and the mean offset. The states' slope is from 0 to `most_say`."""
    count, width = int(strata.max()) + 1, inputs.shape[1]
    prior = np.append(_PRIOR, np.zeros(count))
    penalty = np.repeat([_PENALTY, _OFFSET_PENALTY], [width, count])

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits, away = inputs @ parameters[:width] + parameters[width:][strata], parameters - prior
        loss = -weights @ (labels * log_expit(logits) + (1 - labels) * log_expit(-logits))
        residual = weights * (expit(logits) - labels)
        gradient = np.append(residual @ inputs, np.bincount(strata, residual, count))
        return loss + penalty @ away**2 / 2, gradient + penalty * away

    bounds = [(0, most_say), *[(None, None)] * (len(prior) - 1)]
    found = minimize(loss_and_gradient, prior, jac=True, bounds=bounds).x
    return found[:width], float(np.average(found[width:][strata], weights=weights))


def _mean_auroc(scores: Floats, right: Bools, groups: NDArray[np.intp]) -> float:
    """Inside each group, weighted by its rarer label. NaN if none has both."""
    total = weight = 0.0
    for group in np.unique(groups):
        own = groups == group
        if rarer := min(right[own].sum(), (~right[own]).sum()):
            total += rarer * point_figures(Scores(expit(scores[own]), scores[own]), right[own])["auroc"]
            weight += rarer
    return float(total / weight) if weight else np.nan


@torch.no_grad()
def _reweigh(probe: Probe, slopes: Floats, offset: float) -> None:
    head = probe.head
    assert isinstance(head, torch.nn.Linear)
    first = head.in_features - probe.read_statistics.stop
    head.weight.mul_(slopes[0])[0, first : first + len(STATISTICS)] += head.weight.new_tensor(slopes[1:])
    head.bias.mul_(slopes[0]).add_(offset)
