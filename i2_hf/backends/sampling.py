"""Pick each row's next token. A row's draws come from its own seed, so its neighbours have no say."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# A caller's own way to pick the next tokens: (rows, vocabulary) -> (rows,).
Picker = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Sampling:
    temperature: float  # above 0
    seed: int
    top_p: float = 1.0

    def draw(self, step: int) -> float:
        return random.Random(f"{self.seed} {step}").random()


def pick_tokens(logits: Tensor, samplings: Sequence[Sampling | None], steps: Sequence[int]) -> Tensor:
    """(rows, vocabulary) -> (rows,). A row without a `Sampling` is greedy; `steps` count its tokens."""
    tokens = logits.max(-1).indices  # On a CPU, `argmax` takes three times as long.
    sampled = {row: sampling for row, sampling in enumerate(samplings) if sampling}
    if not sampled:
        return tokens
    settings = [(one.temperature, one.top_p, one.draw(steps[row])) for row, one in sampled.items()]
    temperature, top_p, draw = torch.tensor(settings, device=logits.device).split(1, dim=1)
    scores = logits[list(sampled)].float()
    chances = ((scores - scores.amax(-1, keepdim=True)) / temperature.clamp(min=1e-30)).softmax(-1)
    if any(sampling.top_p < 1 for sampling in sampled.values()):
        ordered = chances.sort(descending=True).values
        last = ((ordered.cumsum(-1) < top_p).sum(-1, keepdim=True)).clamp(max=chances.shape[1] - 1)
        chances = chances.where((chances >= ordered.gather(-1, last)) | (top_p >= 1), 0)
    cumulative = chances.cumsum(-1)
    # The draw lies in (0, 1], so a token without any chance is never found.
    found = torch.searchsorted(cumulative, (1 - draw).clamp(min=1e-30) * cumulative[:, -1:])
    tokens[list(sampled)] = found[:, 0].clamp(max=chances.shape[1] - 1)  # NaN is found past the end.
    return tokens
