"""`python -m benchmarks.paper run DATA` computes the cells that are missing; `tables` shows them."""

import warnings
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.paper import ablations, cells, halueval, in_domain, jiang, lin, transfer
from benchmarks.paper.bench import SIZES, Bench

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
SizeName = Literal["small", "full"]


@app.command()
def run(
    data: Annotated[Path, typer.Argument(help="A folder of splits for each dataset.")],
    only: Annotated[list[str] | None, typer.Option(help="Cells to compute, such as 'tasks/mmlu/*'.")] = None,
    size: SizeName = "small",
    results: Path = cells.RESULTS,
) -> None:
    warnings.simplefilter("ignore", UserWarning)  # Transfer and ablations set them off on purpose.
    bench = Bench(data, results / size, SIZES[size])
    for study in (in_domain, transfer, ablations, halueval, jiang, lin):
        for name, compute in study.cells(bench):
            answers, _, method = name.rpartition("/")
            wanted = any(fnmatch(name, pattern) for pattern in only or ["*"])
            if wanted and method not in cells.read(bench.results, answers):
                cells.save(bench.results, name, compute())
                print(f"Saved {name}", flush=True)


@app.command()
def tables(size: SizeName = "small", results: Path = cells.RESULTS) -> None:
    """Rewrite the tables and plots of the docs and the README."""
    from benchmarks.paper.pages import rewrite

    rewrite(results / size)


app()
