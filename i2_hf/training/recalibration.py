"""Adapt a trained probe to a new kind of question, from a hundred labelled rows or more."""

import copy
import os
import warnings
from dataclasses import replace
from typing import Any

from i2_hf.collection.answering import answer_rows, labeler_for, scorable
from i2_hf.collection.collector import Decoding, labelled
from i2_hf.collection.dataset import StateDataset, identities
from i2_hf.collection.splitting import MIN_QUESTIONS
from i2_hf.data.loading import FOR_CALIBRATION, Data, load_data
from i2_hf.errors import CalibrationWarning, DataError, SettingError
from i2_hf.labeling.sources import GraderChoice, usable_rows
from i2_hf.modeling import InternalInspectorForCausalLM, attach
from i2_hf.probe.abstention import check_guarantee
from i2_hf.probe.calibration import check_method
from i2_hf.training import calibration as fitting
from i2_hf.training.recording import record_use
from i2_hf.training.results import cross_fitted_results
from i2_hf.training.targets import Targets

_ADVISED_ROWS = 100


def calibrate(
    model: InternalInspectorForCausalLM,
    data: Any,
    *,
    method: str = "platt",
    max_risk: float | None = None,
    risk_probability: float = 0.95,
    grader: GraderChoice | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    samples: int | None = None,
    **reading: Any,
) -> InternalInspectorForCausalLM:
    """A copy of `model`, calibrated on `data`. The two share one language model.

    With `max_risk` the copy abstains, so that at most that share of the answers it shows is wrong,
    with probability `risk_probability`. A probe that has a threshold is certified again at its old risk.
    If the rows cannot do that, you get a `GuaranteeError`; `max_risk=1` asks for no threshold.
    `data` is anything that `evaluate_probe` takes. `temperature` and `samples` are as for `collect_states`.

    Example:
        careful = calibrate(model, "fresh.csv", max_risk=0.2)
        careful.save_pretrained("careful-probe")
    """
    check_method(method)
    check_guarantee(max_risk, risk_probability)
    if model.config.training is None:
        raise SettingError("This probe is untrained, so there is nothing to calibrate. Train it first.")
    if not isinstance(data, StateDataset):
        data = load_data(data, FOR_CALIBRATION, **reading)
        grader = labeler_for(model, data, grader)
        data = usable_rows(grader, data)
    data = unseen_rows(data, set(model.seen_rows.trained))

    adapted = _copy(model)
    rows = answer_rows(adapted, data, grader, cache_dir, max_new_tokens, Decoding.of(temperature, samples, 0))
    rows = scorable(adapted, replace(rows, rows=labelled(rows.rows)))
    if not Targets(rows, adapted.config).has_both_labels:
        raise DataError(
            f"All {len(rows):,} answers are {'right' if rows.correct[0] else 'wrong'}, and "
            "calibration needs both right and wrong ones. Check the grader, or use more rows."
        )
    config = adapted.config
    config.calibration_method, config.abstention = method, None
    config.training = config.training | {"calibration_data": rows.provenance.data}
    record_use(adapted, rows)
    adapted.seen_rows = replace(model.seen_rows, calibrated=sorted(identities(rows)))
    fitting.fit_familiarity(adapted, rows)
    fitting.fit_calibration(adapted, rows)
    max_risk, risk_probability = fitting.wanted_guarantee(model, max_risk, risk_probability)
    if max_risk is not None and max_risk < 1:
        fitting.fit_threshold(adapted, rows, max_risk, risk_probability)
    config.results = cross_fitted_results(adapted, rows)
    return adapted


def unseen_rows(data: Data | StateDataset, trained: set[str]) -> Data | StateDataset:
    """Rows that trained the probe, or picked its checkpoint, can neither calibrate nor certify."""
    examples = data.examples
    kept = [index for index, example in enumerate(examples) if example.identity not in trained]
    left_out = len(examples) - len(kept)
    if len(kept) < MIN_QUESTIONS:
        raise DataError(
            f"Too few rows: calibration needs at least {MIN_QUESTIONS}, and {_ADVISED_ROWS} are "
            f"advised. This data has {len(kept)}"
            + (f", beside {left_out:,} that trained the probe." if left_out else ".")
        )
    if left_out:
        warnings.warn(f"Left out {left_out:,} rows that trained the probe.", CalibrationWarning, stacklevel=3)
    if len(kept) < _ADVISED_ROWS:
        warnings.warn(
            f"{len(kept)} rows give a rough calibration; use {_ADVISED_ROWS} or more.",
            CalibrationWarning,
            stacklevel=3,
        )
    return data.select(kept)


def _copy(model: InternalInspectorForCausalLM) -> InternalInspectorForCausalLM:
    twin = type(model)(copy.deepcopy(model.config))
    twin.probe.load_state_dict(model.probe.state_dict())
    twin.generation_config = copy.deepcopy(model.generation_config)
    twin.checker = model.checker and replace(model.checker, probe=twin.probe.to(model.device))
    twin.open_writer = model.open_writer
    if not model.config.writer:
        attach(twin, model.language_model, model.tokenizer)
    return twin
