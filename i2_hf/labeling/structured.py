"""Labels for tool calls and JSON answers, value by value, from their references."""

from collections.abc import Iterator, Sequence
from typing import Any

from i2_hf.claims.claim import CALL, FIELD, Claim, Path
from i2_hf.claims.fields import answer_fields
from i2_hf.claims.thinking import final_answer
from i2_hf.claims.tool_calls import call_claims
from i2_hf.data.example import OMITTED, Example, OneOf, canonical
from i2_hf.labeling.base import Label, Response


def by_structure(response: Response) -> Label | None:
    """Each of the response's claims gets a label too, if the references cover them all.

    Reference calls say nothing of a reply that is only text.
    """
    example = response.example
    if example.reference_calls is not None:
        if not example.tool_calls:
            return None
        kind, (rights, is_whole) = CALL, _grade_calls(example)
    else:
        fields = answer_fields(final_answer(response.text), example.schema or {}) or []
        kind, rights = FIELD, [_is_right(field, example.reference_json) for field in fields]
        is_whole = bool(fields) and _covers([field.path for field in fields], example.reference_json)
    is_covered = [claim.kind for claim in response.claims] == [kind] * len(rights)
    parts = tuple(map(float, rights)) if rights and is_covered else None
    return Label(float(is_whole and all(rights)), "references", parts)


def _grade_calls(example: Example) -> tuple[list[bool], bool]:
    """Whether each claim is right, and whether every call that was wanted is there. Their order is free."""
    wanted = list(example.reference_calls or ())
    rights = []
    for call in example.tool_calls:
        whole, *arguments = call_claims(call, example.tools)
        graded = [
            (_grade_call(whole, arguments, expected), index)
            for index, (name, expected) in enumerate(wanted)
            if name == call.name
        ]
        if not graded:
            rights += [False] * (1 + len(arguments))
            continue
        best, index = max(graded, key=lambda pair: sum(pair[0]))
        rights += best
        del wanted[index]
    return rights, not wanted


def _grade_call(whole: Claim, arguments: Sequence[Claim], expected: Any) -> list[bool]:
    """An argument that is missing counts against the call itself."""
    is_whole = not whole.error and _covers([argument.path for argument in arguments], expected)
    return [is_whole, *(_is_right(argument, expected) for argument in arguments)]


def _is_right(claim: Claim, expected: Any) -> bool:
    """A null stands for a value that is left out."""
    accepted = list(_at(expected, claim.path))
    is_left_out = claim.value is None and (not accepted or OMITTED in accepted)
    return not claim.error and (is_left_out or any(_equal(claim.value, value) for value in accepted))


def _at(expected: Any, path: Path) -> Iterator[Any]:
    """The values that `expected` accepts at `path`."""
    if isinstance(expected, OneOf):
        for option in expected:
            yield from _at(option, path)
    elif not path:
        yield expected
    elif isinstance(expected, dict | list) and path[0] in (children := _children(expected)):
        yield from _at(children[path[0]], path[1:])


def _covers(paths: Sequence[Path], expected: Any) -> bool:
    """Whether `paths` leave out no value that `expected` needs."""
    if isinstance(expected, OneOf):
        return any(_covers(paths, option) for option in expected)
    if not isinstance(expected, dict | list):
        return bool(paths) or expected is OMITTED or expected is None
    return all(
        _covers([path[1:] for path in paths if path[:1] == (key,)], child)
        for key, child in _children(expected).items()
    )


def _children(value: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return value if isinstance(value, dict) else dict(enumerate(value))


def _equal(value: Any, expected: Any) -> bool:
    if isinstance(value, str) and isinstance(expected, str):
        return canonical(value) == canonical(expected)
    if expected is OMITTED:
        return bool(value == "")
    return isinstance(value, bool) == isinstance(expected, bool) and bool(value == expected)
