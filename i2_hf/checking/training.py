"""Train a checker's adapter and its probe together, on labelled claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from i2_hf.checking.checker import Checker
from i2_hf.checking.queries import Query
from i2_hf.checking.reader import ADAPTER_DTYPE
from i2_hf.features.trace import Features
from i2_hf.probe.encoders import LinearEncoder
from i2_hf.probe.network import Probe
from i2_hf.runtime.files import replacing
from i2_hf.runtime.progress import progress_bar

_LOGITS_PER_LABEL = 4.0  # the inverse of the sigmoid's slope at zero
_RIDGE_PENALTY = 2.0  # for each input


class LabelledClaims(NamedTuple):
    evidence: str  # no longer than one window
    queries: Sequence[Query]
    supported: Sequence[bool]


@dataclass(frozen=True)
class Schedule:
    """The rate rises, stays level, and falls to nothing."""

    adapter_rate: float = 3e-4
    probe_rate: float = 2e-3
    claims_per_step: int = 16
    warmup_steps: int = 20
    decay_share: float = 0.5
    save_steps: int = 10

    def factor(self, step: int, steps: int) -> float:
        return min((step + 1) / self.warmup_steps, 1.0, (steps - step) / (steps * self.decay_share))


@torch.no_grad()
def fit_ridge(probe: Probe, features: Features, supported: Tensor) -> None:
    """Make the probe a ridge regression. Under a random one, training would only disturb the reader."""
    encoder, head = probe.encoder, probe.head
    assert isinstance(encoder, LinearEncoder) and isinstance(head, nn.Linear)
    probe.state_scaler.fit([features.states])
    inputs = probe.state_scaler(features.states)[:, -probe.encoded_positions :].flatten(1).cpu()
    targets = supported.float() - supported.float().mean()
    gram = inputs @ inputs.T + _RIDGE_PENALTY * inputs.shape[1] * torch.eye(len(inputs))
    weight = _LOGITS_PER_LABEL * inputs.T @ torch.linalg.solve(gram, targets)
    encoder.projection.weight.copy_(weight / encoder.scale)
    encoder.projection.bias.zero_()
    head.weight.zero_()[0, 0] = 1


def train(
    checker: Checker, examples: Sequence[LabelledClaims], schedule: Schedule, checkpoint: Path
) -> list[float]:
    """Go through `examples` once, onward from `checkpoint` if it exists. Gives the loss of each step."""
    adapter = checker.reader.adapter_state()
    # Small steps would be lost in bfloat16, so the optimiser works on copies in float32.
    copies = {name: weight.detach().float().clone() for name, weight in adapter.items()}
    groups: list[list[Tensor]] = [list(copies.values()), list(checker.probe.encoder.parameters())]
    weights = [*groups[0], *groups[1]]
    optimizer = torch.optim.Adam([{"params": group} for group in groups], betas=(0.9, 0.98), fused=True)
    batches = _batches(examples, schedule.claims_per_step)
    start = _resume(checkpoint, weights, optimizer) if checkpoint.exists() else 0
    losses = []
    with progress_bar("Training", len(batches), start) as progress:
        for step in range(start, len(batches)):
            checker.reader.load_adapter(copies)
            losses.append(_backward(checker, batches[step]))
            for name, weight in adapter.items():
                copies[name].grad = None if weight.grad is None else weight.grad.float()
                weight.grad = None
            for group, rate in zip(
                optimizer.param_groups, (schedule.adapter_rate, schedule.probe_rate), strict=True
            ):
                nn.utils.clip_grad_norm_(group["params"], 1.0)
                group["lr"] = rate * schedule.factor(step, len(batches))
            optimizer.step()
            optimizer.zero_grad()
            if (step + 1) % schedule.save_steps == 0 or step + 1 == len(batches):
                _save(checkpoint, weights, optimizer, step + 1)
            progress.update()
    checker.reader.load_adapter({name: copy.to(ADAPTER_DTYPE) for name, copy in copies.items()})
    return losses


@torch.enable_grad()
def _backward(checker: Checker, batch: Sequence[LabelledClaims]) -> float:
    """One piece of evidence at a time, to save memory. Gives the mean cross-entropy."""
    count = sum(len(example.queries) for example in batch)
    total = 0.0
    for example in batch:
        logits = checker.probe(checker.features(example.evidence, example.queries)).logits
        labels = logits.new_tensor(example.supported)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
        torch.autograd.backward((loss + _pair_loss(logits, example)) / count)
        total += loss.item()
    return total / count


def _pair_loss(logits: Tensor, example: LabelledClaims) -> Tensor:
    """Each unsupported claim should rank below the supported one that is most like it.

    What two such claims share cancels out, and the gradient is left with the one thing that differs.
    """
    words = [set(f"{query.question} {query.claim}".split()) for query in example.queries]
    supported = [index for index, label in enumerate(example.supported) if label]
    loss = logits.new_zeros(())
    for index, label in enumerate(example.supported):
        if supported and not label:
            _, partner = min((len(words[index] ^ words[other]), other) for other in supported)
            loss = loss + nn.functional.softplus(logits[index] - logits[partner])
    return loss


def _batches(examples: Sequence[LabelledClaims], claims: int) -> list[list[LabelledClaims]]:
    batches: list[list[LabelledClaims]] = []
    for example in examples:
        if not batches or sum(len(held.queries) for held in batches[-1]) >= claims:
            batches.append([])
        batches[-1].append(example)
    return batches


def _save(path: Path, weights: Sequence[Tensor], optimizer: torch.optim.Optimizer, step: int) -> None:
    tensors = {"step": torch.tensor(step)}
    for index, weight in enumerate(weights):
        tensors[f"{index}.weight"] = weight.detach()
        tensors |= {f"{index}.{name}": value for name, value in optimizer.state[weight].items()}
    with replacing(path) as partial:
        save_file(tensors, partial)


def _resume(path: Path, weights: Sequence[Tensor], optimizer: torch.optim.Optimizer) -> int:
    tensors = load_file(path)
    state = optimizer.state_dict()
    for index, weight in enumerate(weights):
        weight.data.copy_(tensors[f"{index}.weight"])
        state["state"][index] = {
            name: tensors[f"{index}.{name}"] for name in ("step", "exp_avg", "exp_avg_sq")
        }
    optimizer.load_state_dict(state)
    return int(tensors["step"])
