"""What follows the gradient steps: the probe's record, calibration, threshold and results."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from i2_hf.asking import main_prompt, prompted_tokenizer, trained_generation_config
from i2_hf.calibration.abstention import certify
from i2_hf.calibration.scaling import apply_scaling, cross_fit, fit_scaling
from i2_hf.capture.batching import concatenate
from i2_hf.capture.identity import describe
from i2_hf.metrics.summary import Outcomes, summarize
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.judging import EMPTY_SCORE, Judgement, judge, scaling_of
from i2_hf.storage import SeenRows
from i2_hf.training.dataset import StateDataset, identities

# These two fits hold their rows in memory, and gain little from more.
_FORECAST_ROWS, _FAMILIARITY_ROWS = 4_000, 1_500


def record_training(
    model: InternalInspectorForCausalLM, train: StateDataset, validation: Any, calibration: StateDataset
) -> None:
    """Write down what the probe was made for."""
    model.config.language_model = describe(model.language_model)
    model.config.training = {
        "data": train.provenance.data,
        "rows": len(train),
        "grader": train.provenance.grader.name,
        "marks": any(example.mark is not None for example in train.examples),
    }
    trained = {*model._seen.trained, *identities(train, validation)}
    model._seen = SeenRows(sorted(trained), sorted(identities(calibration)))
    record_prompts(model, train)


def record_prompts(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Make the way that `rows` were asked the probe's default way."""
    config = model.config
    config.prompts = (config.prompts or {}) | rows.provenance.prompts
    if config.training and any(row.example.has_system for row in rows.rows):
        config.training["own_system_messages"] = True
    model.tokenizer = prompted_tokenizer(model.tokenizer, config)
    if prompt := main_prompt(config):
        model.generation_config = trained_generation_config(prompt, model._reader, model.tokenizer)


def fit_forecast(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    probe, rows = model.probe, rows.sample(_FORECAST_ROWS)
    inputs = concatenate(probe.forecast.inputs(probe.standardize(batch)) for batch in rows.batches())
    probe.forecast.fit(inputs, torch.tensor(rows.correct))


def fit_familiarity(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    # One row of a question: its twins would make held-out rows look more familiar than new ones.
    batches = rows.select(_one_per_group(rows)).sample(_FAMILIARITY_ROWS).batches()
    model.probe.familiarity.fit(concatenate(map(model.probe.topic, batches)))


def fit_calibration(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Fit the probe's scaling, and those of the sequence probability and the forecast."""
    config, probe, rows = model.config, model.probe, rows.without_empty_answers()
    if not len(rows):
        raise ValueError("Every answer among the calibration rows is empty.")
    judged = judge(probe, config, rows.batches())
    config.calibration = {
        "probe": fit_scaling(judged.logit, rows.correct, config.calibration_method),
        "logprob": fit_scaling(judged.logprob, rows.correct),
    }
    # After a thinking section the "prompt" states are those at its end, which no forecast has.
    if not any(row.completion.start for row in rows.rows):
        scores = concatenate(probe.forecast(probe.standardize(batch)) for batch in rows.batches())
        config.calibration["forecast"] = fit_scaling(scores.double().cpu().numpy(), rows.correct)


def fit_threshold(
    model: InternalInspectorForCausalLM, rows: StateDataset, max_risk: float, probability: float
) -> None:
    """Scaling keeps the order of the logits, so the rows that fitted it can still certify."""
    config = model.config
    rows = rows.select(_one_per_group(rows))  # The bound needs independent rows.
    logit = judge(model.probe, config, rows.batches()).logit
    found = certify(logit, rows.correct, max_risk, probability)
    if found.risk_bound > max_risk:
        config.abstention = None
        # Asking for a risk moves the candidates, so name one that does pass when asked for.
        risks = np.arange(np.ceil(100 * max_risk), 100) / 100
        passing = (r for r in risks if certify(logit, rows.correct, r, probability).risk_bound <= r)
        lowest = next(passing, None)
        supported = f"support a risk of {lowest:.0%} at best" if lowest else "support no risk"
        warnings.warn(
            f"No threshold was set: with probability {probability:.0%}, these {len(rows):,} rows "
            f"{supported}, not {100 * max_risk:g}%. More rows would help, since they tighten the "
            "bound; pass them to `calibrate`.",
            stacklevel=3,
        )
        return
    threshold = max(found.threshold, EMPTY_SCORE)
    config.abstention = {
        "logit": threshold,
        "confidence": float(apply_scaling(scaling_of(config, "probe"), np.array([threshold]))[0]),
        "max_risk": max_risk,
        "probability": probability,
        "risk_bound": found.risk_bound,
        "coverage": found.coverage,
        "rows": len(rows),
    }


def outcomes_of(model: InternalInspectorForCausalLM, judged: Judgement, rows: StateDataset) -> Outcomes:
    baseline = np.exp(judged.logprob)
    if scaling := scaling_of(model.config, "logprob"):
        baseline = apply_scaling(scaling, judged.logprob)
    return Outcomes(
        correct=rows.correct,
        confidence=judged.confidence,
        logit=judged.logit,
        # The baseline knows as well that an empty answer is wrong.
        baseline_confidence=np.where(judged.empty, 0, baseline),
        logprob=np.where(judged.empty, EMPTY_SCORE, judged.logprob),
        abstained=judged.abstained,
    )


def held_out_results(model: InternalInspectorForCausalLM, rows: StateDataset) -> dict[str, Any]:
    judged = judge(model.probe, model.config, rows.batches())
    return summarize(outcomes_of(model, judged, rows)) | {"rows": "held-out"}


def cross_fitted_results(model: InternalInspectorForCausalLM, rows: StateDataset) -> dict[str, Any]:
    """Results on the calibration rows, each scaled by a fit that left it out."""
    rows = rows.without_empty_answers()
    seen = outcomes_of(model, judge(model.probe, model.config, rows.batches()), rows)
    outcomes = replace(
        seen,
        confidence=cross_fit(seen.logit, seen.correct, model.config.calibration_method),
        baseline_confidence=cross_fit(seen.logprob, seen.correct),
        abstained=None,
    )
    return summarize(outcomes) | {"rows": "cross-fitted calibration"}


def _one_per_group(rows: StateDataset) -> list[int]:
    """Drawn at random, as the first of a group could be of one kind: HaluEval's right answer."""
    order = np.random.default_rng(0).permutation(len(rows))
    return sorted({rows.rows[index].group: int(index) for index in order}.values())
