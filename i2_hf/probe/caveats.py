"""Why an answer has no confidence or no guarantee, or why its confidence may be off."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Self

from i2_hf.errors import DriftWarning, TruncationWarning, UntrainedWarning


class Voids(IntEnum):
    """What a caveat takes from an answer. Each level includes those before it."""

    NOTHING = 0
    GUARANTEE = 1
    CONFIDENCE = 2  # the answer's own: its parts keep theirs
    PARTS = 3


class Caveat(str):
    """An entry of `Answer.warnings`. Its text is for people, and its `code` for programs.

    No text quotes a prompt or a question, since a server shows it to any caller.
    """

    code: str
    voids: Voids
    category: type[Warning] | None  # of the Python warning that is given too

    def __new__(
        cls,
        text: str,
        code: str = "",
        voids: Voids = Voids.GUARANTEE,
        category: type[Warning] | None = DriftWarning,
    ) -> Self:
        caveat = super().__new__(cls, text)
        caveat.code, caveat.voids, caveat.category = code, voids, category
        return caveat


UNTRAINED = Caveat(
    "There is no confidence, as this probe is untrained. "
    "Train it with InternalInspectorTrainer or `i2-hf fit`.",
    "untrained",
    Voids.PARTS,
    UntrainedWarning,
)
NO_EVIDENCE = Caveat(
    "There is no confidence, as there is no passage to check the answer against. Pass it as `context`, "
    "or name the messages that hold it with `evidence`.",
    "no_evidence",
    Voids.PARTS,
)
UNCHECKED_TEXT = Caveat(
    "There is no confidence for the whole answer, as there is no passage to check its text against. "
    "Its tool calls have theirs.",
    "no_evidence",
    Voids.CONFIDENCE,
    category=None,
)
NO_CLAIM = Caveat(
    "There is no confidence, as this reply claims nothing: it is a refusal, a greeting or a question.",
    "no_claim",
    Voids.PARTS,
    category=None,
)
TOO_LONG = Caveat(
    "There is no confidence, as this answer is far longer than those that the probe was trained on. "
    "Use a probe for sentences.",
    "too_long",
    Voids.PARTS,
)
ANSWER_UNREAD = Caveat(
    "There is no confidence, as this probe reads only the prompt's states and cannot see a supplied answer. "
    "Train one whose `positions` include the answer.",
    "answer_unread",
    Voids.PARTS,
)
TOOL_CALL = Caveat(
    "There is no confidence for the whole answer, as it calls a tool, and this probe does not check calls.",
    "tool_call",
    Voids.CONFIDENCE,
)
UNSEEN_KIND = Caveat(
    "There is no confidence for the whole answer, as this probe was not trained on its kind of claim: text, "
    "or the fields of JSON.",
    "unseen_kind",
    Voids.CONFIDENCE,
)
OTHER_ADAPTER = Caveat(
    "There is no confidence, as a LoRA adapter wrote this answer, and the probe knows only the base model. "
    "Merge the adapter into the model, and calibrate the probe on that.",
    "other_adapter",
    Voids.PARTS,
    category=None,
)
CUT_OFF = Caveat(
    "The length limit cut this answer off. If no sentence of it is finished, its confidence is 0.",
    "cut_off",
    category=TruncationWarning,
)
OTHER_MODEL = Caveat(
    "The language model's weights, adapters or quantisation are not those that the probe was calibrated on, "
    "so the confidence may be off. `i2-hf calibrate` fits it to them.",
    "other_model",
    category=None,  # Loading has said what differs.
)
OTHER_TASK = Caveat(
    "This probe was not trained on this kind of question, so the confidence may be off.", "other_task"
)
NO_TEMPLATE = Caveat(
    "This prompt was not written by the chat template, so it lacks the instruction that the probe was "
    "trained with and the confidence may be off. Pass chat messages, or use `.answer()`.",
    "no_template",
)
SAMPLED = Caveat(
    "This answer comes from beam search, or from a higher temperature than the probe was calibrated for, "
    "so the confidence may be off. `i2-hf calibrate --temperature` fits it to sampled answers.",
    "sampled",
)
MODEL_LABELS = Caveat(
    "This probe saw no real label: its confidence is the chance that its grader, a model, accepts the "
    "answer. `i2-hf calibrate` on labelled rows changes that.",
    "model_labels",
)
# These four are ordinary use. They are given only by a probe that has a guarantee to lose.
OTHER_PROMPT = Caveat(
    "The risk guarantee does not cover this answer: it was certified with another system message or task.",
    "other_prompt",
)
OTHER_KIND = Caveat(
    "The risk guarantee does not cover this answer: it was certified on another kind of claim.", "other_kind"
)
UNFAMILIAR = Caveat(
    "The risk guarantee does not cover this answer: its question is unlike those that it was certified on.",
    "unfamiliar",
)
BEST_OF = Caveat(
    "The risk guarantee does not cover this answer: it is the most confident of several.", "best_of"
)
UNFAMILIAR_DATA = Caveat(
    "These inputs are unlike the probe's training data, so its confidence may be off and any risk "
    "guarantee lapses. Run `i2-hf calibrate` on a hundred or more labelled rows of this kind.",
    "unfamiliar_data",
)


def invalid(error: str) -> Caveat:
    """The one kind whose text differs, as it names what is wrong with the caller's own answer."""
    return Caveat(f"The confidence is 0. {error}.", "invalid", Voids.NOTHING, category=None)


def voided(caveats: Iterable[Caveat]) -> Voids:
    return max((caveat.voids for caveat in caveats), default=Voids.NOTHING)
