"""Notice inputs that are unlike the ones a probe was fitted on."""

import torch
from scipy.special import bdtrc
from torch import Tensor, nn

_COMPONENTS, _FOLDS = 16, 5
_UNUSUAL_SHARE = 0.05
# A warning needs clearly more than this share of unusual rows, and 5% are by construction.
_TOLERATED_SHARE, _SIGNIFICANCE = 0.15, 0.01
_FEWEST_ROWS = 20  # Fewer may well be one chat, which is ordinary use.
_FAR = 1.25
FAR_OUT = 2  # the highest level


class Familiarity(nn.Module):
    """The main directions of familiar states. Novelty is what those leave unexplained."""

    mean: Tensor
    scale: Tensor
    components: Tensor
    limits: Tensor  # the novelty above which a row is unusual, and far beyond any that was seen

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(hidden))
        self.register_buffer("scale", torch.ones(hidden))
        self.register_buffer("components", torch.zeros(_COMPONENTS, hidden))
        self.register_buffer("limits", torch.full((2,), torch.finfo().max))

    def forward(self, states: Tensor) -> Tensor:
        """(rows, hidden) -> (rows,): 0 for a familiar row, 1 for an unusual one, 2 for a far one."""
        return (self._novelty(states)[:, None] > self.limits).sum(1)

    def fit(self, states: Tensor) -> None:
        """Limits come from rows held out in turn, as a fit flatters the rows that it was made on."""
        if len(states) < 2 * _FOLDS:
            return
        states, fold = states.to(self.mean), torch.arange(len(states)) % _FOLDS
        novelties = []
        for number in range(_FOLDS):
            self._fit_directions(states[fold != number])
            novelties.append(self._novelty(states[fold == number]))
        novelty = torch.cat(novelties)
        self._fit_directions(states)
        self.limits = torch.stack([novelty.quantile(1 - _UNUSUAL_SHARE), _FAR * novelty.max()])

    def _fit_directions(self, states: Tensor) -> None:
        self.mean, self.scale = states.mean(0), states.std(0).clamp(min=1e-6)
        count = min(_COMPONENTS, len(states) // 4, states.shape[1] // 2)
        directions = torch.linalg.svd((states - self.mean) / self.scale, full_matrices=False).Vh
        self.components.zero_()[:count] = directions[:count]

    def _novelty(self, states: Tensor) -> Tensor:
        standard = (states - self.mean) / self.scale
        return (standard - standard @ self.components.T @ self.components).square().mean(1)


def looks_unfamiliar(levels: list[int]) -> bool:
    """Whether rows with these `Familiarity` levels are, as a whole, of another kind."""
    unusual = sum(level > 0 for level in levels)
    if len(levels) < _FEWEST_ROWS or not unusual:
        return False
    return float(bdtrc(unusual - 1, len(levels), _TOLERATED_SHARE)) < _SIGNIFICANCE
