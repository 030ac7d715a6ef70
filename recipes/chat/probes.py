"""What each ready-made probe for chat is trained on."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.truth.test_sets import short_calls
from i2_hf import InternalInspectorForCausalLM
from i2_hf.collection import recipe
from i2_hf.collection.dataset import StateDataset
from i2_hf.collection.recipe.sources import Questions, Source
from i2_hf.data.example import Example
from i2_hf.data.loading import load_data
from recipes.chat import paragraphs


class ReadyMade(NamedTuple):
    """The shares and counts are those that two CPU cores have time for."""

    model: str
    training: float  # the share of the recipe's questions
    testing: float  # and of the test sets
    calls: bool = False
    thinks: bool = False  # whether it can. It then does so only on "/think".
    test_tokens: int | None = None  # without it, test answers run to their end


PROBES = {
    "smollm2-360m-instruct": ReadyMade("HuggingFaceTB/SmolLM2-360M-Instruct", 1, 0.6),
    "granite-4.0-350m": ReadyMade("ibm-granite/granite-4.0-350m", 1, 0.6, calls=True),
    "smollm2-1.7b-instruct": ReadyMade("HuggingFaceTB/SmolLM2-1.7B-Instruct", 0.2, 0.3),
    "smollm3-3b": ReadyMade("HuggingFaceTB/SmolLM3-3B", 0.25, 0.2, thinks=True, test_tokens=160),
}
SHARES = {"train": 0.85, "validation": 0.075, "calibration": 0.075}
_SETTINGS = recipe.SETTINGS | {"sentences": True, "whole_answers": True}
_MATCHED_PARAGRAPHS = 320


def untrained(name: str) -> InternalInspectorForCausalLM:
    prompt = {"chat_template_kwargs": {"enable_thinking": False}} if PROBES[name].thinks else None
    return InternalInspectorForCausalLM.from_base_model(PROBES[name].model, prompt=prompt, **_SETTINGS)


def questions(name: str, data: Path) -> Questions:
    probe = PROBES[name]
    matched = islice(paragraphs.matched(), round(probe.training * _MATCHED_PARAGRAPHS))
    found = recipe.load_questions(data, probe.training)
    found |= _source("Matched true and false paragraphs", matched, is_made_up=True)
    found |= _source("The model's own paragraphs", paragraphs.written_by(name, "train"))
    if probe.calls:
        found |= _source("BFCL", load_data(short_calls(data, "train"), ["train"]).examples)
    return found


def collect(model: InternalInspectorForCausalLM, name: str, data: Path) -> dict[str, StateDataset]:
    return recipe.collect_recipe(model, questions(name, data), SHARES)


def _source(name: str, examples: Iterable[Example], is_made_up: bool = False) -> Questions:
    """Made-up answers keep their topics as their sources."""
    named = [example if is_made_up else replace(example, source=name) for example in examples]
    return {Source(name, "Apache-2.0", len(named), lambda *_: iter(named), is_made_up=is_made_up): named}
