"""`ask`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from i2_hf.cli.options import AsJson, MaxNewTokens, ModelOptions, Probe, grouped
from i2_hf.cli.printing import note, plain, print_answer, say
from i2_hf.data.writing import as_json as json_line


@grouped
def ask(
    *,
    questions: Annotated[
        list[str] | None, Argument(help="Without any, questions are read a line at a time.")
    ] = None,
    probe: Probe,
    context: Annotated[str | None, Option(help="A passage to answer from.")] = None,
    choice: Annotated[list[str] | None, Option(help="An option to choose from. Repeat it.")] = None,
    as_json: AsJson = False,
    max_new_tokens: MaxNewTokens = None,
    loading: ModelOptions,
) -> None:
    """Answer questions, each with its confidence."""
    model = loading.load_probe(probe)
    typing = not questions and sys.stdin.isatty()
    for batch in [questions] if questions else ([line] for line in _lines(typing)):
        asked = [{"question": text, "context": context, "choices": choice} for text in batch]
        try:
            answers = model.answer(asked, max_new_tokens)
        except ValueError as error:
            if not typing:
                raise
            note(str(error), "Error", "red")
            continue
        for question, answer in zip(batch, answers, strict=True):
            if as_json:
                print(json_line({"question": question, **asdict(answer)}), flush=True)
                continue
            if not typing:
                say(plain(question, "bold"))
            print_answer(answer)


def _lines(typing: bool) -> Iterator[str]:
    if typing:
        with suppress(ImportError):
            import readline  # noqa: F401  # Importing it gives `input` history and line editing.
        note("Type a question. Ctrl-D or `quit` ends.")
    with suppress(EOFError, KeyboardInterrupt):
        while (line := input("? " if typing else "").strip()) not in ("quit", "exit"):
            if line:
                yield line
