"""Is an answer right? A grader is `f(answer, references) -> bool`.

One that also has a parameter named `question`, `context` or `choices` is given that too.
"""

import inspect
import pkgutil
import re
from collections.abc import Callable, Sequence
from typing import Any

from i2_hf.claims.thinking import final_answer
from i2_hf.data.example import MULTIPLE_CHOICE, YES_NO, Example, canonical
from i2_hf.errors import SettingError
from i2_hf.labeling.graders.entailment import Entailment
from i2_hf.labeling.graders.expressions import is_expression
from i2_hf.labeling.graders.key_words import key_words
from i2_hf.labeling.graders.numbers import follows_rule, is_number, numeric
from i2_hf.labeling.graders.options import choice, yes_no
from i2_hf.labeling.graders.text import contains, exact, f1

GraderFunction = Callable[..., Any]

GRADERS: dict[str, GraderFunction] = {
    "exact": exact,
    "contains": contains,
    "key-words": key_words,
    "f1": f1,
    "numeric": numeric,
    "choice": choice,
    "yes-no": yes_no,
}

# Where a model that was not told to stop starts another question, or another turn.
_NEXT_QUESTION = re.compile(
    r"(?:\n[\s#*\[]{0,9}|(?<=[.!。]) )"
    r"(?:Q|Question|QUESTION|Problem|Exercise|Instruction|Human|User|USER|问题) ?\d{0,3}\**[:：\]][\s*]*"
    r"(?=(.{0,300}))|<\|(?:im_start|im_end|eot_id|endoftext|user)\|>|\[INST\]"
)


class Grader:
    """`grader` is a function, a name, "auto", "entailment:MODEL" or "module:function"."""

    def __init__(self, grader: str | GraderFunction = "auto") -> None:
        self.name = grader if isinstance(grader, str) else "custom"
        self._function = None if grader == "auto" else _resolve(grader)

    def __call__(self, example: Example, answer: str, chosen: bool = False) -> bool | None:
        """None without a mark or a reference. A `chosen` answer is an option's text, never a letter."""
        if example.mark is not None or not example.references:
            return example.mark
        answer = final_answer(answer)
        if not chosen and (self._function is None or self._function in GRADERS.values()):
            answer = _before_next_question(answer, example)
        if not answer:
            return False
        if chosen and self._function in (None, choice):
            return answer in example.references
        if example.rule and self._function in (None, numeric):
            return follows_rule(answer, example.rule, example.question)
        function = self._function or _fitting(example)
        wanted = inspect.signature(function).parameters.keys() & {"question", "context", "choices"}
        extras = {name: getattr(example, name) for name in wanted}
        verdict = function(answer, list(example.references), **extras)
        if verdict not in (True, False):
            raise SettingError(
                f"{example.origin}: the grader returned {verdict!r}; it must return True or False."
            )
        return bool(verdict)


def is_built_in(name: str) -> bool:
    """Whether a probe's saved grader can be used unasked: it imports and downloads nothing."""
    return name == "auto" or name in GRADERS


def _fitting(example: Example) -> GraderFunction:
    if example.task == MULTIPLE_CHOICE:
        return choice
    if example.task == YES_NO or {r.casefold() for r in example.references} in ({"yes"}, {"no"}):
        return yes_no
    if all(map(is_number, example.references)):
        return numeric
    return _by_kind if any(map(is_expression, example.references)) else key_words


def _by_kind(answer: str, references: Sequence[str], question: str = "") -> bool:
    """As mathematics against the references that are, and as words against the others."""
    mathematics = [r for r in references if is_expression(r) or is_number(r)]
    prose = [r for r in references if r not in mathematics]
    return key_words(answer, prose, question) or numeric(answer, mathematics, question)


def _before_next_question(answer: str, example: Example) -> str:
    """To restate the question that was asked is not to run on."""
    for match in _NEXT_QUESTION.finditer(answer):
        restated = match[1] and canonical(match[1]) in canonical(example.question)
        if match.start() and not restated and not any(match[0] in r for r in example.references):
            return answer[: match.start()].strip()
    return answer


def _resolve(grader: str | GraderFunction) -> GraderFunction:
    if callable(grader):
        return grader
    if grader in GRADERS:
        return GRADERS[grader]
    kind, _, argument = grader.partition(":")
    if not argument:
        raise SettingError(
            f"Unknown grader {grader!r}. Use auto, {', '.join(GRADERS)} or module:function. "
            "These need no references: agreement, judge:URL and entailment:MODEL."
        )
    if kind == "entailment":
        return Entailment(argument)
    try:
        function: GraderFunction = pkgutil.resolve_name(grader)
    except (ImportError, AttributeError) as error:
        raise SettingError(f"Cannot import the grader {grader!r}: {error}") from error
    return function
