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
    for page, source in {
        "README.md": tables,
        "docs/paper.md": tables,
        "docs/related-papers.md": related,
    }.items():
        _fill(PROJECT / page, source)
    drawn = {
        "auroc": plots.auroc_by_task(tables.tasks),
        "boxes": plots.confidence_boxes(tables.tasks),
        "candidates": plots.candidate_reliability(related.choices),
        "shift": plots.shift_curves(related.sets),
    }
    for name, plot in drawn.items():
        (PROJECT / "docs" / f"{name}.png").write_bytes(plot.encode("png"))


def _fill(page: Path, tables: object) -> None:
    def filled(match: re.Match[str]) -> str:
        return f"<!-- table: {match[1]} -->\n{getattr(tables, match[1])()}\n<!-- end -->"

    page.write_text(_MARKED.sub(filled, page.read_text("utf-8")), "utf-8")
