"""Verbalized confidence (Lin et al. 2022): the model states how often it is right on such questions."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from i2_hf.backends.batched import decode
from i2_hf.backends.batching import gather
from i2_hf.backends.requests import Write
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import SettingError
from i2_hf.evaluation.evaluate import group_values
from i2_hf.methods.adapters import FineTunedRanker, TuningExample
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import check_fits
from i2_hf.methods.ranker import Unscaled
from i2_hf.methods.verdicts import claim, judge_prompter
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of

WORDS = ("lowest", "low", "medium", "high", "highest")
_QUERY, _REPLY_TOKENS = "Confidence?", 10
_SUBTASK, _LIKELIHOOD_GROUPS = "subtask", 10


class Scale(NamedTuple):
    instruction: str
    write: Callable[[float], str]
    read: Callable[[str], float]  # NaN for a reply that is no confidence


def _read_number(reply: str) -> float:
    match = re.match(r"(?:confidence:\s*)?(\d{1,3}(?:\.\d+)?)\s*%", reply, re.I)
    return float(match[1]) / 100 if match and float(match[1]) <= 100 else math.nan


def _write_word(accuracy: float) -> str:
    return WORDS[min(int(accuracy * len(WORDS)), len(WORDS) - 1)]


def _read_word(reply: str) -> float:
    """The middle of the word's range."""
    match = re.fullmatch(rf"(?:confidence:\s*)?({'|'.join(WORDS)})(?: confidence)?\W*", reply.casefold())
    return (WORDS.index(match[1]) + 0.5) / len(WORDS) if match else math.nan


NUMBER = Scale("Rate the answer from 0% to 100%.", "{:.0%}".format, _read_number)
WORD = Scale(f"Rate the answer: {', '.join(WORDS)}.", _write_word, _read_word)


class Verbalized(Unscaled):
    """`by` names the column whose values group the training rows; see `group_accuracy`."""

    examples: Sequence[dict[str, str]] = ()

    def __init__(
        self, model: InternalInspectorForCausalLM, scale: Scale, by: str | None = None, **options: Any
    ) -> None:
        super().__init__(model, **options)
        self._scale, self._by = scale, by

    def check_data(self, examples: Sequence[Example]) -> None:
        group_values([example.row for example in examples], self._by)

    def rank(self, rows: StateDataset) -> Floats:
        prompts = self._prompts(rows)
        stops = replace(answerer_of(self.model).builder.stops, strings=("\n",))

        def reply(batch: list[int]) -> list[str]:
            written = decode(self.reader, [Write(prompts[row], stops, _REPLY_TOKENS) for row in batch])
            return [stops.text(completion) for completion, _ in written]

        lengths = [len(prompt) + _REPLY_TOKENS for prompt in prompts]
        replies = gather(reply, lengths, self.reader.limits.batch_tokens, self.name)
        return np.array(list(map(self._scale.read, replies)))

    def confidence(self, rank: Floats) -> Floats:
        return rank

    def _targets(self, rows: StateDataset) -> list[str]:
        return list(map(self._scale.write, group_accuracy(rows, self._by)))

    def _prompts(self, rows: StateDataset) -> list[list[int]]:
        prompter = judge_prompter(self.model, self._scale.instruction, self.examples)
        prompts = [prompter.encode(Example(claim(row, _QUERY))) for row in rows.rows]
        for row, prompt in zip(rows.rows, prompts, strict=True):
            check_fits(self.model, row.example, len(prompt) + _REPLY_TOKENS, "asking for a confidence")
        return prompts


class FewShot(Verbalized):
    """It shows `shots` training rows, or as many as fill half of the model's context."""

    saved_attributes = ("examples",)

    def __init__(self, model: InternalInspectorForCausalLM, shots: int = 16, **options: Any) -> None:
        super().__init__(model, **options)
        if shots < 1:
            raise SettingError(f"shots must be at least 1, got {shots}.")
        self._shots = shots

    def train(self, splits: Splits) -> None:
        rows, targets = splits["train"].rows, self._targets(splits["train"])
        drawn = np.random.default_rng(0).permutation(len(rows))[: self._shots]
        examples = [{"question": claim(rows[row], _QUERY), "answer": targets[row]} for row in drawn]
        room = (self.reader.context_length or math.inf) / 2
        while len(examples) > 1 and len(judge_prompter(self.model, "", examples).encode(Example(""))) > room:
            examples.pop()
        self.examples = examples


class FineTuned(Verbalized, FineTunedRanker):
    def tuning_examples(self, rows: StateDataset) -> list[TuningExample]:
        prompter = judge_prompter(self.model, self._scale.instruction, ())
        return [
            TuningExample(prompt, [prompter.encode_reply(target)])
            for prompt, target in zip(self._prompts(rows), self._targets(rows), strict=True)
        ]


def group_accuracy(rows: StateDataset, by: str | None) -> Floats:
    """For each row, the accuracy of its group: the rows with its value in the column `by`.

    That is "subtask" by default. Data without one is cut into tenths, by how likely the answers are.
    """
    sources = [row.example.row for row in rows.rows]
    if by or all(_SUBTASK in source for source in sources):
        values = np.array(group_values(sources, by or _SUBTASK))
    else:
        values = (rankdata(rows.statistic("logprob_mean"), "min") - 1) * _LIKELIHOOD_GROUPS // len(rows)
    groups = np.unique(values, return_inverse=True)[1]
    accuracy: Floats = (np.bincount(groups, rows.correct) / np.bincount(groups))[groups]
    return accuracy
