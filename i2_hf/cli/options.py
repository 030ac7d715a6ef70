"""Options that several commands share, declared once."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import i2_hf
from i2_hf.data.columns import ROLES
from i2_hf.data.loading import FOR_TRAINING, Data, load_data
from i2_hf.errors import MissingExtraError, SettingError
from i2_hf.labeling.base import Labeler
from i2_hf.labeling.sources import find_labeler, usable_rows
from i2_hf.ready_made import locate_probe as locate_probe
from i2_hf.runtime import processes

Kwargs = dict[str, Any]
DATA_HELP = "A file, a folder of splits, a Hub id, or calibrated-math. Repeat it to mix."


def in_panel(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def _column(holding: str) -> Any:
    return in_panel("Columns, where their names do not tell", holding, metavar="NAME")


Probe = Annotated[str, Option(help="A probe's folder or Hub id, or a ready-made probe's name.")]
OtherModel = Annotated[
    str | None, Option("--model", help="Put the probe on these weights, such as a fine-tune of its model.")
]
Samples = Annotated[int | None, Option(min=0, help="How many to sample for each question; 4 by default.")]
BestOf = Annotated[
    int, Option(min=0, help="Give the most confident of the greedy answer and N samples.", metavar="N")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
MaxNewTokens = Annotated[int | None, in_panel("Answering", "The length limit of an answer.", min=1)]
Evidence = Annotated[
    Literal["system", "user", "tool"] | None,
    in_panel("Data", "Which messages hold the passages, where the default would not find them."),
]


@dataclass
class DataOptions:
    data: Annotated[list[str], in_panel("Data", DATA_HELP)]
    limit: Annotated[int | None, in_panel("Data", "Read this many rows of each source.", min=1)] = None
    task: Annotated[
        str | None,
        in_panel("Data", "short-answer, long-answer, multiple-choice, yes-no, extractive or structured."),
    ] = None
    split: Annotated[str | None, in_panel("Data", "The split of a folder or Hub dataset.")] = None
    dataset_config: Annotated[
        str | None, in_panel("Data", "A Hub dataset's config. Or write ID:CONFIG.", "--dataset-config")
    ] = None
    evidence: Evidence = None
    question_column: Annotated[str | None, _column("The question.")] = None
    answer_column: Annotated[str | None, _column("The right answer or answers.")] = None
    context_column: Annotated[str | None, _column("A passage.")] = None
    choices_column: Annotated[str | None, _column("The options to choose from.")] = None
    messages_column: Annotated[str | None, _column("A whole conversation.")] = None
    response_column: Annotated[str | None, _column("An answer that the model gave.")] = None
    mark_column: Annotated[str | None, _column("Whether that answer was right.")] = None
    conversation_column: Annotated[str | None, _column("A conversation's id.")] = None

    def load(self, splits: Sequence[str]) -> Data:
        return load_data(self.data, splits, **self.reading())

    def reading(self) -> Kwargs:
        named = {role: name for role in ROLES if (name := getattr(self, f"{role}_column", None))}
        options = {
            name: getattr(self, name) for name in ("limit", "task", "split", "dataset_config", "evidence")
        }
        return options | {"columns": named}


@dataclass
class PromptOptions:
    system: Annotated[str | None, in_panel("Prompt", "The system message.")] = None
    template: Annotated[
        str | None, in_panel("Prompt", "The user's turn, with {question}, {context} and {choices}.")
    ] = None
    examples: Annotated[str | None, in_panel("Prompt", "A file of few-shot examples.")] = None
    chat_template_kwargs: Annotated[
        str | None, in_panel("Prompt", 'JSON, such as {"enable_thinking": false}.')
    ] = None
    choose_by: Annotated[
        Literal["letter", "likelihood"] | None,
        in_panel("Prompt", "Multiple choice. Models under 3B parameters default to likelihood."),
    ] = None

    def settings(self) -> Kwargs:
        settings = {name: value for name, value in vars(self).items() if value is not None}
        if self.template:
            settings["template"] = self.template.replace("\\n", "\n")
        if self.examples:
            settings["examples"] = [
                {"question": e.question, "answer": e.references[0]}
                for e in load_data(self.examples, FOR_TRAINING).gradable().examples
                if e.references
            ]
        if self.chat_template_kwargs:
            try:
                settings["chat_template_kwargs"] = dict(json.loads(self.chat_template_kwargs))
            except (ValueError, TypeError) as error:
                raise SettingError(f"--chat-template-kwargs takes a JSON object: {error}") from error
        return settings


@dataclass
class AnsweringOptions:
    grader: Annotated[
        str | None,
        in_panel(
            "Answering",
            "auto, exact, contains, key-words, f1, numeric, choice, yes-no or module:function. "
            "These need no references: agreement, judge:URL, entailment:MODEL.",
        ),
    ] = None
    max_new_tokens: MaxNewTokens = None
    cache_dir: Annotated[Path | None, in_panel("Answering", "Where answers and states are kept.")] = None

    @functools.cached_property
    def labeler(self) -> Labeler | None:
        if self.grader and ":" in self.grader:
            sys.path.append(str(Path.cwd()))  # A grader in the user's own folder.
        return find_labeler(self.grader) if self.grader else None

    def usable(self, data: Data) -> Data:
        """The rows that can get a label. A wrong grader fails here too, before the model loads."""
        return usable_rows(self.labeler or find_labeler("auto"), data)

    def settings(self) -> Kwargs:
        return {"grader": self.labeler, "max_new_tokens": self.max_new_tokens, "cache_dir": self.cache_dir}


@dataclass
class CalibrationOptions:
    method: Annotated[Literal["platt", "isotonic"], Option(help="Isotonic suits 1,000+ rows.")] = "platt"
    max_risk: Annotated[float | None, Option(help="The share of shown answers that may be wrong.")] = None
    risk_probability: Annotated[float, Option(help="The probability with which --max-risk holds.")] = 0.95
    temperature: Annotated[float | None, Option(min=0, help="Also sample, at this temperature.")] = None
    samples: Samples = None

    def __post_init__(self) -> None:
        from i2_hf.probe.abstention import check_guarantee

        check_guarantee(self.max_risk, self.risk_probability)


@dataclass
class ModelOptions:
    dtype: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        in_panel("Language model", "By default, the one this hardware is fastest at."),
    ] = "auto"
    device_map: Annotated[
        str | None, in_panel("Language model", "auto, cpu, cuda:0, ... By default, any GPU.")
    ] = None
    load_in_4bit: Annotated[
        bool, in_panel("Language model", "Quantise with bitsandbytes.", "--load-in-4bit")
    ] = False
    trust_remote_code: Annotated[
        bool, in_panel("Language model", "Run the code in the model's repository.", "--trust-remote-code")
    ] = False

    def settings(self) -> Kwargs:
        import torch

        settings: Kwargs = {"dtype": self.dtype}
        if self.device_map or torch.accelerator.is_available():
            settings["device_map"] = self.device_map or (
                "auto" if processes.count() == 1 else processes.device()
            )
        if self.trust_remote_code:
            settings["trust_remote_code"] = True
        if self.load_in_4bit:
            if find_spec("bitsandbytes") is None:
                raise MissingExtraError("--load-in-4bit needs bitsandbytes: pip install bitsandbytes")
            from transformers import BitsAndBytesConfig

            settings["quantization_config"] = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        return settings

    def load_probe(self, probe: str, model: Any = None) -> "i2_hf.InternalInspectorForCausalLM":
        return i2_hf.InternalInspectorForCausalLM.from_pretrained(
            locate_probe(probe), model, **self.settings()
        )


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is one of the dataclasses above."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        built = {n: group(**{f: values.pop(f) for f in fields[n]}) for n, group in groups.items()}
        command(**values, **built)

    flat = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, given in declared.items()
        for parameter in (fields[name].values() if name in groups else [given])
    ]
    wrapper.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return wrapper
