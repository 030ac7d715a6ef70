"""Options that several commands share, declared once."""

import functools
import inspect
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from typer import Option

from i2_hf import processes
from i2_hf.data.columns import ROLES
from i2_hf.data.graders import Grader
from i2_hf.data.loading import FOR_TRAINING, Data, load_data
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.ready_made import ready_made_probes


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def _column(holding: str) -> Any:
    return _option("Columns, where their names do not tell", holding, metavar="NAME")


Probe = Annotated[str, Option(help="A probe's folder or Hub id, or a ready-made probe's name.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
MaxNewTokens = Annotated[int | None, Option(min=1, help="The length limit of an answer.")]
MaxRisk = Annotated[
    float | None, Option(help="Abstain so that at most this share of shown answers is wrong.")
]
RiskProbability = Annotated[float, Option(help="The probability with which --max-risk holds.")]
Calibration = Literal["platt", "isotonic"]


@dataclass
class DataOptions:
    data: Annotated[
        list[str],
        _option("Data", "A file, a folder of splits, a Hub id, or calibrated-math. Repeat it to mix."),
    ]
    limit: Annotated[int | None, _option("Data", "Read this many rows of each source.", min=1)] = None
    task: Annotated[str | None, _option("Data", "short-answer, multiple-choice, yes-no or extractive.")] = (
        None
    )
    split: Annotated[str | None, _option("Data", "The split of a folder or Hub dataset.")] = None
    dataset_config: Annotated[
        str | None, _option("Data", "A Hub dataset's config. Or write ID:CONFIG.", "--dataset-config")
    ] = None
    question_column: Annotated[str | None, _column("The question.")] = None
    answer_column: Annotated[str | None, _column("The right answer or answers.")] = None
    context_column: Annotated[str | None, _column("A passage.")] = None
    choices_column: Annotated[str | None, _column("The options to choose from.")] = None
    messages_column: Annotated[str | None, _column("A whole conversation.")] = None
    response_column: Annotated[str | None, _column("An answer that the model gave.")] = None
    mark_column: Annotated[str | None, _column("Whether that answer was right.")] = None
    conversation_column: Annotated[str | None, _column("A conversation's id.")] = None

    def load(self, splits: Sequence[str]) -> Data:
        named = {role: name for role in ROLES if (name := getattr(self, f"{role}_column"))}
        return load_data(
            self.data,
            splits,
            limit=self.limit,
            task=self.task,
            columns=named,
            split=self.split,
            dataset_config=self.dataset_config,
        )


@dataclass
class PromptOptions:
    system: Annotated[str | None, _option("Prompt", "The system message.")] = None
    template: Annotated[
        str | None, _option("Prompt", "The user's turn, with {question}, {context} and {choices}.")
    ] = None
    examples: Annotated[str | None, _option("Prompt", "A file of few-shot examples.")] = None
    chat_template_kwargs: Annotated[
        str | None, _option("Prompt", 'JSON, such as {"enable_thinking": false}.')
    ] = None
    choose_by: Annotated[
        Literal["letter", "likelihood"] | None,
        _option("Prompt", "Multiple choice. Models under 3B parameters default to likelihood."),
    ] = None

    def settings(self) -> dict[str, Any]:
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
                raise ValueError(f"--chat-template-kwargs takes a JSON object: {error}") from error
        return settings


@dataclass
class AnsweringOptions:
    grader: Annotated[
        str | None,
        _option(
            "Answering",
            "auto, exact, contains, f1, numeric, choice, yes-no, entailment:MODEL or module:function.",
        ),
    ] = None
    max_new_tokens: Annotated[int | None, _option("Answering", "The length limit of an answer.", min=1)] = (
        None
    )
    cache_dir: Annotated[Path | None, _option("Answering", "Where answers and states are kept.")] = None

    def settings(self) -> dict[str, Any]:
        """The grader is built here, so that a wrong name fails before the model loads."""
        if self.grader and ":" in self.grader:
            sys.path.append(str(Path.cwd()))  # A grader in the user's own folder.
        return vars(self) | {"grader": Grader(self.grader) if self.grader else None}


@dataclass
class ModelOptions:
    dtype: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        _option("Language model", "By default, the one this hardware is fastest at."),
    ] = "auto"
    device_map: Annotated[
        str | None, _option("Language model", "auto, cpu, cuda:0, ... By default, any GPU.")
    ] = None
    load_in_4bit: Annotated[
        bool, _option("Language model", "Quantise with bitsandbytes.", "--load-in-4bit")
    ] = False

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"dtype": self.dtype}
        if self.device_map or torch.accelerator.is_available():
            settings["device_map"] = self.device_map or (
                "auto" if processes.count() == 1 else processes.device()
            )
        if self.load_in_4bit:
            if find_spec("bitsandbytes") is None:
                raise ImportError("--load-in-4bit needs bitsandbytes: pip install bitsandbytes")
            from transformers import BitsAndBytesConfig

            settings["quantization_config"] = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        return settings

    def load_probe(self, probe: str) -> InternalInspectorForCausalLM:
        return InternalInspectorForCausalLM.from_pretrained(locate_probe(probe), **self.settings())


def locate_probe(name: str) -> str:
    return name if Path(name).exists() else str(ready_made_probes().get(name, name))


def check_output(path: Path, overwrite: bool, *, folder: bool) -> None:
    """Fail before the work starts, not after it. Only the first process writes."""
    if not processes.is_main():
        return
    if path.exists() and path.is_dir() != folder:
        raise FileExistsError(f"{path} exists, and is not a {'folder' if folder else 'file'}.")
    if not overwrite and (path.is_file() or (path.is_dir() and any(path.glob("[!.]*")))):
        raise FileExistsError(f"{path} exists already. Choose another name, or pass --overwrite.")
    nearest = next(parent for parent in (path, *path.resolve().parents) if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest.parent if nearest == path and not folder else nearest).close()
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error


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
        for name, own in declared.items()
        for parameter in (fields[name].values() if name in groups else [own])
    ]
    wrapper.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return wrapper
