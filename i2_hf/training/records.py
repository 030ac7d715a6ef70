"""Answers as rows for a file that people read."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from i2_hf.data.loading import Data, Skipped
from i2_hf.outputs import Answer
from i2_hf.training.dataset import StateDataset
from i2_hf.training.evaluation import Scored

_ADDED = ("prediction", "confidence", "logprob", "abstained", "correct", "truncated", "skipped")


def graded_rows(splits: Mapping[str, StateDataset]) -> list[dict[str, Any]]:
    """What `fit` labelled, for checking the grader by eye."""
    return [
        {
            "question": row.example.question,
            "prediction": row.text,
            "correct": row.correct,
            "references": row.example.references,
            "truncated": not row.completion.stopped,
            "split": split,
        }
        for split, dataset in splits.items()
        for row in dataset.rows
    ]


def scored_rows(data: Data, scored: Scored) -> tuple[list[dict[str, Any]], list[str]]:
    """Each input row in order with its results, skipped ones too; and the order of the columns."""
    own = list(dict.fromkeys(name for row in data.rows for name in row.row))
    names = {name: _free_name(name, own) for name in _ADDED}
    answered = iter(enumerate(scored.answered.rows))
    rows = []
    for source in data.rows:
        added: dict[str, Any]
        if isinstance(source, Skipped):
            added = dict.fromkeys(_ADDED[:4]) | {"skipped": source.reason}
        else:
            index, row = next(answered)
            answer = asdict(Answer._at(scored.judged, index, row.text, not row.completion.stopped))
            added = {"prediction": answer.pop("text"), **answer}
            added |= {} if row.correct is None else {"correct": row.correct}
        rows.append(source.row | {names[name]: added[name] for name in _ADDED if name in added})

    used = {name: ours for name, ours in names.items() if any(ours in row for row in rows)}
    if renamed := [f"{name!r} is {ours!r}" for name, ours in used.items() if name != ours]:
        warnings.warn(f"Your own columns are kept, so the new {', '.join(renamed)}.", stacklevel=2)
    return rows, [*own, *used.values()]


def _free_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name = f"i2_{name}"
    return name
