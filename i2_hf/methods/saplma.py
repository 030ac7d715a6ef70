"""SAPLMA (Azaria and Mitchell 2023): an MLP on one layer's state at the answer's last token."""

from typing import Any

from torch import nn

from i2_hf.methods.probes import TrainedProbe
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.encoders import register_encoder


def saplma(
    model: InternalInspectorForCausalLM, depth: float, arguments: dict[str, Any] | None = None
) -> TrainedProbe:
    """It gets what our probe gets: standardised inputs, its best epoch, and calibration."""
    layers = model.config.language_model["num_hidden_layers"]
    return TrainedProbe(
        model,
        {"learning_rate": 1e-4} | (arguments or {}),
        encoder="saplma",
        layers=min(int(depth * layers), layers - 1),
        positions="answer_last",
        state_types="residual",
        token_statistics=False,
        contrastive_weight=0,
    )


def _encoder(config: InternalInspectorConfig) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(config.state_shape[-1], 256),
        nn.ReLU(),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
    )


register_encoder("saplma", _encoder)
