"""Questions -> splits of labelled answers, ready to train on."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from i2_hf.collection.answering import scorable
from i2_hf.collection.collector import Collector, Decoding
from i2_hf.collection.dataset import StateDataset
from i2_hf.collection.pairs import with_pairs
from i2_hf.data.example import STRUCTURED, Example
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.data.splits import deal, find_groups
from i2_hf.errors import CalibrationWarning, DataError, SettingError
from i2_hf.labeling.sources import GraderChoice, find_labeler, usable_rows
from i2_hf.modeling import InternalInspectorForCausalLM, read_sentences

SHARES = {"train": 0.7, "validation": 0.1, "calibration": 0.1, "test": 0.1}
# A guarantee is only as tight as its rows are many.
SHARES_TO_CERTIFY = {"train": 0.55, "validation": 0.1, "calibration": 0.25, "test": 0.1}
MIN_QUESTIONS = 20
# Where real labels are mixed with a model's, only the real ones calibrate and test. A few of them
# are too precious for a test split of their own.
_SHARES_OF_MODEL_LABELS = {"train": 0.85, "validation": 0.15}
_SHARES_OF_FEW_LABELS, _FEW_LABELS = {"train": 0.5, "calibration": 0.5}, 500


def collect_states(
    model: InternalInspectorForCausalLM,
    dataset: Any,
    *,
    grader: GraderChoice = "auto",
    shares: Mapping[str, float] = SHARES,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    samples: int | None = None,
    pairs: bool = False,
    **reading: Any,
) -> dict[str, StateDataset]:
    """Answer the questions, label the answers, cache their features, and split them by question.

    Data for long answers makes an untrained `model` a probe for sentences.

    Args:
        dataset: a file, a folder of splits, a Hub id, a `Dataset`, a list of dicts, or a list of those.
        grader: a name that `--grader` takes, or a function of `(answer, references)`.
        shares: each split's share of the rows.
        seed: decides which question goes to which split, and the samples.
        cache_dir: where answers and features are kept. The same call resumes from it.
        max_new_tokens: the length limit of an answer, in place of each task's own.
        temperature, samples: each question also gets `samples` answers at this temperature.
        pairs: add to the training split right and wrong answers made from the references, as `fit` does.
        reading: `limit`, `task`, `columns`, `split`, `dataset_config` and `evidence`; see docs/data.md.

    Example:
        model = InternalInspectorForCausalLM.from_base_model("HuggingFaceTB/SmolLM2-360M-Instruct")
        states = collect_states(model, "questions.csv")
        print(states["train"], states["test"])
    """
    labeler, decoding = find_labeler(grader), Decoding.of(temperature, samples, seed)
    data = usable_rows(labeler, load_data(dataset, FOR_TRAINING, **reading))
    data = data.for_tasks([STRUCTURED] if STRUCTURED in (model.config.prompts or ()) else [])
    plan = plan_splits(data.examples, shares, seed)
    if any(example.needs_parts for example in data.examples):
        read_sentences(model)
    rows = Collector(model, labeler, cache_dir, max_new_tokens, decoding).collect(data, for_training=True)
    rows = scorable(model, rows)
    splits = _split(rows, data.examples, plan, shares, seed)
    if pairs and "train" in splits:
        splits["train"] = with_pairs(model, splits["train"])
    return splits


def _split(
    rows: StateDataset,
    examples: Sequence[Example],
    plan: Mapping[str, list[int]],
    shares: Mapping[str, float],
    seed: int,
) -> dict[str, StateDataset]:
    real = {*rows.really_labelled().groups}
    if len(real) >= MIN_QUESTIONS and real != {*rows.groups}:
        return _deal_mixed(rows, real, shares, seed)
    if real and real != {*rows.groups}:
        message = f"{len(real)} labelled questions are too few to calibrate on; {MIN_QUESTIONS} are needed."
        warnings.warn(message, CalibrationWarning, stacklevel=3)
    groups = find_groups(examples)
    split_of = {groups[index]: name for name, indices in plan.items() for index in indices}
    return {name: rows.select(i for i, g in enumerate(rows.groups) if split_of[g] == name) for name in plan}


def plan_splits(examples: Sequence[Example], shares: Mapping[str, float], seed: int) -> dict[str, list[int]]:
    """Row numbers by split, or the error that makes training pointless. It needs no model."""
    if not shares or min(shares.values()) < 0 or not sum(shares.values()):
        raise SettingError(f"shares maps each split to a positive share, got {dict(shares)}.")
    groups = find_groups(examples)
    if len(set(groups)) < MIN_QUESTIONS:
        raise DataError(
            f"Too few rows: training needs at least {MIN_QUESTIONS} different questions or "
            f"conversations, and this data has {len(set(groups))}. A few hundred give a useful probe."
        )
    marks = {example.mark for example in examples}
    if marks == {True} or (marks == {False} and not any(example.bad_spans for example in examples)):
        raise DataError(
            f"All {len(examples):,} responses are marked {'right' if marks.pop() else 'wrong'}. "
            "A probe learns from both right and wrong answers."
        )
    return deal(groups, shares, seed)


def _deal_mixed(
    rows: StateDataset, real: set[str], shares: Mapping[str, float], seed: int
) -> dict[str, StateDataset]:
    splits = dict.fromkeys([*SHARES, *shares], rows[:0])
    for part, part_shares in (
        (rows.where(lambda row: row.group not in real), _SHARES_OF_MODEL_LABELS),
        (rows.really_labelled(), _SHARES_OF_FEW_LABELS if len(real) < _FEW_LABELS else shares),
    ):
        for name, indices in deal(part.groups, part_shares, seed).items():
            splits[name] += part.select(indices)
    return splits
