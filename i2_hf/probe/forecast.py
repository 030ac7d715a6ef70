"""Will the model know? A second, linear reader of what exists before any token is written."""

import torch
from torch import Tensor, nn

from i2_hf.features.trace import Features


class Forecast(nn.Module):
    """Reads the last prompt token's states and the entropy of the first token to come."""

    weight: Tensor
    bias: Tensor

    def __init__(self, prompt_states: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(prompt_states + 1))
        self.register_buffer("bias", torch.zeros(()))

    def forward(self, standardised: Features) -> Tensor:
        return self.inputs(standardised) @ self.weight + self.bias

    @staticmethod
    def inputs(standardised: Features) -> Tensor:
        """The states are scaled so that together they weigh as much as the entropy."""
        states = standardised.states[:, 0].flatten(1)
        entropy = standardised.statistic("entropy_first")[:, None]
        return torch.cat([states / states.shape[1] ** 0.5, entropy], dim=1)

    def fit(self, inputs: Tensor, correct: Tensor) -> None:
        """Ridge regression, with the penalty that leave-one-out favours."""
        from sklearn.linear_model import RidgeCV

        ridge = RidgeCV(alphas=(0.3, 1, 3, 10, 30, 100)).fit(inputs.cpu(), correct.cpu().float())
        self.weight.copy_(torch.as_tensor(ridge.coef_))
        self.bias.fill_(float(ridge.intercept_))
