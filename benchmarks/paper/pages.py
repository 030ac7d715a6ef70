"""Put the tables and plots into the docs, each table between the two comments that name it."""

import re
from pathlib import Path

from benchmarks.paper.plots import auroc_by_task, confidence_boxes
from benchmarks.paper.tables import Tables

PROJECT = Path(__file__).parents[2]
_MARKED = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.S)


def rewrite(results: Path) -> None:
    tables = Tables(results)

    def filled(match: re.Match[str]) -> str:
        return f"<!-- table: {match[1]} -->\n{getattr(tables, match[1])()}\n<!-- end -->"

    for page in (PROJECT / "README.md", PROJECT / "docs" / "paper.md"):
        page.write_text(_MARKED.sub(filled, page.read_text("utf-8")), "utf-8")
    for name, plot in (("auroc", auroc_by_task), ("boxes", confidence_boxes)):
        (PROJECT / "docs" / f"{name}.png").write_bytes(plot(tables.tasks).encode("png"))
