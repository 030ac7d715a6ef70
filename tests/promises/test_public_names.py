"""A program written against a release keeps working: public_names.txt may grow, and nothing in it may go.

`python -m tests.promises.test_public_names` prints today's lines. Append those that a release adds.
"""

import inspect
import re
from dataclasses import is_dataclass
from pathlib import Path

import pytest
from typer.main import get_command

import i2_hf
import i2_hf.errors
import i2_hf.methods
import i2_hf.report
from i2_hf.cli import app

_FIXED = ("model", "scale", "statistic", "depth")  # Set by the name of a method.


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])


def members(name, kind):
    """Only those that this package defines, as the inherited ones go with `transformers`."""
    own = {key: getattr(kind, key) for key, value in vars(kind).items() if not key.startswith("_")}
    fields = [key for key in inspect.get_annotations(kind) if not key.startswith("_")]
    yield f"{name} has {', '.join(fields)}" if fields else name
    if "__init__" in vars(kind) and not is_dataclass(kind):
        yield f"{name}{signature(kind.__init__)}"
    for key, value in own.items():
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield f"{name}.{key}{signature(value)}"
        elif isinstance(value, property):
            yield f"{name}.{key}"


def public_names():
    for module in (i2_hf, i2_hf.methods, i2_hf.report):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isclass(value):
                yield from members(name, value)
            else:
                yield f"{name}{signature(value)}" if callable(value) else name
    for name, kind in inspect.getmembers(i2_hf.errors, inspect.isclass):
        yield f"i2_hf.errors.{name} has {', '.join(base.__name__ for base in kind.__bases__)}"
    for name, build in vars(i2_hf.methods)["_BUILDERS"].items():
        options = [key for key in signature(build).parameters if key not in _FIXED]
        yield f"method {name}: {', '.join(options)}".removesuffix(": ")
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            default = "required" if parameter.required else repr(parameter.default)
            yield f"i2-hf {name} {' '.join(parameter.opts)}: {default}"


def parse(line):
    """The name, the items that a caller may give by position, and those that go by keyword."""
    if line.startswith("i2-hf "):
        name, _, default = line.partition(": ")
        return name, [] if default == "required" else [default], []
    name, mark, rest = re.fullmatch(r"(.*?)(\(| has |: |$)(.*?)\)?", line).groups()
    items = re.findall(r"(?:\{.*?\}|[^,\s])+", rest)
    keywords = next((i for i, item in enumerate(items) if item.startswith("*")), len(items))
    return name + "(" * (mark == "("), items[:keywords], items[keywords:]


def keeps(promised, today):
    """New items may only follow the positional ones, or stand among the keywords, and need a default."""
    (name, positional, keywords), (_, now_positional, now_keywords) = parse(promised), parse(today)
    remaining = iter(now_keywords)
    added = set(now_positional + now_keywords) - set(positional + keywords)
    return (
        now_positional[: len(positional)] == positional
        and all(item in remaining for item in keywords)
        and (not name.endswith("(") or all("=" in item or item.startswith("*") for item in added))
    )


def test_every_promised_name_signature_and_flag_is_kept():
    today = {parse(line)[0]: line for line in public_names()}
    promised = Path(__file__).with_name("public_names.txt").read_text().splitlines()
    assert [line for line in promised if not (now := today.get(parse(line)[0])) or not keeps(line, now)] == []


@pytest.mark.parametrize(
    ("promised", "today", "kept"),
    [
        ("f(a, b=1, *, c={'x': 1, 'y': 2}, **k)", "f(a, b=1, d=2, *, e=3, c={'x': 1, 'y': 2}, **k)", True),
        ("f(a, b=1)", "f(a, d=2, b=1)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a)", "f(a, b)", False),
        ("f(a, *, c=1, d=1)", "f(a, *, d=1)", False),
        ("f(a, *, c=1, d=1)", "f(a, *, d=1, c=1)", False),
        ("A has x, y", "A has x, y, z", True),
        ("A has x, y", "A has y, x", False),
        ("i2-hf fit --data: required", "i2-hf fit --data: None", True),
        ("i2-hf fit --seed: 0", "i2-hf fit --seed: required", False),
    ],
)
def test_only_additions_keep_a_promise(promised, today, kept):
    assert keeps(promised, today) == kept


if __name__ == "__main__":
    print(*public_names(), sep="\n")
