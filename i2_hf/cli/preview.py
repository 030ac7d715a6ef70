"""`preview`."""

from collections import Counter

from rich.text import Text

from i2_hf.cli.options import AsJson, DataOptions, PromptOptions, grouped
from i2_hf.cli.printing import note, plain, say
from i2_hf.data.example import MULTIPLE_CHOICE, Example, Row
from i2_hf.data.loading import FOR_TRAINING
from i2_hf.data.writing import as_json as json_line
from i2_hf.prompting.prompts import default_prompt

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
        for columns in loaded.columns:
            if columns.unused:
                note(f"{columns.source}: columns not used: {', '.join(map(repr, columns.unused))}")
        return

    for columns in loaded.columns:
        roles = [f"{role} from {name!r}" for role, name in columns.roles.items()]
        for role, names in (("question", columns.question_parts.values()), ("choices", columns.options)):
            roles += [f"{role} from {', '.join(map(repr, names))}"] if names else []
        layout = f" ({columns.layout.name})" if columns.layout.name else ""
        say(f"{columns.source}{layout}: {', '.join(roles)}")
        if columns.unused:
            say(f"Columns not used: {', '.join(map(repr, columns.unused))}")
    counts = ", ".join(f"{count:,} {task}" for task, count in tasks.items())
    rows = "row" if len(examples) == 1 else "rows"
    say(f"{len(examples):,} {rows}: {counts}. {sum(e.gradable for e in examples):,} can be graded.")
    if MULTIPLE_CHOICE in tasks and not prompt.choose_by:
        say("A model under 3B parameters gets no list of letters: its likeliest option is taken.")
    for example in examples[:_SHOWN_ROWS]:
        say(plain(f"\n{example.origin}", "bold"))
        for message in prompts[example.task].messages(example):
            _field(message["role"], message["content"])
        for name, value in _understood(example).items():
            if name in ("response", "mark", "references", "writer") and value not in (None, ()):
                _field(name, value if isinstance(value, str) else json_line(value))
        for start, end in example.bad_spans or ():
            _field("bad span", (example.response or "")[start:end])


def _understood(example: Example) -> Row:
    names = ("question", "references", "task", "context", "choices", "response", "mark")
    optional = [name for name in ("bad_spans", "writer") if getattr(example, name) is not None]
    return {name: getattr(example, name) for name in (*names, *optional)} | {"response": example.reply}


def _field(name: str, text: str) -> None:
    if len(text) > _SHOWN_CHARACTERS:
        text = f"{text[: _SHOWN_CHARACTERS // 2]} […] {text[-_SHOWN_CHARACTERS // 2 :]}"
    say(Text.assemble(plain(f"  {name:<11}", "dim"), plain(text.replace("\n", "\n" + " " * 13))))
