"""Is an answer right? A grader is `f(answer, references) -> bool`.

One that also has a parameter named `question`, `context` or `choices` is given that too.
"""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from i2_hf.capture.content import THINKING_CLOSES, THINKING_OPENS
from i2_hf.data.example import MULTIPLE_CHOICE, YES_NO, Example
from i2_hf.data.graders.entailment import Entailment
from i2_hf.data.graders.numbers import follows_rule, is_number, numeric
from i2_hf.data.graders.options import choice, yes_no
from i2_hf.data.graders.text import contains, exact, f1

GraderFunction = Callable[..., Any]

GRADERS: dict[str, GraderFunction] = {
    "exact": exact,
    "contains": contains,
    "f1": f1,
    "numeric": numeric,
    "choice": choice,
    "yes-no": yes_no,
}


class Grader:
    """`grader` is a function, a name, "auto", "entailment:MODEL" or "module:function"."""

    def __init__(self, grader: str | GraderFunction = "auto") -> None:
        self.name = grader if isinstance(grader, str) else "custom"
        self._function = None if grader == "auto" else _resolve(grader)

    def __call__(self, example: Example, answer: str, chosen: bool = False) -> bool | None:
        """None without a mark or a reference. A `chosen` answer is an option's text, never a letter."""
        if example.mark is not None or not example.references:
            return example.mark
        answer = answer.rpartition(THINKING_CLOSES)[2].partition(THINKING_OPENS)[0].strip()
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
            raise ValueError(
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
    return numeric if all(map(is_number, example.references)) else contains


def _resolve(grader: str | GraderFunction) -> GraderFunction:
    if callable(grader):
        return grader
    if grader in GRADERS:
        return GRADERS[grader]
    kind, _, argument = grader.partition(":")
    if not argument:
        raise ValueError(
            f"Unknown grader {grader!r}. Use auto, {', '.join(GRADERS)}, entailment:MODEL or module:function."
        )
    if kind == "entailment":
        return Entailment(argument)
    try:
        function: GraderFunction = pkgutil.resolve_name(grader)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot import the grader {grader!r}: {error}") from error
    return function
