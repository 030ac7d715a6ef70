"""Figures and tables as Markdown. A dash marks one that has not been computed, or does not apply."""

from collections.abc import Iterable, Sequence

from benchmarks.paper.results import Estimate


def number(value: Estimate | float | None, sign: str = "") -> str:
    value = value.value if isinstance(value, Estimate) else value
    return "–" if value is None else f"{value:{sign}.3f}".replace("0.", ".", 1)


def spread(value: Estimate | None, sign: str = "") -> str:
    return "{} [{}, {}]".format(*(number(x, sign) for x in value)) if value else "–"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
