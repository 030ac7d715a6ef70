"""A probe's figures on each test set, beside its rivals'."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.labels_setup import open_questions
from benchmarks.paper.cells import Cell
from benchmarks.truth import test_sets
from i2_hf import InternalInspectorForCausalLM, evaluate_probe
from i2_hf.collection.answering import answer_rows
from i2_hf.data.loading import load_data

UNSEEN = ("SciQ", "Obscure entities", "OpenBookQA")
FACTS = "Facts in four wordings"
_DROPPED = ("reliability", "baseline", "mad", "accuracy", "brier", "confident_errors", "auc_pr", "f1")


def measure(data: Path, scale: float) -> Iterator[tuple[str, Callable[..., Cell]]]:
    """Each test set's name, and a function of the probe. `scale` is the share of the rows to use."""
    trivia = open_questions(data, "trivia_qa", "test", round(600 * scale))
    sampled = trivia[:200]
    sets: dict[str, tuple[Any, dict[str, Any]]] = {
        "TriviaQA": (trivia, {}),
        "SciQ": (open_questions(data, "sciq", "test", round(400 * scale)), {}),
        "Obscure entities": (test_sets.obscure_entities(data / "true_false", round(300 * scale)), {}),
    }
    if scale == 1:
        sets |= {
            "OpenBookQA": (data / "openbookqa", {"limit": 250}),
            "TriviaQA, another system message": (test_sets.under_another_system_message(trivia[:200]), {}),
            "TriviaQA at temperature 0.7": (sampled, {"temperature": 0.7, "samples": 2}),
            "TriviaQA at temperature 1": (sampled, {"temperature": 1.0, "samples": 4}),
        }
    for name, (rows, options) in sets.items():
        yield name, partial(figures, rows=rows, **options)
    yield FACTS, partial(_on_worded_facts, count=80 if scale == 1 else 40)


def figures(model: InternalInspectorForCausalLM, rows: Any, **options: Any) -> Cell:
    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: kept(own) for name, own in value.items() if name not in _DROPPED}
        return list(map(kept, value)) if isinstance(value, list) else value and round(value, 4)

    return kept(evaluate_probe(model, rows, **options))


def _on_worded_facts(model: InternalInspectorForCausalLM, count: int) -> Cell:
    """The results pooled over the wordings, with the mean confidence of right and wrong answers in each."""
    rows = answer_rows(model, load_data(list(test_sets.worded_facts(count)), ["test"]))
    confidence = model.scorer.score(rows.pooled()).confidence
    wording = np.array([example.row["as"] for example in rows.examples])
    means = {
        name: [confidence[(wording == name) & (rows.correct == side)].mean() for side in (True, False)]
        for name in test_sets.WORDINGS
    }
    return figures(model, rows) | {"mean_confidence": means}
