"""A program written against a release keeps working: no line of public_names.txt may change or go.

To add a name, add its line. `python -m tests.promises.test_public_names` prints them all.
"""

import inspect
from pathlib import Path

from typer.main import get_command

import i2_hf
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
    if "__init__" in vars(kind) and not fields:
        yield f"{name}{signature(kind.__init__)}"
    for key, value in own.items():
        if inspect.isroutine(value) and value.__module__.startswith("i2_hf"):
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
    for name, build in i2_hf.methods._BUILDERS.items():
        options = [key for key in signature(build).parameters if key not in _FIXED]
        yield f"method {name}: {', '.join(options)}".removesuffix(": ")
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            default = "required" if parameter.required else repr(parameter.default)
            yield f"i2-hf {name} {' '.join(parameter.opts)}: {default}"


def test_the_public_names_signatures_and_flags_are_those_that_were_promised():
    assert list(public_names()) == Path(__file__).with_name("public_names.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*public_names(), sep="\n")
