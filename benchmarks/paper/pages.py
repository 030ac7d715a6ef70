"""Put the tables and plots into the docs, each table between the two comments that name it."""

import re
from pathlib import Path

from benchmarks.paper import plots
from benchmarks.paper.related_tables import RelatedTables
from benchmarks.paper.tables import Tables

PROJECT = Path(__file__).parents[2]
_MARKED = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.S)


def rewrite(results: Path) -> None:
    tables, related = Tables(results), RelatedTables(results)
    fill(PROJECT / "docs/paper.md", tables)
    fill(PROJECT / "docs/related-papers.md", related)
    drawn = {
        "auroc": plots.auroc_by_task(tables.tasks),
        "boxes": plots.confidence_boxes(tables.tasks),
        "candidates": plots.candidate_reliability(related.choices),
        "shift": plots.shift_curves(related.sets),
    }
    for name, plot in drawn.items():
        (PROJECT / "docs" / f"{name}.png").write_bytes(plot.encode("png"))


def fill(page: Path, tables: object) -> None:
    def filled(match: re.Match[str]) -> str:
        if not hasattr(tables, match[1]):  # another study's
            return match[0]
        return f"<!-- table: {match[1]} -->\n{getattr(tables, match[1])()}\n<!-- end -->"

    page.write_text(_MARKED.sub(filled, page.read_text("utf-8")), "utf-8")
