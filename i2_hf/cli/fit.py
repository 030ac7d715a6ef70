"""`fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Annotated, Any

from rich.filesize import decimal
from typer import Option

import i2_hf
from i2_hf.cli import options
from i2_hf.cli.engine import EngineOptions
from i2_hf.cli.options import AnsweringOptions, Kwargs
from i2_hf.cli.outputs import ProbeOutput
from i2_hf.cli.printing import note
from i2_hf.data.loading import FOR_TRAINING
from i2_hf.errors import SettingError
from i2_hf.probe.caveats import MODEL_LABELS
from i2_hf.report.formatting import states_added
from i2_hf.runtime import processes

if TYPE_CHECKING:
    from i2_hf.collection.dataset import StateDataset
    from i2_hf.modeling import InternalInspectorForCausalLM

_DATA = f"{options.DATA_HELP} Without it, public datasets from the Hub are used."


@dataclass
class TrainingData(options.DataOptions):
    data: Annotated[list[str], options.in_panel("Data", _DATA)] = ()  # type: ignore[assignment]


@options.grouped
def fit(
    *,
    model: Annotated[str | None, Option(help="The language model's Hub id or folder.")] = None,
    probe: Annotated[str | None, Option(help="A checker to train onward, such as grounding.")] = None,
    output: ProbeOutput,
    data: TrainingData,
    preset: Annotated[str, Option(help="default, checker, paper-cnn or paper-transformer.")] = "default",
    calibration: options.CalibrationOptions,
    seed: Annotated[int, Option(help="Decides the splits, the samples and the training order.")] = 0,
    prompt: options.PromptOptions,
    answering: AnsweringOptions,
    loading: EngineOptions,
    like: Annotated[str | None, Option(help="A probe whose settings and prompt to take.")] = None,
    pairs: Annotated[bool, Option(help="Add right and wrong answers made from the references.")] = True,
) -> None:
    """Answer, label, train, calibrate and save a probe. Run it again to resume."""
    from i2_hf.collection import recipe
    from i2_hf.collection.collector import Decoding
    from i2_hf.collection.splitting import SHARES, SHARES_TO_CERTIFY, collect_states, plan_splits
    from i2_hf.evaluation.scoring import graded_rows
    from i2_hf.storage.layout import GRADED_ANSWERS
    from i2_hf.training.fitting import train_quietly

    if not (model or probe):
        raise SettingError("Name the language model with --model, or a checker to train onward with --probe.")
    if (probe or preset == "checker") and not data.data:
        raise SettingError("A checker learns from your labelled claims. Pass them with --data.")
    if loading.in_vllm and (probe or preset == "checker" or not data.data):
        raise SettingError("With --engine vllm, fit needs --data, and trains no checker.")
    if probe and (like or preset != "default" or prompt.settings()):
        raise SettingError("--probe keeps its own settings, so it takes no --like, --preset or prompt.")
    sampling: Kwargs = {"temperature": calibration.temperature, "samples": calibration.samples}
    decoding = Decoding.of(seed=seed, **sampling)
    shares = SHARES if calibration.max_risk is None else SHARES_TO_CERTIFY
    if data.data:
        rows = answering.usable(data.load(FOR_TRAINING))
        plan_splits(rows.examples, shares, seed)
    else:
        fixed = vars(data) | sampling | {"grader": answering.grader, "no_pairs": not pairs, "limit": None}
        if given := " or ".join(f"--{name.replace('_', '-')}" for name, value in fixed.items() if value):
            raise SettingError(
                f"Without --data, fit follows a fixed recipe, which takes no {given}. Pass --data."
            )
    output.check([*data.data, prompt.examples], [model, like, probe], answering.cache_dir)

    # Only what the user has changed counts against the settings of --like.
    settings: Kwargs = {"preset": preset} if preset != "default" else {}
    arguments: Kwargs = {"max_risk": calibration.max_risk, "risk_probability": calibration.risk_probability}
    if not (data.data or settings or like):
        settings |= recipe.SETTINGS
        arguments |= recipe.ARGUMENTS
    if calibration.method != "platt":
        settings["calibration_method"] = calibration.method
    if probe:
        inspector = _saved_checker(probe, model, loading, calibration.method)
    else:
        inspector = _new_probe(*loading.base_model(str(model)), like, prompt.settings(), settings)
    if data.data:
        _note_disk(inspector, len(rows.examples) * (1 + decoding.samples), answering)
        collecting: Kwargs = answering.settings() | sampling | {"grader": answering.labeler or "auto"}
        states = collect_states(inspector, rows, shares=shares, seed=seed, pairs=pairs, **collecting)
    else:
        states = _collect_public(inspector, data.limit, shares, seed, answering)
    train_quietly(inspector, states, seed=seed, **arguments)
    if processes.is_main():
        output.save(inspector, graded_rows(states))
        note(f"Its labels are in {output.out / GRADED_ANSWERS}.")
        if stack := inspector.config.training.get("stack"):
            note(states_added(stack))
        if not inspector.config.training["real_labels"]:
            inspector.assessor.warn_of([MODEL_LABELS])


def _note_disk(inspector: "InternalInspectorForCausalLM", rows: int, answering: AnsweringOptions) -> None:
    from i2_hf.collection.cache import default_folder, row_bytes

    if processes.is_main() and not inspector.checker:
        size = decimal(rows * row_bytes(inspector.reader))
        note(
            f"The states of {rows:,} rows need {size} of disk, in {answering.cache_dir or default_folder()}."
        )


def _collect_public(
    inspector: "InternalInspectorForCausalLM",
    limit: int | None,
    shares: Mapping[str, float],
    seed: int,
    answering: AnsweringOptions,
) -> "dict[str, StateDataset]":
    from i2_hf.collection import recipe

    rows, seconds = recipe.estimate(inspector, limit)
    if processes.is_main():
        fetched = [f"{source.hub_id} ({source.licence})" for source in recipe.SOURCES if source.hub_id]
        note(f"There is no --data, so questions will be fetched from the Hub: {', '.join(fetched)}.")
        note(f"Answering them will take about {ceil(seconds / 60 / processes.count())} min here.")
    _note_disk(inspector, rows, answering)
    questions = recipe.load_questions(limit=limit)
    return recipe.collect_recipe(
        inspector, questions, shares, seed, answering.cache_dir, answering.max_new_tokens
    )


def _saved_checker(
    probe: str, model: str | None, loading: options.ModelOptions, method: str
) -> "InternalInspectorForCausalLM":
    inspector = loading.load_probe(probe, model)
    if not inspector.checker:
        raise SettingError(f"{probe} is no checker. Adapt it with `calibrate`, or fit a new one --like it.")
    inspector.config.calibration_method = method
    return inspector


def _new_probe(
    model: Any, loading: Kwargs | None, like: str | None, prompt: Kwargs, settings: Kwargs
) -> "InternalInspectorForCausalLM":
    from i2_hf.probe.configuration import settings_of, with_preset
    from i2_hf.storage.folder import SavedProbe

    new = i2_hf.InternalInspectorForCausalLM.from_base_model
    if like is None:
        return new(model, model_kwargs=loading, prompt=prompt, **settings)
    other = SavedProbe(options.locate_probe(like)).config()
    if other.checker:
        raise SettingError(f"{like} is a checker. Use --probe to train it onward, or --preset checker.")
    plain = new(model, model_kwargs=loading)
    # The same shares of the depth, should this model have another number of layers.
    assert other.language_model
    depth = plain.config.language_model["num_hidden_layers"]
    inherited: Kwargs = settings_of(other) | {
        "layers": [layer * depth // other.language_model["num_hidden_layers"] for layer in other.layers],
        "prompt": {**(other.prompt or {}), **prompt},
    }
    inspector = new(plain.language_model, plain.tokenizer, **inherited | with_preset(**settings))
    inspector.config.prompts = {task: saved | prompt for task, saved in (other.prompts or {}).items()}
    return inspector
