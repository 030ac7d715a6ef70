"""What the model returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor
from transformers.utils import ModelOutput

from i2_hf.claims.transcript import Completion
from i2_hf.data.example import Span
from i2_hf.probe.scorer import Confidences, SentenceConfidences


@dataclass(frozen=True)
class Sentence:
    """One sentence of an answer. `answer.text[start:end]` is its `text`."""

    text: str
    start: int
    end: int
    confidence: float
    flagged: bool  # up to the certified threshold; without one, under a confidence of 0.5


@dataclass(frozen=True)
class Answer:
    """An answer, and how likely it is to be right."""

    text: str  # kept when the model abstains, too
    confidence: float
    abstained: bool  # False without a threshold
    logprob: float  # the language model's own, summed over the answer
    truncated: bool  # whether the length limit cut the answer off
    sentences: list[Sentence] | None = field(default=None, hash=False)  # from a probe for sentences
    warnings: tuple[str, ...] = ()  # why this confidence may be off


def answer_at(confidences: Confidences, row: int, text: str, completion: Completion) -> Answer:
    own = confidences.sentences[row] if confidences.sentences else None
    return Answer(
        text=text,
        confidence=float(confidences.confidence[row]),
        abstained=confidences.abstained is not None and bool(confidences.abstained[row]),
        logprob=float(confidences.statistic("logprob_sum")[row]),
        truncated=not completion.stopped,
        sentences=None if own is None else sentences_of(text, completion.offsets(text), own),
    )


def sentences_of(text: str, offsets: Sequence[Span], scored: SentenceConfidences) -> list[Sentence]:
    rows = zip(offsets, scored.confidence.tolist(), scored.flagged.tolist(), strict=True)
    return [Sentence(text[start:end], start, end, *values) for (start, end), *values in rows]


def answer_fields(answer: Answer) -> dict[str, object]:
    """For JSON. The last two fields are there only when they hold something."""
    return {name: value for name, value in asdict(answer).items() if value not in (None, ())}


@dataclass
class GenerateOutput(ModelOutput):
    """The stock pipeline copies each tensor of this into its records, and skips the unset ones."""

    sequences: Tensor | None = None
    confidence: Tensor | None = None  # (rows,), float32
    abstained: Tensor | None = None  # (rows,), once a threshold is set
    token_confidence: Tensor | None = None  # (rows, new tokens), on request
    # From a probe for sentences. Offsets are into the new tokens, decoded without special ones.
    sentences: list[list[Sentence]] | None = None
    sentence_table: Tensor | None = None  # the same for the pipeline, which passes on only tensors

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
    sentences: list[list[Sentence]] | None = None  # offsets are into the decoded answer


def fields_of(output: Any, kind: type) -> dict[str, Any]:
    """The entries of the language model's `output` that `kind` has a field for."""
    return {name: value for name, value in output.items() if name in kind.__annotations__}
