"""The `i2-hf` command. Results go to standard output; progress and warnings to standard error."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

import i2_hf
from i2_hf.cli import ask, calibrate, compare, demo, fit, measure, preview, push, serve
from i2_hf.cli.engine import PassingCommand
from i2_hf.cli.printing import note
from i2_hf.runtime import processes

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Tell how likely each answer of a language model is to be right."""
    if version:
        print(f"i2-hf {i2_hf.__version__}")
        raise typer.Exit


def _on_all_processes(command: Callable[..., None]) -> Callable[..., None]:
    """Under a launcher the first process speaks for all, but any may have an error to tell."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        try:
            if processes.is_main():
                return command(**values)
            from transformers.utils.logging import disable_progress_bar

            disable_progress_bar()
            warnings.simplefilter("ignore", UserWarning)
            with redirect_stdout(io.StringIO()):
                return command(**values)
        finally:
            processes.leave()

    return run


# A command imports PyTorch and transformers when it runs, so that `--help` does not wait for them.
for command in (
    _on_all_processes(demo.demo),
    preview.preview,
    _on_all_processes(fit.fit),
    ask.ask,
    _on_all_processes(measure.score),
    _on_all_processes(measure.evaluate),
    _on_all_processes(calibrate.calibrate),
    _on_all_processes(compare.compare),
    serve.serve,
    push.push,
):
    app.command(cls=PassingCommand)(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's own encoding may not hold an answer.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.filterwarnings("default", category=UserWarning)
        warnings.showwarning = lambda message, *_, **__: note(str(message), "Warning", "yellow")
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
