"""Terminal output. Users' text is printed as text: no markup in it, and no control codes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from i2_hf.outputs import Answer
from i2_hf.report import wording

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BAR_CELLS = 10


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


def say(text: str | Text = "") -> None:
    console = Console()
    # A terminal gets whole words on each line, and a pipe the line as it is.
    console.print(plain(text) if isinstance(text, str) else text, soft_wrap=not console.is_terminal)


def note(text: str, label: str = "", colour: str = "") -> None:
    prefix = Text(f"{label}: " if label else "", f"bold {colour}")
    Console(stderr=True, soft_wrap=True).print(Text.assemble(prefix, plain(text)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(plain(name), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    Console().print(table)


def print_results(results: dict[str, Any], abstention: dict[str, Any] | None) -> None:
    first, *rest = wording.overview(results)
    say(first)
    print_table(["", wording.PROBE, wording.BASELINE], wording.comparison(results))
    for line in [*rest, *([wording.guarantee(abstention)] if abstention else [])]:
        say(line)
    if by := results.get("by"):
        print_table(
            [by["column"], "Answers", "Right", "AUROC", "LM AUROC", "ECE", "LM ECE"],
            (
                [value, f"{group['n']:,}", f"{group['answer_accuracy']:.0%}"]
                + [
                    wording.figure(side[name])
                    for name in ("auroc", "ece")
                    for side in (group, group["baseline"])
                ]
                for value, group in by["groups"].items()
            ),
        )


def answer_line(text: str, confidence: float, remarks: Sequence[str] = ()) -> Text:
    colour = "green" if confidence >= 0.7 else "yellow" if confidence >= 0.4 else "red"
    filled = round(confidence * _BAR_CELLS)
    return Text.assemble(
        ("█" * filled, colour),
        ("░" * (_BAR_CELLS - filled), "dim"),
        (f" {confidence:4.0%}  ", f"bold {colour}"),
        plain(text) if text else Text("(no answer)", "dim"),
        (f"  ({', '.join(remarks)})" if remarks else "", "dim"),
    )


def print_answer(answer: Answer) -> None:
    remarks = ["abstained: too unsure"] * answer.abstained + ["cut off"] * answer.truncated
    say(answer_line(answer.text, answer.confidence, remarks))
