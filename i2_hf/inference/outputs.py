"""What the model returns."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from torch import Tensor
from transformers.utils import ModelOutput

from i2_hf.claims.fields import Field
from i2_hf.claims.kinds import KINDS
from i2_hf.claims.sentences import Sentence
from i2_hf.claims.tool_calls import ToolCall
from i2_hf.probe.caveats import Caveat


@dataclass(frozen=True)
class Answer:
    """An answer, and how likely it is to be right."""

    text: str  # kept when the model abstains, too
    confidence: float | None  # None where a number would mean nothing; `warnings` says why
    abstained: bool  # False without a threshold. With one, True for an answer that has no confidence.
    logprob: float | None  # the language model's own, summed. A checker has none for a supplied answer.
    truncated: bool  # whether the length limit cut the answer off
    sentences: list[Sentence] | None = field(default=None, hash=False)  # from a probe for sentences
    warnings: tuple[Caveat, ...] = ()  # strings, each with a `.code`
    target: Literal["truth", "support"] = "truth"  # whether it is right, or whether the evidence says so
    certified: bool = False  # whether the probe's risk guarantee covers this answer
    tool_calls: list[ToolCall] = field(default_factory=list, hash=False)  # each with its own confidence
    fields: list[Field] = field(default_factory=list, hash=False)  # of a JSON answer
    novelty: int = field(default=0, repr=False)  # 0 for a familiar question, 1 for an unusual one, 2 beyond


def confidence_fields(answer: Answer) -> dict[str, Any]:
    """For JSON: what every route says of an answer."""
    fields = {name: getattr(answer, name) for name in ("confidence", "abstained", "target", "certified")}
    fields["warnings"] = list(map(str, answer.warnings))
    fields["warning_codes"] = [caveat.code for caveat in answer.warnings]
    for kind in KINDS.values():
        parts = getattr(answer, kind.field)
        if parts or (kind.field == "sentences" and parts is not None):
            fields[kind.field] = list(map(asdict, parts))
    return fields


def answer_fields(answer: Answer) -> dict[str, Any]:
    return {
        "text": answer.text,
        **confidence_fields(answer),
        "logprob": answer.logprob,
        "truncated": answer.truncated,
    }


@dataclass
class GenerateOutput(ModelOutput):
    """The stock pipeline copies each tensor of this into its records, and skips the unset ones."""

    sequences: Tensor | None = None
    confidence: Tensor | None = None  # (rows,), float32; NaN where there is none
    abstained: Tensor | None = None  # (rows,), once a threshold is set
    certified: Tensor | None = None  # likewise
    answers: list[Answer] | None = None  # each row's, with its `target` and `warnings`
    token_confidence: Tensor | None = None  # (rows, new tokens), on request
    # From a probe for sentences. Offsets are into the new tokens, decoded without special ones.
    sentences: list[list[Sentence]] | None = None
    encoded_answers: Tensor | None = None  # `answers` for the pipeline, which passes on only tensors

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
    confidence: Tensor | None = None  # (rows,), float32; NaN where there is none
    abstained: Tensor | None = None  # (rows,), once a threshold is set
    certified: Tensor | None = None  # likewise
    answers: list[Answer] | None = None  # each row's, with its `target` and `warnings`
    sentences: list[list[Sentence]] | None = None  # offsets are into the decoded answer


def fields_of(output: Any, kind: type) -> dict[str, Any]:
    """The entries of the language model's `output` that `kind` has a field for."""
    return {name: value for name, value in output.items() if name in kind.__annotations__}
