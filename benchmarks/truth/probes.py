"""The ready-made probes for short answers, and what their pairs add."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.paper.cells import Cell, Study
from benchmarks.truth.measures import FACTS, measure
from i2_hf import InternalInspectorForCausalLM, probe_path
from i2_hf.collection import recipe
from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.training.fitting import train_quietly


class ReadyMade(NamedTuple):
    model: str
    # The shares of the recipe's questions and of the test sets that two CPU cores have time for.
    training: float
    testing: float


PROBES = {
    "smollm2-135m-instruct": ReadyMade("HuggingFaceTB/SmolLM2-135M-Instruct", 0.7, 0.6),
    "smollm2-360m-instruct": ReadyMade("HuggingFaceTB/SmolLM2-360M-Instruct", 1, 1),
    "smollm2-1.7b-instruct": ReadyMade("HuggingFaceTB/SmolLM2-1.7B-Instruct", 0.22, 0.3),
    "granite-4.0-350m": ReadyMade("ibm-granite/granite-4.0-350m", 0.45, 0.5),
}
MAIN = "smollm2-360m-instruct"
SHARES = {"train": 0.75, "validation": 0.1, "calibration": 0.15}
# Whether a variant keeps the sources beside TriviaQA, and whether it keeps the pairs.
VARIANTS = {
    "TriviaQA": (False, False),
    "TriviaQA, with pairs": (False, True),
    "The whole recipe, without pairs": (True, False),
}


@cache
def collected(name: str, data: Path) -> tuple[InternalInspectorForCausalLM, dict[str, StateDataset]]:
    """An untrained probe, and the recipe's rows for it."""
    model = InternalInspectorForCausalLM.from_base_model(PROBES[name].model, **recipe.SETTINGS)
    return model, recipe.collect_recipe(model, recipe.load_questions(data, PROBES[name].training), SHARES)


def from_trivia(row: Answered) -> bool:
    return "trivia_qa" in row.example.origin


def cells(data: Path) -> Study:
    @cache
    def shipped(name: str) -> InternalInspectorForCausalLM:
        return InternalInspectorForCausalLM.from_pretrained(probe_path(name))

    @cache
    def variant(name: str, label: str) -> InternalInspectorForCausalLM:
        (blank, splits), (others, pairs) = collected(name, data), VARIANTS[label]
        # TriviaQA alone stands for a user's own data, so it has the default settings.
        settings, arguments = (recipe.SETTINGS, recipe.ARGUMENTS) if others else ({}, {})
        model = type(blank).from_base_model(blank.language_model, blank.tokenizer, **settings)
        kept = {
            split: rows.where(lambda row: (others or from_trivia(row)) and (pairs or not row.made_up))
            for split, rows in splits.items()
        }
        train_quietly(model, kept, **arguments)
        return model

    def cell(model: Callable[[], InternalInspectorForCausalLM], compute: Callable[..., Cell]) -> Cell:
        return compute(model())

    for name, probe in PROBES.items():
        for test, compute in measure(data, probe.testing):
            yield f"probes/{name}/{test}", partial(cell, partial(shipped, name), compute)
            for label in VARIANTS if name == MAIN else list(VARIANTS)[-1:]:
                if test in ("TriviaQA", "SciQ", "Obscure entities", FACTS):
                    yield (
                        f"pairs/{name}/{label}/{test}",
                        partial(cell, partial(variant, name, label), compute),
                    )
