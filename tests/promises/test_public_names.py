"""A program that follows a release's docs keeps working. public_names.txt has what those docs show.

It holds no default's value, so a hyperparameter may improve. Its lines are of five kinds:

    i2_hf.function(required, optional=, *, keyword=, **others)
    i2_hf.Class has attribute, attribute
    i2_hf.errors.Error is Base, Base
    method name: option, option
    i2-hf command --required [--optional]
"""

import builtins
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
from typer.main import get_command

from i2_hf import errors, methods
from i2_hf.cli import app
from tests import tiny

LINES = Path(__file__).with_name("public_names.txt").read_text().splitlines()


def promised(pattern):
    return [match.groups() for line in LINES if (match := re.fullmatch(pattern, line))]


CALLS = promised(r"(i2_hf\S+)\((.*)\)")
ATTRIBUTES = promised(r"(i2_hf\S*) has (.+)")
ERRORS = promised(r"(i2_hf\S+) is (.+)")
METHODS = promised(r"method ([\w-]+):? ?(.*)")
COMMANDS = promised(r"i2-hf (\w+) (.+)")


def takes(function, arguments):
    """Whether every call that the promised `arguments` allow still means the same."""
    today = {name: p for name, p in inspect.signature(function).parameters.items() if name != "self"}
    by_position = [name for name, p in today.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    variadic = {"*": inspect.Parameter.VAR_POSITIONAL, "**": inspect.Parameter.VAR_KEYWORD}
    required = {name for name, p in today.items() if p.default is p.empty and p.kind not in variadic.values()}
    positional = re.findall(r"\w+", arguments.partition("*")[0])
    return (
        by_position[: len(positional)] == positional
        and set(re.findall(r"(\w+)=", arguments)) <= today.keys() - required
        and required <= set(positional)
        and {variadic[stars] for stars in re.findall(r"(\*+)\w", arguments)}
        <= {p.kind for p in today.values()}
    )


def test_every_line_is_checked():
    assert sum(map(len, (CALLS, ATTRIBUTES, ERRORS, METHODS, COMMANDS))) == len(LINES)


def test_every_promised_name_is_in_the_docs():
    pages = [tiny.PROJECT / "README.md", *(tiny.PROJECT / "docs").glob("*.md")]
    shown = {word for page in pages for word in re.findall(r"\w+", page.read_text(encoding="utf-8"))}
    names = {word for line in LINES if not line.startswith("i2-hf") for word in re.findall(r"\w+", line)}
    assert names - shown == set()


def test_every_call_is_taken():
    assert [name for name, arguments in CALLS if not takes(resolve_name(name), arguments)] == []


@pytest.mark.parametrize(("name", "attributes"), ATTRIBUTES)
def test_every_attribute_is_there(name, attributes):
    owner = resolve_name(name)
    annotated = [field for base in getattr(owner, "__mro__", ()) for field in inspect.get_annotations(base)]
    assert set(attributes.split(", ")) <= {*dir(owner), *annotated}


def test_every_error_is_caught_as_before():
    classes = vars(builtins) | vars(errors)
    for name, bases in ERRORS:
        assert all(issubclass(resolve_name(name), classes[base]) for base in bases.split(", ")), name


def test_every_method_takes_its_options():
    for name, options in METHODS:
        builder = getattr(methods._BUILDERS[name], "func", methods._BUILDERS[name])
        takers = [base.__init__ for base in builder.__mro__] if inspect.isclass(builder) else [builder]
        today = {option for taker in takers for option in inspect.signature(taker).parameters}
        assert set(re.findall(r"\w+", options)) <= today, name


@pytest.mark.parametrize(("command", "flags"), COMMANDS, ids=[command for command, _ in COMMANDS])
def test_every_flag_is_kept_and_no_other_is_required(command, flags):
    parameters = get_command(app).commands[command].params
    assert set(re.findall(r"[\w-]+", flags)) <= {flag for parameter in parameters for flag in parameter.opts}
    assert {parameter.opts[0] for parameter in parameters if parameter.required} <= set(flags.split())


@pytest.mark.parametrize(
    ("today", "kept"),
    [
        (lambda a, b=2, d=3, *, e=4, c=5, **k: None, True),
        (lambda a, d=2, b=1, *, c=1, **k: None, False),
        (lambda a, b, *, c=1, **k: None, False),
        (lambda a, b=1, *, c=1, d, **k: None, False),
        (lambda a, b=1, **k: None, False),
        (lambda a, b=1, *, c=1: None, False),
    ],
)
def test_only_additions_and_other_defaults_keep_a_promise(today, kept):
    assert takes(today, "a, b=, *, c=, **k") == kept
