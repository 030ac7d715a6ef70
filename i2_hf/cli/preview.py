"""`preview`."""

from collections import Counter
from typing import Any

from rich.text import Text

from i2_hf.cli.options import AsJson, DataOptions, PromptOptions, grouped
from i2_hf.cli.printing import plain, say
from i2_hf.data.example import MULTIPLE_CHOICE, Example
from i2_hf.data.loading import FOR_TRAINING
from i2_hf.data.prompts import default_prompt
from i2_hf.data.writing import as_json as json_line

_SHOWN_ROWS, _SHOWN_CHARACTERS = 3, 500


@grouped
def preview(*, data: DataOptions, as_json: AsJson = False, prompt: PromptOptions) -> None:
    """Show the rows as they are understood, and their prompt. No model is loaded."""
    loaded, settings = data.load(FOR_TRAINING), prompt.settings()
    examples = loaded.examples
    tasks = Counter(example.task for example in examples)
    prompts = {task: default_prompt(task, None, **settings) for task in tasks}
    if as_json:
        for example in examples:
            print(json_line(_understood(example) | {"prompt": prompts[example.task].messages(example)}))
        return

    for columns in loaded.columns:
        roles = ", ".join(f"{role} from {name!r}" for role, name in columns.roles.items())
        say(f"{columns.source}: {roles}")
    counts = ", ".join(f"{count:,} {task}" for task, count in tasks.items())
    say(f"{len(examples):,} rows: {counts}. {sum(e.gradable for e in examples):,} can be graded.")
    if MULTIPLE_CHOICE in tasks and not prompt.choose_by:
        say("A model under 3B parameters gets no list of letters: its likeliest option is taken.")
    for example in examples[:_SHOWN_ROWS]:
        say(plain(f"\n{example.origin}", "bold"))
        for message in prompts[example.task].messages(example):
            _field(message["role"], message["content"])
        for name, value in _understood(example).items():
            if name in ("response", "mark", "references") and value not in (None, ()):
                _field(name, value if isinstance(value, str) else json_line(value))


def _understood(example: Example) -> dict[str, Any]:
    names = ("question", "references", "task", "context", "choices", "response", "mark")
    return {name: getattr(example, name) for name in names}


def _field(name: str, text: str) -> None:
    if len(text) > _SHOWN_CHARACTERS:
        text = f"{text[: _SHOWN_CHARACTERS // 2]} […] {text[-_SHOWN_CHARACTERS // 2 :]}"
    say(Text.assemble(plain(f"  {name:<11}", "dim"), plain(text.replace("\n", "\n" + " " * 13))))
