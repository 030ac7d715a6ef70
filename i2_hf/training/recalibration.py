"""Adapt a trained probe to a new kind of question, from a hundred labelled rows or more."""

import copy
import os
import warnings
from dataclasses import replace
from typing import Any

from i2_hf.calibration.abstention import check_guarantee
from i2_hf.calibration.scaling import check_method
from i2_hf.data.loading import FOR_CALIBRATION, Data, load_data
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training import finishing
from i2_hf.training.collection import MIN_QUESTIONS
from i2_hf.training.dataset import StateDataset, identities
from i2_hf.training.evaluation import GraderChoice, answer_rows

_ADVISED_ROWS = 100


def calibrate(
    model: InternalInspectorForCausalLM,
    data: Any,
    *,
    method: str = "platt",
    max_risk: float | None = None,
    risk_probability: float = 0.95,
    grader: GraderChoice = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    **reading: Any,
) -> InternalInspectorForCausalLM:
    """A copy of `model`, calibrated on `data`. The two share one language model.

    With `max_risk` the copy abstains, so that at most that share of the answers it shows is wrong,
    with probability `risk_probability`. `data` is anything that `evaluate_probe` takes.
    """
    check_method(method)
    check_guarantee(max_risk, risk_probability)
    if model.config.training is None:
        raise ValueError("This probe is untrained, so there is nothing to calibrate. Train it first.")
    if not isinstance(data, StateDataset):
        data = load_data(data, FOR_CALIBRATION, **reading).gradable()
    data = unseen_rows(data, set(model._seen.trained))

    adapted = _copy(model)
    rows = answer_rows(adapted, data, grader, cache_dir, max_new_tokens)
    if len(set(rows.correct)) < 2:
        raise ValueError(
            f"All {len(rows):,} answers are {'right' if rows.correct[0] else 'wrong'}, and "
            "calibration needs both right and wrong ones. Check the grader, or use more rows."
        )
    config = adapted.config
    config.calibration_method, config.abstention = method, None
    config.training = config.training | {"calibration_data": rows.provenance.data}
    finishing.record_prompts(adapted, rows)
    adapted._seen = replace(model._seen, calibrated=sorted(identities(rows)))
    finishing.fit_familiarity(adapted, rows)
    finishing.fit_calibration(adapted, rows)
    if max_risk is not None:
        finishing.fit_threshold(adapted, rows, max_risk, risk_probability)
    elif model.config.abstention:
        warnings.warn(
            "The old threshold was certified on other data and is dropped. Pass --max-risk to "
            "certify a new one.",
            stacklevel=2,
        )
    config.results = finishing.cross_fitted_results(adapted, rows)
    return adapted


def unseen_rows(data: Data | StateDataset, trained: set[str]) -> Data | StateDataset:
    """Rows that trained the probe, or picked its checkpoint, can neither calibrate nor certify."""
    examples = data.examples
    kept = [index for index, example in enumerate(examples) if example.identity not in trained]
    left_out = len(examples) - len(kept)
    if len(kept) < MIN_QUESTIONS:
        raise ValueError(
            f"Too few rows: calibration needs at least {MIN_QUESTIONS}, and {_ADVISED_ROWS} are "
            f"advised. This data has {len(kept)}"
            + (f", beside {left_out:,} that trained the probe." if left_out else ".")
        )
    if left_out:
        warnings.warn(f"Left out {left_out:,} rows that trained the probe.", stacklevel=3)
    if len(kept) < _ADVISED_ROWS:
        warnings.warn(
            f"{len(kept)} rows give a rough calibration; use {_ADVISED_ROWS} or more.", stacklevel=3
        )
    return data.select(kept)


def _copy(model: InternalInspectorForCausalLM) -> InternalInspectorForCausalLM:
    twin = type(model)(copy.deepcopy(model.config))
    twin.probe.load_state_dict(model.probe.state_dict())
    twin.generation_config = copy.deepcopy(model.generation_config)
    return twin._attach(model.language_model, model.tokenizer)
