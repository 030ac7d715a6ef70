"""Plain `fit` on the open questions of one source, with and without pairs, and the best of 8 samples."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.labels_setup import MODEL, Probe, open_questions
from benchmarks.paper.cells import Cell, Study
from benchmarks.truth.measures import figures, on_worded_facts
from i2_hf import collect_states
from i2_hf.collection.answering import answer_rows
from i2_hf.collection.collector import Decoding
from i2_hf.data.loading import load_data
from i2_hf.inference.best_of import best_of, margin_of
from i2_hf.metrics.bootstrap import Scores, point_figures
from i2_hf.training.fitting import train_quietly

_TRAINING, _TEST, _SAMPLED, _SAMPLES = 3_000, 1_000, 300, 8


def cells(data: Path) -> Study:
    for name, pairs in (("`fit`", True), ("`fit --no-pairs`", False)):
        yield f"one-source/{name}", partial(_cell, data, pairs)


def _cell(data: Path, pairs: bool) -> Cell:
    model, test = Probe.from_base_model(MODEL), open_questions(data, "sciq", "test", _TEST)
    train_quietly(model, collect_states(model, open_questions(data, "sciq", "train", _TRAINING), pairs=pairs))
    more = {"facts": on_worded_facts(model)["auroc"], "best_of": _best_of(model, test[:_SAMPLED])}
    return figures(model, test) | more | {"stack": model.config.training["stack"]}


def _best_of(model: Probe, questions: list[dict]) -> Cell:
    rows = answer_rows(model, load_data(questions, ["test"]), decoding=Decoding(1.0, _SAMPLES))
    scored = model.scorer.score(rows.pooled())
    answers = [
        model.assessor.answer(row.example, row.text, row.completion, scored, number)
        for number, row in enumerate(rows.rows)
    ]
    starts = np.arange(0, len(rows), 1 + _SAMPLES)
    picks, winners = zip(
        *(best_of(answers[at : at + 1 + _SAMPLES], model.scorer) for at in starts), strict=True
    )
    greedy, right = rows.correct[starts], rows.correct[starts + picks]
    gains = 1.0 * right - greedy
    resampled = np.random.default_rng(0).choice(gains, (2_000, len(gains))).mean(1)
    confidence = np.array([winner.confidence or 0 for winner in winners])
    return {
        "greedy": greedy.mean(),
        "right": right.mean(),
        "gain": [gains.mean(), *np.percentile(resampled, [2.5, 97.5])],
        "margin": margin_of(model.scorer),
        "replaced": np.mean(np.array(picks) > 0),
        "ece": point_figures(Scores(confidence, confidence), right)["ece"],
    }
