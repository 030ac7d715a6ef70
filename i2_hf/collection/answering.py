"""Answer and label new rows the way that a trained probe's own were."""

import os
import warnings
from collections.abc import Sequence

from i2_hf.collection.checked import checked_again
from i2_hf.collection.collector import Collector, Decoding
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.loading import Data
from i2_hf.errors import DataError, DataWarning
from i2_hf.labeling.base import Labeler
from i2_hf.labeling.graders import is_built_in
from i2_hf.labeling.sources import GraderChoice, find_labeler
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.caveats import Caveat


def answer_rows(
    model: InternalInspectorForCausalLM,
    data: Data | StateDataset,
    grader: GraderChoice | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    decoding: Decoding | None = None,
) -> StateDataset:
    """Answer and label with the probe's own tasks, prompts and grader."""
    if isinstance(data, StateDataset):
        return checked_again(model, data) if model.checker else data.reading(model.reader.spec)
    check_answer_column(model, data)
    data = data.for_tasks(list(model.config.prompts or ()))
    labeler = labeler_for(model, data, grader)
    return Collector(model, labeler, cache_dir, max_new_tokens, decoding).collect(data)


def labeler_for(model: InternalInspectorForCausalLM, data: Data, grader: GraderChoice | None) -> Labeler:
    """The user's choice, or else the probe's own grader, if that is built in."""
    training = model.config.training
    if grader is None and training and not is_built_in(training["grader"]):
        # A downloaded probe's config must not decide which code is imported, or which address is called.
        compared = "references" in training["labels"] and training["grader"] != "agreement"
        if compared and any(e.references and e.mark is None for e in data.examples):
            warnings.warn(
                f"The probe was trained with the grader {training['grader']!r}; grading with 'auto' here. "
                "Pass --grader to use the same one.",
                DataWarning,
                stacklevel=3,
            )
        grader = "auto"
    return find_labeler(grader or (training["grader"] if training else "auto"))


def check_answer_column(model: InternalInspectorForCausalLM, data: Data) -> None:
    """For a probe that checks support, a lone `answer` is more likely the text to check than a reference."""
    for columns in data.columns if model.assessor.target == "support" else ():
        is_guess = columns.is_named("answer", "answer") and "answer" not in columns.named
        if is_guess and all(example.response is None for example in data.examples):
            raise columns.error(
                f"{columns.roles['answer']!r} may be the response to check, or the right answer to one that "
                "the model writes (for which use --answer-column)",
                "response",
            )


def scorable(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """Without the rows that no calibration would give a confidence."""
    reasons = [model.assessor.unjudged(row.example, row.text, rows.provenance.support) for row in rows.rows]
    return rows.select(with_confidence(reasons))


def with_confidence(reasons: Sequence[Caveat | None]) -> list[int]:
    """The numbers of the rows that have no reason to lack one."""
    kept = [index for index, reason in enumerate(reasons) if reason is None]
    if reason := next(filter(None, reasons), None):
        if not kept:
            raise DataError(f"None of the {len(reasons):,} rows can be used. {reason}")
        warnings.warn(f"Left out {len(reasons) - len(kept):,} rows. {reason}", DataWarning, stacklevel=4)
    return kept
