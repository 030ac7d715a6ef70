"""`ask`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from i2_hf.cli.options import AsJson, BestOf, MaxNewTokens, ModelOptions, OtherModel, Probe, grouped
from i2_hf.cli.printing import note, plain, print_answer, say
from i2_hf.data.writing import as_json as json_line
from i2_hf.errors import SettingError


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
    model: OtherModel = None,
    samples: BestOf = 0,
    response: Annotated[
        str | None, Option(help="Check this answer, which any model may have written, and write none.")
    ] = None,
) -> None:
    """Answer questions, each with its confidence. A probe for sentences shades the doubtful ones."""
    from i2_hf.inference.outputs import answer_fields

    if response is not None and (len(questions or ()) != 1 or samples):
        raise SettingError("--response takes the one question that it answers, and no --samples.")
    inspector = loading.load_probe(probe, model)
    typing = not questions and sys.stdin.isatty()
    for batch in [questions] if questions else ([line] for line in _lines(typing)):
        asked = [{"question": text, "context": context, "choices": choice} for text in batch]
        try:
            if response is None:
                answers = inspector.answer(asked, max_new_tokens, samples)
            else:
                answers = inspector.inspect(asked, [response])
        except ValueError as error:
            if not typing:
                raise
            note(str(error), "Error", "red")
            continue
        for question, answer in zip(batch, answers, strict=True):
            if as_json:
                print(json_line({"question": question, **answer_fields(answer)}), flush=True)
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
