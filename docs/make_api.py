"""Write docs/api.md from the docstrings. With --check, fail if it is out of date.

python docs/make_api.py
"""

import dataclasses
import inspect
import re
import sys
import textwrap
from pathlib import Path

import i2_hf
import i2_hf.errors
import i2_hf.methods
import i2_hf.report
from i2_hf.inference.outputs import Field, Sentence, ToolCall

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

These names, and the flags of `i2-hf COMMAND --help`, keep working in every later release. Any other name
may change. The examples assume `from i2_hf import *`, and a loaded `model`.
`python docs/make_api.py` writes this page from the docstrings."""
# The hooks by which `transformers` calls us, which are its to document.
INHERITED = {"register_for_auto_class", "get_input_embeddings", "compute_loss", "log"}
INTERNAL = {"novelty"}
ITEMS = {"sentences": Sentence, "tool_calls": ToolCall, "fields": Field}


def call(name: str, function: object) -> str:
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"`{name}{inspect.Signature([p.replace(annotation=p.empty) for p in own])}`"


def described(value: object) -> str:
    """A docstring as Markdown: its `Args` become a list, and its `Example` a block of code."""
    text = inspect.cleandoc(value.__doc__ or "")
    prose, *sections = re.split(r"^(Args|Example):\n", text, flags=re.M)
    parts = [prose.strip()]
    for kind, body in zip(sections[::2], sections[1::2], strict=True):
        indented, rest = re.fullmatch(r"((?:(?: .*)?\n)*)((?s:.*))", body + "\n").groups()
        own = textwrap.dedent(indented).strip()
        listed = re.sub(r"^(\w[\w, ]*):", r"- `\1`:", own, flags=re.M).replace("\n    ", "\n  ")
        parts += [f"```python\n{own}\n```" if kind == "Example" else listed, rest.strip()]
    return "\n\n".join(filter(None, parts))


def entry(name: str, value: object) -> list[str]:
    parts = [f"### {name}"]
    if not callable(value):
        return [*parts, ", ".join(f"`{item}`" for item in value)]
    if not inspect.isclass(value):
        return [*parts, call(name, value), described(value)]
    parts.append(described(value) if not (value.__doc__ or "").startswith(f"{value.__name__}(") else "")
    if "Args:" not in (value.__doc__ or "") and (dataclasses.is_dataclass(value) or issubclass(value, tuple)):
        fields = re.findall(r"^    ([a-z]\w*): [^#\n]*(?:# (.*))?$", inspect.getsource(value), re.M)
        public = [(field, note) for field, note in fields if field not in INTERNAL]
        parts.append("\n".join(f"- `{field}`{': ' + note if note else ''}" for field, note in public))
    for key in vars(value):
        member = getattr(value, key, None)
        if (
            inspect.isroutine(member)
            and callable(member)
            and member.__doc__
            and key[0] != "_"
            and key not in INHERITED
        ):
            parts += [f"#### {key}", call(key, member), described(member)]
    return parts


def page() -> str:
    parts = [INTRODUCTION]
    for module in (i2_hf, i2_hf.methods, i2_hf.report):
        parts.append(f"## {module.__name__}")
        for name in module.__all__:
            parts += entry(name, getattr(module, name))
            for field, item in ITEMS.items() if name == "Answer" else ():
                parts += entry(f"An item of Answer.{field}", item)
    kinds = [kind for kind in vars(i2_hf.errors).values() if inspect.isclass(kind)]
    rows = [f"| `{k.__name__}` | {', '.join(b.__name__ for b in k.__bases__)} | {k.__doc__} |" for k in kinds]
    parts += ["## i2_hf.errors", "\n".join(["| Class | Is a | Means |", "|---|---|---|", *rows])]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit(f"{PAGE.name} is out of date. Run: python docs/make_api.py")
