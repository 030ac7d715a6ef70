"""Terminal output. Users' text is printed as text: no markup in it, and no control codes."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from i2_hf.data.writing import as_json
from i2_hf.metrics.result_types import Results
from i2_hf.report import formatting

if TYPE_CHECKING:
    from i2_hf.claims.fields import Field
    from i2_hf.claims.sentences import Sentence
    from i2_hf.claims.tool_calls import ToolCall
    from i2_hf.inference.outputs import Answer
    from i2_hf.probe.record import Abstention

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BAR_CELLS, _SURE = 10, 0.7
_MARGIN = _BAR_CELLS + len(" 100%  ")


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


def print_results(results: Results | None, abstention: "Abstention | None") -> None:
    if not results:
        return
    sections = formatting.sections(results, abstention)
    if by := results.get("by"):
        sections.append(formatting.breakdown(by["column"], by["groups"], results))
    for number, (lead, header, rows, notes) in enumerate(sections):
        say("\n" * bool(number and sections[number - 1].notes) + lead)
        # An interval goes under its figure where the table would not fit the terminal otherwise.
        width = sum(max(map(len, column)) + 3 for column in zip(header, *rows, strict=True))
        gap = " [" if width <= Console().width else "\n["
        print_table(header, ([name, *(cell.replace(" [", gap) for cell in cells)] for name, *cells in rows))
        for line in notes:
            say(line)


def _bar(confidence: float | None) -> Text:
    if confidence is None:
        return Text("no confidence".ljust(_MARGIN), "dim")
    colour = "green" if confidence >= _SURE else "yellow" if confidence >= 0.4 else "red"
    filled = round(confidence * _BAR_CELLS)
    cells = ("█" * filled, colour), ("░" * (_BAR_CELLS - filled), "dim")
    return Text.assemble(*cells, (f" {confidence:4.0%}  ", f"bold {colour}"))


def answer_line(text: str | Text, confidence: float | None, remarks: Sequence[str] = ()) -> Text:
    return Text.assemble(
        _bar(confidence),
        (plain(text) if isinstance(text, str) else text) or Text("(no answer)", "dim"),
        (f"  ({', '.join(remarks)})" if remarks else "", "dim"),
    )


def print_answer(answer: "Answer") -> None:
    """A line for the answer. Before it, a shaded line for each sentence, field and call that has a number."""
    remarks = ["cut off"] if answer.truncated else []
    parts: list[tuple[str, Sentence | Field | ToolCall]] = [(one.text, one) for one in answer.sentences or ()]
    parts += [(f"{field.path} = {as_json(field.value)}", field) for field in answer.fields]
    parts += [(f"{call.name}({as_json(call.arguments)})", call) for call in answer.tool_calls]
    if not parts:
        abstained = ["abstained: too unsure"] if answer.abstained else []
        say(answer_line(answer.text, answer.confidence, abstained + remarks))
        return
    for text, part in parts:
        _say_hanging(
            answer_line(plain(text, _shade(part)), part.confidence, ["flagged"] if part.flagged else [])
        )
    flagged = f"{sum(part.flagged for _, part in parts)} of {len(parts)} flagged"
    _say_hanging(answer_line(Text("The whole answer", "bold"), answer.confidence, [flagged, *remarks]))


def _shade(part: "Sentence | Field | ToolCall") -> str:
    if part.flagged:
        return "black on light_pink1"
    return "black on wheat1" if (part.confidence or 0) < _SURE else ""


def _say_hanging(line: Text) -> None:
    """In a terminal, a long sentence wraps beside its bar and not under it."""
    if not Console().is_terminal:
        return say(line)
    grid = Table.grid(Column(min_width=_MARGIN, no_wrap=True), Column(overflow="fold"))
    grid.add_row(line[:_MARGIN], line[_MARGIN:])
    return Console().print(grid)
