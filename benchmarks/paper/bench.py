"""The models and rows of the studies, at a size for two CPU cores and at the paper's."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.paper import cells
from benchmarks.paper.cells import create_method
from i2_hf import InternalInspectorForCausalLM
from i2_hf.claims.claim import Completion
from i2_hf.collection.cache import default_folder
from i2_hf.collection.collector import Collector
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.loading import Data, load_data
from i2_hf.data.splits import deal
from i2_hf.methods import Method, load_method
from i2_hf.runtime.files import write_text

TASKS = {
    "trivia_qa": "TriviaQA",
    "mmlu": "MMLU",
    "commonsense_qa": "CommonsenseQA",
    "boolq": "BoolQ",
    "squad": "SQuAD",
    "openbookqa": "OpenBookQA",
}
DATASETS = TASKS | {"sciq": "SciQ"}
SHARES = {"train": 0.7, "validation": 0.15, "calibration": 0.15}
_LONG = ("boolq", "squad")

Splits = dict[str, StateDataset]


@dataclass(frozen=True)
class Rows:
    """How many are read of the train and of the test file. None reads them all."""

    train: int | None = None
    test: int | None = None
    # Methods that run the language model again get fewer.
    costly_train: int | None = None
    costly_test: int | None = None


@dataclass(frozen=True, eq=False)
class Size:
    model: str
    halueval_model: str
    short: Rows = field(default_factory=Rows)
    long: Rows = field(default_factory=Rows)
    halueval: dict[str, int] = field(default_factory=dict)
    paper_epochs: int = 12
    # The studies of Jiang et al. and Lin et al.
    tuned_model: str = ""
    tuning_epochs: int = 2
    choices: Rows = field(default_factory=Rows)
    spans: Rows = field(default_factory=Rows)
    trivia: Rows = field(default_factory=Rows)
    arithmetic: Rows = Rows(10_000, 2_000)
    digits: int = 5
    translator: str = "google/flan-t5-base"
    beams: int = 5

    def rows(self, dataset: str) -> Rows:
        return self.long if dataset in _LONG else self.short


_SMOL, _LLAMA = "HuggingFaceTB/SmolLM2-{}-Instruct", "meta-llama/Llama-2-7b-hf"
SIZES = {
    "small": Size(
        model=_SMOL.format("360M"),
        halueval_model=_SMOL.format("135M"),
        short=Rows(1500, 600, 200, 300),
        long=Rows(800, 400, 75, 120),
        halueval={"qa": 250, "dialogue": 150, "summarization": 40},
        paper_epochs=4,
        tuned_model=_SMOL.format("135M"),
        tuning_epochs=1,
        choices=Rows(330, 200, costly_train=60),
        spans=Rows(100, 70),
        trivia=Rows(800, 500),
        arithmetic=Rows(1000, 250),
        digits=2,
        translator="google/flan-t5-small",
        beams=3,
    ),
    "full": Size(model=_LLAMA, halueval_model=_LLAMA, tuned_model=_LLAMA),
}


@cache
def load(name: str) -> InternalInspectorForCausalLM:
    """A probe that reads every state, so that the cache serves every method and ablation."""
    placement = {"device_map": "auto"} if torch.accelerator.is_available() else {}
    return InternalInspectorForCausalLM.from_base_model(name, model_kwargs=placement, layers="all")


@dataclass(frozen=True)
class Bench:
    data: Path
    results: Path
    size: Size

    @property
    def model(self) -> InternalInspectorForCausalLM:
        return load(self.size.model)

    @cache  # noqa: B019  # One bench lives as long as the process.
    def splits(self, dataset: str) -> Splits:
        return self.collect(self.model, dataset, self.size.rows(dataset))

    def collect(
        self, model: InternalInspectorForCausalLM, dataset: str, rows: Rows, grader: str = "auto"
    ) -> Splits:
        train, test = (
            self.answer(
                model, f"{dataset}-{split}", load_data(self.data / dataset, [split], limit=limit), grader
            )
            for split, limit in (("train", rows.train), ("test", rows.test))
        )
        return dealt(train, SHARES) | {"test": test}

    def answer(
        self, model: InternalInspectorForCausalLM, label: str, data: Data, grader: str = "auto"
    ) -> StateDataset:
        """Answers are kept with the results, as rounding on other hardware would change a few."""
        data, collector = data.gradable(), Collector(model, grader, None, None)
        writer = f"answers/{model.config.base_model_name_or_path.rpartition('/')[2]}"
        label += f"-{len(data.examples)}"
        if kept := [Completion(*row) for row in cells.load(self.results, writer).get(label, ())]:
            collector.cache.add_answers(zip(map(collector.builder.request, data.examples), kept, strict=True))
        rows = collector.collect(data)
        if not kept:
            cells.save(self.results, f"{writer}/{label}", [astuple(row.completion)[:4] for row in rows.rows])
        return rows

    def folder(self, key: str) -> Path:
        """Where a fitted method is kept. It is too large to go with the results."""
        return default_folder() / "benchmarks" / self.results.name / key

    def fitted(
        self, key: str, splits: Callable[[], Splits], model: InternalInspectorForCausalLM, **options: Any
    ) -> tuple[Method, float]:
        """A method that serves several cells, and the seconds that it took to fit."""
        seconds = self.folder(key) / "seconds.json"
        if not seconds.exists():
            method, rows, start = create_method(model=model, **options), splits(), time.perf_counter()
            method.fit(rows).save(self.folder(key))
            write_text(seconds, str(time.perf_counter() - start))
        return load_method(self.folder(key), model), json.loads(seconds.read_text())

    def paper_training(self) -> dict[str, Any]:
        on_cpu = self.model.device.type == "cpu"
        mixed = self.model.dtype == torch.bfloat16
        return {"num_train_epochs": self.size.paper_epochs, "bf16": mixed, "use_cpu": on_cpu}


def dealt(rows: StateDataset, shares: dict[str, float]) -> Splits:
    plan = deal([row.group for row in rows.rows], shares, seed=0)
    return {name: rows.select(indices) for name, indices in plan.items()}


def mixed(parts: Iterable[Splits]) -> Splits:
    """The rows for fitting of several datasets."""
    parts = list(parts)
    prompts = {task: prompt for part in parts for task, prompt in part["train"].provenance.prompts.items()}
    first = parts[0]["train"]
    provenance = replace(first.provenance, prompts=prompts)
    # A few questions are in two datasets. Each goes to the first split that has it.
    splits, seen = {}, set()
    for split in SHARES:
        rows = [row for part in parts for row in part[split].rows if row.example.identity not in seen]
        seen |= {row.example.identity for row in rows}
        splits[split] = replace(first, rows=rows, provenance=provenance)
    return splits
