"""Jiang et al. 2021: one model tuned on three multiple-choice datasets, and one on SQuAD."""

from functools import cache, partial
from typing import Any

from benchmarks.paper.bench import Bench, Splits, load, mixed
from benchmarks.paper.cells import Cell, Study, measured
from i2_hf.methods import Method

GROUPS = {
    "choices": {"arc_easy": "ARC-Easy", "openbookqa": "OpenBookQA", "commonsense_qa": "CommonsenseQA"},
    "spans": {"squad": "SQuAD"},
}
# Each method, and the one whose adapter it starts from.
STEPS = {
    "candidates": None,
    "candidates-qa": None,
    "candidates-softmax": "candidates-qa",
    "candidates-margin": "candidates-qa",
    **{
        f"candidates-{step}": "candidates-margin"
        for step in ("temperature", "trees", "paraphrases", "retrieval", "combo")
    },
    "logprob": None,
    "probe": None,
}
_CORPUS = (
    "sciq/train.jsonl",
    "sciq/test.jsonl",
    "boolq/train.jsonl",
    "boolq/test.jsonl",
    "squad/train.jsonl",
)


def cells(bench: Bench) -> Study:
    for group, datasets in GROUPS.items():
        for name in STEPS:
            for dataset in datasets:
                yield f"jiang/{dataset}/{name}", partial(_cell, bench, group, dataset, name)


def _cell(bench: Bench, group: str, dataset: str, name: str) -> Cell:
    method, seconds = _fitted(bench, group, name)
    return measured(method, _splits(bench, dataset)["test"], None, seconds)


@cache
def _fitted(bench: Bench, group: str, name: str) -> tuple[Method, float]:
    size, step = bench.size, name.removeprefix("candidates-")
    options: dict[str, Any] = {}
    if step in ("qa", "softmax", "margin"):
        options |= {"losses": step, "arguments": {"num_train_epochs": size.tuning_epochs}}
    if before := STEPS[name]:
        _fitted(bench, group, before)
        options = {"losses": (), "start_from": bench.folder(f"jiang/{group}/{before}")} | options
    if step in ("paraphrases", "combo"):
        options |= {"translators": size.translator, "beams": size.beams}
    if step in ("retrieval", "combo"):
        options["corpus"] = [bench.data / file for file in _CORPUS]

    def splits() -> Splits:
        found = mixed(_splits(bench, dataset) for dataset in GROUPS[group])
        # Combo fits one number, and translates every candidate to do so.
        most = size.choices.costly_train if step == "combo" else None
        return {split: rows.sample(most or len(rows)) for split, rows in found.items()}

    return bench.fitted(f"jiang/{group}/{name}", splits, load(size.tuned_model), name=name, **options)


@cache
def _splits(bench: Bench, dataset: str) -> Splits:
    model = load(bench.size.tuned_model)
    if dataset in GROUPS["choices"]:
        return bench.collect(model, dataset, bench.size.choices)
    # The default grader would pass any long span that holds the answer.
    return bench.collect(model, dataset, bench.size.spans, "f1")
