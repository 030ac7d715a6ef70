"""`fit` and `calibrate`."""

from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from typer import Option

import i2_hf
from i2_hf import processes
from i2_hf.calibration.abstention import check_guarantee
from i2_hf.cli.options import (
    AnsweringOptions,
    Calibration,
    DataOptions,
    MaxRisk,
    ModelOptions,
    Overwrite,
    Probe,
    PromptOptions,
    RiskProbability,
    check_output,
    grouped,
    locate_probe,
)
from i2_hf.cli.printing import note, print_results
from i2_hf.data.loading import FOR_CALIBRATION, FOR_TRAINING
from i2_hf.data.writing import write_rows
from i2_hf.storage import SavedProbe
from i2_hf.training.cache import default_folder, row_bytes
from i2_hf.training.collection import SHARES, SHARES_TO_CERTIFY, collect_states, plan_splits
from i2_hf.training.fitting import train_quietly
from i2_hf.training.recalibration import unseen_rows
from i2_hf.training.records import graded_rows

GRADED_ANSWERS = "graded_answers.jsonl"
Out = Annotated[Path, Option(help="The folder to save the probe in.")]


@grouped
def fit(
    *,
    model: Annotated[str, Option(help="The language model's Hub id or folder.")],
    out: Out,
    data: DataOptions,
    preset: Annotated[str, Option(help="default, paper-cnn or paper-transformer.")] = "default",
    max_risk: MaxRisk = None,
    risk_probability: RiskProbability = 0.95,
    method: Annotated[Calibration, Option(help="How to calibrate.")] = "platt",
    seed: Annotated[int, Option(help="Decides the splits and the training order.")] = 0,
    overwrite: Overwrite = False,
    prompt: PromptOptions,
    answering: AnsweringOptions,
    loading: ModelOptions,
) -> None:
    """Answer, grade, train, calibrate and save a probe. Run it again to resume."""
    check_guarantee(max_risk, risk_probability)
    rows = data.load(FOR_TRAINING).gradable()
    shares = SHARES if max_risk is None else SHARES_TO_CERTIFY
    plan_splits(rows.examples, shares, seed)
    check_output(out, overwrite, folder=True)
    settings = answering.settings()
    settings["grader"] = settings["grader"] or "auto"

    inspector = i2_hf.InternalInspectorForCausalLM.from_base_model(
        model,
        model_kwargs=loading.settings(),
        preset=preset,
        calibration_method=method,
        prompt=prompt.settings(),
    )
    if processes.is_main():
        size, cache = (
            len(rows.examples) * row_bytes(inspector._reader),
            answering.cache_dir or default_folder(),
        )
        note(f"The states of {len(rows.examples):,} rows need {decimal(size)} of disk, in {cache}.")
    states = collect_states(inspector, rows, shares=shares, seed=seed, **settings)
    train_quietly(inspector, states, seed=seed, max_risk=max_risk, risk_probability=risk_probability)
    if not processes.is_main():
        return

    check_output(out, overwrite, folder=True)  # Another run may have finished first.
    inspector.save_pretrained(out)
    write_rows(out / GRADED_ANSWERS, graded_rows(states))
    print_results(inspector.config.results or {}, inspector.config.abstention)
    note(f"Saved the probe in {out}. Its labels are in {out / GRADED_ANSWERS}.")


@grouped
def calibrate(
    *,
    probe: Probe,
    out: Out,
    data: DataOptions,
    max_risk: MaxRisk = None,
    risk_probability: RiskProbability = 0.95,
    method: Annotated[Calibration, Option(help="Isotonic suits 1,000 rows or more.")] = "platt",
    overwrite: Overwrite = False,
    answering: AnsweringOptions,
    loading: ModelOptions,
) -> None:
    """Refit a probe's calibration, and its abstention threshold, on new data."""
    check_guarantee(max_risk, risk_probability)
    saved = SavedProbe(locate_probe(probe))
    rows = unseen_rows(data.load(FOR_CALIBRATION).gradable(), set(saved.seen_rows().trained))
    check_output(out, overwrite, folder=True)
    settings = answering.settings()

    adapted = i2_hf.calibrate(
        loading.load_probe(probe),
        rows,
        method=method,
        max_risk=max_risk,
        risk_probability=risk_probability,
        **settings,
    )
    if processes.is_main():
        adapted.save_pretrained(out)
        print_results(adapted.config.results or {}, adapted.config.abstention)
        note(f"Saved the probe in {out}.")
