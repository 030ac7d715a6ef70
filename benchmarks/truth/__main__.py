"""`python -m benchmarks.truth run DATA` computes the cells that are missing; `tables` shows them."""

import warnings
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.paper import cells
from benchmarks.paper.pages import PROJECT, fill
from benchmarks.truth import curve, encoders, one_source
from benchmarks.truth.tables import RESULTS, Tables

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def run(
    data: Annotated[Path, typer.Argument(help="A folder of splits for each dataset.")],
    only: Annotated[str, typer.Option(help="Cells to compute, such as 'curve/granite*'.")] = "*",
) -> None:
    warnings.simplefilter("ignore", UserWarning)  # Unseen data sets them off.
    for name, compute in chain(one_source.cells(data), curve.cells(data), encoders.cells(data)):
        study, _, rest = name.partition("/")
        if fnmatch(name, only) and rest not in cells.load(RESULTS, study):
            cells.save(RESULTS, name, compute())
            print(f"Saved {name}", flush=True)


@app.command()
def tables() -> None:
    """Rewrite the tables of the docs and the README, and the plot."""
    (PROJECT / "docs/results/curve.png").write_bytes(curve.plot().encode("png"))
    for page in ("README.md", "docs/results/truth.md"):
        fill(PROJECT / page, Tables())


app()
