"""The default probe on a dataset that it was not trained on."""

from functools import partial

from benchmarks.paper.bench import DATASETS, Bench, mixed
from benchmarks.paper.cells import Cell, Study, create_method, measured
from i2_hf import calibrate
from i2_hf.methods import Method
from i2_hf.methods.probes import saved_probe

GROUPS = (("sciq", "mmlu"), ("boolq", "commonsense_qa"), ("squad", "openbookqa"))
CALIBRATION_ROWS = 200


def cells(bench: Bench) -> Study:
    fitted: dict[tuple[str, ...], Method] = {}

    def probe(sources: tuple[str, ...]) -> Method:
        if sources not in fitted:
            fitted[sources] = create_method("probe", bench.model).fit(mixed(map(bench.splits, sources)))
        return fitted[sources]

    def as_it_is(sources: tuple[str, ...], target: str) -> Cell:
        return measured(probe(sources), bench.splits(target)["test"], None)

    def recalibrated(sources: tuple[str, ...], target: str) -> Cell:
        splits = bench.splits(target)
        adapted = calibrate(probe(sources).inspector, splits["train"][:CALIBRATION_ROWS])
        return measured(saved_probe(bench.model, adapted), splits["test"], None)

    for group in GROUPS:
        outside = tuple(dataset for other in GROUPS if other != group for dataset in other)
        for target, partner in (group, group[::-1]):
            yield f"tasks/{target}/from-group", partial(as_it_is, (partner,), target)
            yield f"tasks/{target}/from-other-groups", partial(as_it_is, outside, target)
    for target in DATASETS:
        others = tuple(dataset for dataset in DATASETS if dataset != target)
        yield f"tasks/{target}/from-all-others", partial(as_it_is, others, target)
        yield f"tasks/{target}/from-all-others-calibrated", partial(recalibrated, others, target)
