"""The `i2-hf` command. Results go to standard output; progress and warnings to standard error."""

import io
import os
import sys
import warnings
from contextlib import nullcontext, redirect_stdout
from typing import Any

import typer
from transformers.utils.logging import disable_progress_bar

from i2_hf import processes
from i2_hf.cli import ask, compare, demo, measure, preview, push, train
from i2_hf.cli.printing import note

app = typer.Typer(
    help="Tell how likely each answer of a language model is to be right.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    preview.preview,
    train.fit,
    ask.ask,
    measure.score,
    measure.evaluate,
    train.calibrate,
    compare.compare,
    push.push,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's own encoding may not hold an answer.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Under a launcher the first process speaks for all, but any may have an error to tell.
    speaks = processes.is_main()
    if not speaks:
        disable_progress_bar()
    with warnings.catch_warnings(), nullcontext() if speaks else redirect_stdout(io.StringIO()):
        warnings.filterwarnings("default" if speaks else "ignore", category=UserWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="i2-hf")
        except Exception as error:
            if os.environ.get("I2_HF_DEBUG"):
                raise
            # Other kinds come from a library or a bug, and their text alone can be cryptic.
            expected = isinstance(error, ValueError | OSError | ImportError)
            hint = f"{type(error).__name__}: {error} (set I2_HF_DEBUG=1 for the traceback)"
            note(str(error) if expected else hint, "Error", "red")
            sys.exit(1)
        finally:
            processes.leave()


def _show_warning(message: Warning | str, *_args: Any, **_kwargs: Any) -> None:
    note(str(message), "Warning", "yellow")
