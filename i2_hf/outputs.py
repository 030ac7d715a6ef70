"""What the model returns."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor
from transformers.utils import ModelOutput

from i2_hf.probe.judging import Judgement


@dataclass(frozen=True)
class Answer:
    text: str  # kept when the model abstains, too
    confidence: float
    abstained: bool  # False without a threshold
    logprob: float  # the language model's own, summed over the answer
    truncated: bool  # whether the length limit cut the answer off

    @classmethod
    def _at(cls, judged: Judgement, row: int, text: str, truncated: bool) -> Self:
        abstained = judged.abstained is not None and bool(judged.abstained[row])
        return cls(text, float(judged.confidence[row]), abstained, float(judged.logprob[row]), truncated)


@dataclass
class GenerateOutput(ModelOutput):
    """The stock pipeline copies each tensor of this into its records, and skips the unset ones."""

    sequences: Tensor | None = None
    confidence: Tensor | None = None  # (rows,), float32
    abstained: Tensor | None = None  # (rows,), once a threshold is set
    token_confidence: Tensor | None = None  # (rows, new tokens), on request

    # The language model's own fields, with `return_dict_in_generate=True`.
    sequences_scores: Tensor | None = None
    scores: Any = None
    logits: Any = None
    beam_indices: Tensor | None = None
    attentions: Any = None
    hidden_states: Any = None
    cache: Any = None
    past_key_values: Any = None


@dataclass
class ForwardOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None
    cache: Any = None
    past_key_values: Any = None
    hidden_states: Any = None
    attentions: Any = None
    confidence: Tensor | None = None  # (rows,), float32
    abstained: Tensor | None = None  # (rows,), once a threshold is set


def fields_of(output: Any, kind: type) -> dict[str, Any]:
    """The entries of the language model's `output` that `kind` has a field for."""
    return {name: value for name, value in output.items() if name in kind.__annotations__}
