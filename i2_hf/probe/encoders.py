"""Encoders: standardised states (rows, positions, layers, state types, hidden) -> (rows, width)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from i2_hf.errors import SettingError
from i2_hf.probe.configuration import InternalInspectorConfig


class LinearEncoder(nn.Module):
    """One projection of all the states."""

    def __init__(self, config: InternalInspectorConfig) -> None:
        super().__init__()
        inputs = math.prod(config.state_shape)
        self.projection = nn.Linear(inputs, config.embedding_size)
        # Adam moves every weight by about the learning rate. Scaled so, the output moves at a
        # pace that lets the best epoch be found, whatever the model's width.
        self.scale = 2 / math.sqrt(inputs)
        # Near zero an embedding's direction swings freely, and the contrastive loss drowns the other.
        nn.init.constant_(self.projection.bias, config.embedding_size**-0.5)

    def forward(self, states: Tensor) -> Tensor:
        embedding: Tensor = self.projection(states.flatten(1) * self.scale)
        return embedding


class ResNetEncoder(nn.Module):
    """ResNet18 over an image of layers by hidden units, with a channel for each state type."""

    def __init__(self, config: InternalInspectorConfig) -> None:
        from transformers import ResNetConfig, ResNetModel

        super().__init__()
        positions, _, state_types, _ = config.state_shape
        resnet18 = ResNetConfig(
            num_channels=positions * state_types,
            layer_type="basic",
            depths=[2, 2, 2, 2],
            hidden_sizes=[64, 128, 256, 512],
        )
        self.resnet = ResNetModel(resnet18)

    def forward(self, states: Tensor) -> Tensor:
        image = states.transpose(2, 3).flatten(1, 2)
        if self.training and len(image) == 1:  # Batch normalisation needs two values to train.
            return self.forward(states.expand(2, -1, -1, -1, -1))[:1]
        embedding: Tensor = self.resnet(image).pooler_output.flatten(1)
        return embedding


class TransformerEncoder(nn.Module):
    """Eight Transformer layers of width 768, with one token for each layer of the language model."""

    WIDTH = 768

    def __init__(self, config: InternalInspectorConfig) -> None:
        super().__init__()
        positions, layers, state_types, hidden = config.state_shape
        self.projection = nn.Linear(positions * state_types * hidden, self.WIDTH)
        self.depth_embedding = nn.Parameter(0.02 * torch.randn(layers, self.WIDTH))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    self.WIDTH, 12, dropout=config.dropout, batch_first=True, norm_first=True
                )
                for _ in range(8)
            ),
            nn.LayerNorm(self.WIDTH),
        )

    def forward(self, states: Tensor) -> Tensor:
        tokens = self.projection(states.transpose(1, 2).flatten(2)) + self.depth_embedding
        embedding: Tensor = self.blocks(tokens).mean(1)
        return embedding


Encoder = Callable[[InternalInspectorConfig], nn.Module]

_BUILT_IN: dict[str, Encoder] = {
    "linear": LinearEncoder,
    "resnet18": ResNetEncoder,
    "transformer": TransformerEncoder,
}
_REGISTERED: dict[str, Encoder] = {}


def register_encoder(name: str, cls: Encoder) -> None:
    """Make `encoder=name` build `cls(config)`. Call it before loading such a probe, too.

    The module maps standardised states of shape (rows, *config.state_shape) to (rows, any width).
    """
    if name in _BUILT_IN:
        raise SettingError(f"{name!r} is a built-in encoder. Choose another name.")
    _REGISTERED[name] = cls


def find_encoder(name: str) -> Encoder:
    known = _BUILT_IN | _REGISTERED
    if name not in known:
        raise SettingError(
            f"Unknown encoder {name!r}. Use {', '.join(known)}, or call "
            f"i2_hf.register_encoder({name!r}, YourEncoder) first."
        )
    return known[name]
