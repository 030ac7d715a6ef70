"""`calibrate`."""

from typing import Annotated

from typer import Option

import i2_hf
from i2_hf.cli.options import (
    AnsweringOptions,
    Calibration,
    DataOptions,
    MaxRisk,
    ModelOptions,
    OtherModel,
    Out,
    Overwrite,
    Probe,
    RiskProbability,
    Samples,
    Temperature,
    grouped,
    locate_probe,
)
from i2_hf.cli.outputs import check_probe_folder
from i2_hf.cli.printing import note, print_results
from i2_hf.data.loading import FOR_CALIBRATION
from i2_hf.runtime import processes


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
    model: OtherModel = None,
    temperature: Temperature = None,
    samples: Samples = None,
) -> None:
    """Refit a probe's calibration, and its threshold, on new data."""
    from i2_hf.probe.abstention import check_guarantee
    from i2_hf.sharing.saving import save_probe
    from i2_hf.storage.folder import SavedProbe
    from i2_hf.training.recalibration import unseen_rows

    check_guarantee(max_risk, risk_probability)
    saved = SavedProbe(locate_probe(probe))
    rows = unseen_rows(answering.usable(data.load(FOR_CALIBRATION)), set(saved.seen_rows().trained))
    check_probe_folder(out, overwrite, data.data, [probe, model], answering.cache_dir)

    adapted = i2_hf.calibrate(
        loading.load_probe(probe, model),
        rows,
        method=method,
        max_risk=max_risk,
        risk_probability=risk_probability,
        temperature=temperature,
        samples=samples,
        **answering.settings(),
    )
    if processes.is_main():
        save_probe(adapted, out, overwrite=overwrite)
        print_results(adapted.config.results, adapted.config.abstention)
        note(f"Saved the probe in {out}.")
