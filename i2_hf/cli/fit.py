"""`fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Option

import i2_hf
from i2_hf.cli.options import (
    AnsweringOptions,
    Calibration,
    DataOptions,
    Kwargs,
    MaxRisk,
    ModelOptions,
    Out,
    Overwrite,
    PromptOptions,
    RiskProbability,
    Samples,
    Temperature,
    grouped,
    locate_probe,
)
from i2_hf.cli.outputs import check_probe_folder
from i2_hf.cli.printing import note, print_results
from i2_hf.data.loading import FOR_TRAINING
from i2_hf.errors import SettingError
from i2_hf.runtime import processes

if TYPE_CHECKING:
    from i2_hf.collection.dataset import StateDataset
    from i2_hf.modeling import InternalInspectorForCausalLM


@dataclass
class TrainingData(DataOptions):
    data: Annotated[
        list[str],
        Option(
            help="A file, a folder of splits, a Hub id, or calibrated-math. Repeat it to mix. "
            "Without it, public datasets from the Hub are used.",
            rich_help_panel="Data",
            show_default=False,
        ),
    ] = ()  # type: ignore[assignment]


@grouped
def fit(
    *,
    model: Annotated[str, Option(help="The language model's Hub id or folder.")],
    out: Out,
    data: TrainingData,
    preset: Annotated[str, Option(help="default, paper-cnn or paper-transformer.")] = "default",
    max_risk: MaxRisk = None,
    risk_probability: RiskProbability = 0.95,
    method: Annotated[Calibration, Option(help="How to calibrate.")] = "platt",
    seed: Annotated[int, Option(help="Decides the splits, the samples and the training order.")] = 0,
    overwrite: Overwrite = False,
    prompt: PromptOptions,
    answering: AnsweringOptions,
    loading: ModelOptions,
    temperature: Temperature = None,
    samples: Samples = None,
    like: Annotated[
        str | None, Option(help="Take this probe's settings and prompt.", metavar="PROBE")
    ] = None,
    pairs: Annotated[
        bool, Option(help="Also train on right and wrong answers that are made from the references.")
    ] = True,
) -> None:
    """Answer, label, train, calibrate and save a probe. Run it again to resume."""
    from i2_hf.collection import recipe
    from i2_hf.collection.collector import Decoding
    from i2_hf.collection.splitting import SHARES, SHARES_TO_CERTIFY, collect_states, plan_splits
    from i2_hf.evaluation.scoring import graded_rows
    from i2_hf.probe.abstention import check_guarantee
    from i2_hf.sharing.saving import save_probe
    from i2_hf.storage.layout import GRADED_ANSWERS
    from i2_hf.training.fitting import train_quietly

    check_guarantee(max_risk, risk_probability)
    decoding = Decoding.of(temperature, samples, seed)
    shares = SHARES if max_risk is None else SHARES_TO_CERTIFY
    if data.data:
        rows = answering.usable(data.load(FOR_TRAINING))
        plan_splits(rows.examples, shares, seed)
    else:
        own = {"grader": answering.grader, "temperature": temperature, "samples": samples}
        _check_unset(vars(data) | own | {"no_pairs": not pairs, "limit": None})
    check_probe_folder(out, overwrite, [*data.data, prompt.examples], [model, like], answering.cache_dir)

    # Only what the user has changed counts against the settings of --like.
    settings: Kwargs = {"preset": preset} if preset != "default" else {}
    arguments: Kwargs = {"seed": seed, "max_risk": max_risk, "risk_probability": risk_probability}
    if not (data.data or settings or like):
        settings, arguments = {**recipe.SETTINGS}, arguments | recipe.ARGUMENTS
    settings |= {"calibration_method": method} if method != "platt" else {}
    inspector = _new_probe(model, loading.settings(), like, prompt.settings(), settings)
    if data.data:
        _state_disk(inspector, len(rows.examples) * (1 + decoding.samples), answering)
        collecting: Kwargs = {**answering.settings(), "grader": answering.labeler or "auto", "pairs": pairs}
        states = collect_states(
            inspector, rows, shares=shares, seed=seed, temperature=temperature, samples=samples, **collecting
        )
    else:
        states = _collect_public(inspector, data.limit, shares, seed, answering)
    train_quietly(inspector, states, **arguments)
    if not processes.is_main():
        return

    save_probe(inspector, out, graded_rows(states), overwrite)
    print_results(inspector.config.results, inspector.config.abstention)
    inspector.drift.warn(inspector.drift.check_probe())
    note(f"Saved the probe in {out}. Its labels are in {out / GRADED_ANSWERS}.")


def _check_unset(options: Kwargs) -> None:
    if given := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        raise SettingError(
            f"Without --data, fit follows a fixed recipe, which takes no {' or '.join(given)}. Pass --data."
        )


def _state_disk(inspector: "InternalInspectorForCausalLM", rows: int, answering: AnsweringOptions) -> None:
    from i2_hf.collection.cache import default_folder, row_bytes

    if processes.is_main():
        size, cache = decimal(rows * row_bytes(inspector.reader)), answering.cache_dir or default_folder()
        note(f"The states of {rows:,} rows need {size} of disk, in {cache}.")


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
    _state_disk(inspector, rows, answering)
    questions = recipe.load_questions(limit=limit)
    return recipe.collect_recipe(
        inspector, questions, shares, seed, answering.cache_dir, answering.max_new_tokens
    )


def _new_probe(
    model: str, loading: Kwargs, like: str | None, prompt: Kwargs, settings: Kwargs
) -> "InternalInspectorForCausalLM":
    from i2_hf.probe.configuration import settings_of, with_preset
    from i2_hf.storage.folder import SavedProbe

    new = i2_hf.InternalInspectorForCausalLM.from_base_model
    if like is None:
        return new(model, model_kwargs=loading, prompt=prompt, **settings)
    other = SavedProbe(locate_probe(like)).config()
    plain = new(model, model_kwargs=loading)
    # The same shares of the depth, should this model have another number of layers.
    assert other.language_model
    depth, other_depth = (
        one["num_hidden_layers"] for one in (plain.config.language_model, other.language_model)
    )
    own: Kwargs = {
        "layers": [layer * depth // other_depth for layer in other.layers],
        "prompt": {**(other.prompt or {}), **prompt},
    }
    inspector = new(
        plain.language_model, plain.tokenizer, **settings_of(other) | own | with_preset(**settings)
    )
    inspector.config.prompts = {task: saved | prompt for task, saved in (other.prompts or {}).items()}
    return inspector
