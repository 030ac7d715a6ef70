"""`calibrate`."""

import i2_hf
from i2_hf.cli import options
from i2_hf.cli.outputs import ProbeOutput
from i2_hf.data.loading import FOR_CALIBRATION
from i2_hf.runtime import processes


@options.grouped
def calibrate(
    *,
    probe: options.Probe,
    output: ProbeOutput,
    data: options.DataOptions,
    calibration: options.CalibrationOptions,
    answering: options.AnsweringOptions,
    loading: options.ModelOptions,
    model: options.OtherModel = None,
) -> None:
    """Refit a probe's calibration, and its threshold, on new data."""
    from i2_hf.storage.folder import SavedProbe
    from i2_hf.training.recalibration import unseen_rows

    saved = SavedProbe(options.locate_probe(probe))
    rows = unseen_rows(answering.usable(data.load(FOR_CALIBRATION)), set(saved.seen_rows().trained))
    output.check(data.data, [probe, model], answering.cache_dir)

    inspector = loading.load_probe(probe, model)
    adapted = i2_hf.calibrate(inspector, rows, **vars(calibration), **answering.settings())
    if processes.is_main():
        output.save(adapted)
