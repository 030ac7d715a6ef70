"""What a probe, a method and a set of states record of their language model."""

from typing import NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic checks only this kind.

ENCODER_TYPE = "deberta-v2"  # the `model_type` of DeBERTa-v3, which can check claims but cannot write


class ModelRecord(TypedDict):
    model_type: str
    vocab_size: int
    num_hidden_layers: int
    hidden_size: int
    quantization: str | None
    adapters: bool
    fingerprint: dict[str, list[float]]  # a few values of a few weights
    remote_code: NotRequired[bool]  # whether its class came from its repository
