"""A probe's figures on each test set, beside its rivals'."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.paper.cells import Cell
from benchmarks.truth import test_sets
from i2_hf import InternalInspectorForCausalLM, evaluate_probe
from i2_hf.collection.answering import answer_rows
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.loading import Data, load_data
from recipes.chat import paragraphs
from recipes.chat.probes import PROBES

FACTS, CALLS, THINKING = "Facts in four wordings", "Its own tool calls", "SciQ, with thinking"
PARAGRAPHS = OWN, OTHER, BIOGRAPHIES = "Its own paragraphs", "Another model's paragraphs", "WikiBio GPT-3"
_DROPPED = ("reliability", "baseline", "mad", "accuracy", "brier", "confident_errors", "f1")
_THINKING_TOKENS = 400  # An answer that is still thinking by then is left out.
_BIOGRAPHIES = 160  # for a share of 1


def measure(model: InternalInspectorForCausalLM, name: str, data: Path) -> Iterator[tuple[str, Cell]]:
    probe = PROBES[name]
    yield from on_questions(model, name, data)
    yield FACTS, on_worded_facts(model)
    other = "smollm2-1.7b-instruct" if name == "smollm3-3b" else "smollm3-3b"
    for test, writer in ((OWN, name), (OTHER, other)):
        yield test, figures(model, Data(list(paragraphs.written_by(writer, "test"))))
    yield BIOGRAPHIES, figures(model, data / "wiki_bio_gpt3", limit=round(probe.testing * _BIOGRAPHIES))
    if probe.calls:
        yield CALLS, _with_share_numbered(model, _answered(model, test_sets.short_calls(data, "test")))
    if probe.thinks:
        rows = _answered(model, test_sets.with_thinking(data), _THINKING_TOKENS)
        yield THINKING, _with_share_numbered(model, rows.without_empty_answers())


def on_questions(model: InternalInspectorForCausalLM, name: str, data: Path) -> Iterator[tuple[str, Cell]]:
    probe = PROBES[name]
    for test, rows in test_sets.questions(data, probe.testing).items():
        cell = _with_share_numbered(model, _answered(model, rows, probe.test_tokens))
        yield test, cell | {"training_rows": model.config.training["rows"]}


def figures(model: InternalInspectorForCausalLM, rows: Any, **options: Any) -> Cell:
    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: kept(own) for name, own in value.items() if name not in _DROPPED}
        return list(map(kept, value)) if isinstance(value, list) else value and round(value, 4)

    return kept(evaluate_probe(model, rows, **options))


def _answered(model: InternalInspectorForCausalLM, rows: list[Any], limit: int | None = None) -> StateDataset:
    return answer_rows(model, load_data(rows, ["test"]), max_new_tokens=limit)


def _with_share_numbered(model: InternalInspectorForCausalLM, rows: StateDataset) -> Cell:
    """With the share of the right answers that got a number. The figures are of those with one."""
    fitted = model.seen_rows.fitted
    rows = rows.where(lambda row: row.example.identity not in fitted)
    cell = figures(model, rows)
    return cell | {"numbered": round(cell["n"] * cell["answer_accuracy"]) / int(rows.correct.sum())}


def on_worded_facts(model: InternalInspectorForCausalLM) -> Cell:
    """The results pooled over the wordings, with the mean confidence of right and wrong answers in each."""
    rows = _answered(model, list(test_sets.worded_facts()))
    confidence = model.scorer.score(rows.pooled()).confidence
    wording = np.array([example.row["as"] for example in rows.examples])
    means = {
        name: [confidence[(wording == name) & (rows.correct == side)].mean() for side in (True, False)]
        for name in test_sets.WORDINGS
    }
    return figures(model, rows) | {"mean_confidence": means}
