"""A probe for chat from public questions: the recipe of the ready-made probes, and of `fit` without data."""

import random
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from i2_hf.collection.answering import scorable
from i2_hf.collection.collector import Collector, Decoding, labelled
from i2_hf.collection.dataset import StateDataset
from i2_hf.collection.pairs import Pair, worded
from i2_hf.collection.recipe import written
from i2_hf.collection.recipe.chats import WORDY_HISTORIES
from i2_hf.collection.recipe.sources import COMMON_FACTS, SOURCES, Questions, load_questions
from i2_hf.data.example import LONG_ANSWER, SHORT_ANSWER, STRUCTURED, Example
from i2_hf.data.loading import Data
from i2_hf.data.splits import deal
from i2_hf.errors import DataWarning, TruncationWarning
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.prompting.prompts import PromptSettings, default_prompt

__all__ = ["ARGUMENTS", "SETTINGS", "SOURCES", "collect_recipe", "estimate", "load_questions"]

SETTINGS = {"length_power": 0.5}
ARGUMENTS = {"weight_decay": 2.0}
# An answer comes at the start of a reply, so training need not wait for the end of a long one.
_TRAINING_TOKENS = 96
_SAMPLED_SHARE, _TEMPERATURE, _SAMPLES = 0.2, 1.0, 2
_PAIRED_SHARE = 0.3  # of the questions on topics that the model answers rightly
_TOKENS_A_QUESTION = 100  # on average, with its samples and pairs


@torch.no_grad()
def estimate(model: InternalInspectorForCausalLM, limit: int | None) -> tuple[int, float]:
    """About how many answers the recipe has, and how many seconds they take, from one timed pass."""
    questions = sum(min(source.rows, limit or source.rows) for source in SOURCES)
    ids = torch.ones(4 if model.device.type == "cpu" else 32, 32, dtype=torch.long, device=model.device)
    model.language_model(ids[:1, :2])  # The first pass is slow.
    start = time.perf_counter()
    model.language_model(ids).logits.sum().item()
    return 2 * questions, (time.perf_counter() - start) / ids.numel() * questions * _TOKENS_A_QUESTION


def collect_recipe(
    model: InternalInspectorForCausalLM,
    questions: Questions,
    shares: Mapping[str, float],
    seed: int = 0,
    cache_dir: Path | None = None,
    max_new_tokens: int | None = None,
) -> dict[str, StateDataset]:
    """The splits to train on. Made-up answers are in the training split alone."""
    in_use = Collector(model, "auto", cache_dir, None).builder.prompter(LONG_ANSWER).prompt
    spared = default_prompt(LONG_ANSWER, None).max_new_tokens - _TRAINING_TOKENS
    in_training = replace(in_use, max_new_tokens=max(_TRAINING_TOKENS, in_use.max_new_tokens - spared))
    asking = dict.fromkeys([SHORT_ANSWER, LONG_ANSWER], in_training.to_dict())
    asking[STRUCTURED] = replace(
        in_training, max_new_tokens=in_training.max_new_tokens + _TRAINING_TOKENS
    ).to_dict()

    parts = []
    prompts: dict[str, PromptSettings] = {}
    with warnings.catch_warnings(action="ignore", category=TruncationWarning):
        for examples, decoding in _batches([e for some in questions.values() for e in some], seed):
            parts.append(
                Collector(model, "auto", cache_dir, max_new_tokens, decoding, asking).collect(
                    Data([*examples])
                )
            )
            prompts |= parts[-1].provenance.prompts
    rows = sum(parts[1:], parts[0])
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # A few replies are refusals.
        rows = scorable(model, replace(rows, rows=labelled(rows.rows)))

    made_up = {e.question for source, some in questions.items() if source.is_made_up for e in some}
    given = [replace(row, made_up=True) for row in rows.rows if row.example.question in made_up]
    own = rows.where(lambda row: row.example.question not in made_up)
    splits = {name: own.select(indices) for name, indices in deal(own.groups, shares, seed).items()}
    pairs = worded(model, rows, _pairs(splits["train"]))
    splits["train"] += pairs + replace(rows, rows=given)

    if model.config.sentences:  # Only then has an answer of any length a confidence.
        prompts |= dict.fromkeys(asking.keys() & prompts.keys(), in_use.to_dict())
    made = replace(rows.provenance, prompts=prompts, data=[source.name for source in questions])
    return {name: replace(split, provenance=made) for name, split in splits.items()}


def _batches(examples: Sequence[Example], seed: int) -> Iterator[tuple[list[Example], Decoding]]:
    """Answers of about one length go together, so that few wait for the longest."""
    alike = defaultdict(list)
    for example in examples:
        is_wordy = example.history in WORDY_HISTORIES
        is_drawn = random.Random(f"sampled {example.question}").random() < _SAMPLED_SHARE
        # Most greedy calls are right, and a call is short beside its prompt.
        is_sampled = example.task == STRUCTURED or (is_drawn and example.task == SHORT_ANSWER)
        alike[example.task, is_wordy, is_sampled].append(example)
    for (_, _, is_sampled), some in alike.items():
        yield some, Decoding(_TEMPERATURE, _SAMPLES, seed) if is_sampled else Decoding()


def _pairs(rows: StateDataset) -> Iterator[Pair]:
    """For every common fact, and for some of the other written questions."""
    facts = {
        fact.question: fact for file in ("common_facts.csv", "topics.csv") for fact in written.facts(file)
    }
    for row in rows.rows:
        if (fact := facts.get(row.example.question)) and not row.temperature and not row.completion.start:
            is_drawn = random.Random(f"paired {fact.question}").random() < _PAIRED_SHARE
            if fact.topic == COMMON_FACTS.name or (row.correct and is_drawn):
                yield Pair(row, fact.right[0], fact.wrong)
