"""A general probe from public questions: the recipe of the ready-made probes, and of `fit` without data."""

import csv
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice
from math import ceil
from pathlib import Path

import torch

from i2_hf.collection.collector import Collector, Decoding
from i2_hf.collection.dataset import StateDataset
from i2_hf.collection.pairs import Pair, with_pairs, worded
from i2_hf.data.calibrated_math import generate_rows
from i2_hf.data.example import Example
from i2_hf.data.loading import Data, load_data
from i2_hf.data.splits import deal
from i2_hf.errors import TruncationWarning
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.prompting.prompts import PromptSettings

MAX_NEW_TOKENS = 64
# A general probe meets questions unlike its own, so it leans more on the log-probability and less on any
# one state. On validation rows each of the two adds about .01 AUROC, and `length_power` .03 on chatty pairs.
SETTINGS, ARGUMENTS = {"logprob_weight": 1.3, "length_power": 0.5}, {"weight_decay": 2.0}
# Of the open questions, these shares are also sampled, and also asked under another system message.
_SAMPLED, _REPHRASED = 0.4, 0.12
_TEMPERATURE, _SAMPLES = 1.0, 2
_ANSWERS_A_QUESTION, _TOKENS_AN_ANSWER = 3, 30  # on average, with samples and pairs
_SYSTEM_MESSAGES = (
    "You are a helpful assistant.",
    "Answer in one full sentence.",
    "You are a friendly tutor. Keep it brief.",
    "You are a quiz bot. Give only the answer.",
)
# The facts' pairs teach the most, so few are spared. They are easy, and would flatter the test.
_SHARES_OF_FACTS = {"train": 0.85, "validation": 0.15}


@dataclass(frozen=True)
class Source:
    name: str
    licence: str
    rows: int
    read: Callable[[str, int], Iterator[Example]]  # from where it is, and how many are wanted
    hub_id: str = ""  # none for what this package holds
    folder: str = ""  # its name in a local copy
    open_questions: bool = True


@cache
def _facts() -> dict[str, tuple[str, str]]:
    """Each question's right and wrong answer. A language model wrote them for this project."""
    with Path(__file__).with_name("common_facts.csv").open(encoding="utf-8") as file:
        return {row["question"]: (row["right"], row["wrong"]) for row in csv.DictReader(file)}


def _common_facts(_: str, __: int) -> Iterator[Example]:
    return (Example(question, references=(right,)) for question, (right, _) in _facts().items())


def _arithmetic(_: str, count: int) -> Iterator[Example]:
    yield from load_data(list(generate_rows(count, max_digits=2)), ["train"]).examples


def _as_published(source: str, count: int) -> Iterator[Example]:
    yield from load_data(source, ["train"], limit=count).examples


def _without_options(source: str, _: int) -> Iterator[Example]:
    """The multiple-choice questions that can be asked, and graded, without their options."""
    for example in load_data(source, ["train"]).examples:
        question, needs_options = example.question, r"(?i)which|following|these|example|best|most|[^?]$"
        if not re.search(needs_options, question) and _is_brief(question, 22, example.references[0], 2):
            yield Example(question, references=example.references)


def _without_passages(source: str, count: int) -> Iterator[Example]:
    """HaluEval's questions, from HotpotQA. Most are about obscure people and works."""
    for example in load_data(source, ["data"], limit=4 * count).examples:
        question, answer = example.question.strip(), example.response or ""
        guessable = " or " in question or answer.lower() in ("yes", "no")
        if example.mark and not guessable and _is_brief(question, 16, answer, 3):
            yield Example(question, references=(answer,))


def _is_brief(question: str, question_words: int, answer: str, answer_words: int) -> bool:
    return len(question.split()) <= question_words and len(answer.split()) <= answer_words


FACTS = Source("Common facts", "Apache-2.0", 442, _common_facts)
SOURCES = (
    FACTS,
    Source("TriviaQA", "Apache-2.0", 1000, _as_published, "mandarjoshi/trivia_qa:rc.nocontext", "trivia_qa"),
    Source("HotpotQA", "CC BY-SA 4.0", 250, _without_passages, "pminervini/HaluEval:qa", "halueval_qa"),
    Source("ARC-Easy", "CC BY-SA 4.0", 100, _without_options, "allenai/ai2_arc:ARC-Easy", "arc_easy"),
    Source("CalibratedMath", "Apache-2.0", 100, _arithmetic, open_questions=False),
    Source("CommonsenseQA", "MIT", 120, _as_published, "tau/commonsense_qa", "commonsense_qa", False),
    Source("SQuAD", "CC BY-SA 4.0", 30, _as_published, "rajpurkar/squad", "squad", False),
)

Questions = dict[Source, list[Example]]


def load_questions(copies: Path | None = None, scale: float = 1.0, limit: int | None = None) -> Questions:
    """From the Hub, or from a folder of `copies`. A question that two sources hold goes to the first.

    A `scale` below 1 takes that share of each source, and `limit` at most that many questions.
    """
    questions: Questions = {}
    seen: set[str] = set()
    for source in SOURCES:
        count = min(ceil(scale * source.rows), limit or source.rows)
        read = source.read(str(copies / source.folder) if copies else source.hub_id, source.rows)
        questions[source] = [example for example in islice(read, count) if example.identity not in seen]
        seen |= {example.identity for example in questions[source]}
    return questions


@torch.no_grad()
def estimate(model: InternalInspectorForCausalLM, limit: int | None) -> tuple[int, float]:
    """About how many answers the recipe has, and how many seconds they take, from one timed pass."""
    rows = _ANSWERS_A_QUESTION * sum(min(source.rows, limit or source.rows) for source in SOURCES)
    ids = torch.ones(4 if model.device.type == "cpu" else 32, 32, dtype=torch.long, device=model.device)
    model.language_model(ids[:1, :2])  # The first pass is slow.
    start = time.perf_counter()
    model.language_model(ids).logits.sum().item()
    return rows, (time.perf_counter() - start) / ids.numel() * rows * _TOKENS_AN_ANSWER


def collect_recipe(
    model: InternalInspectorForCausalLM,
    questions: Questions,
    shares: Mapping[str, float],
    seed: int = 0,
    cache_dir: Path | None = None,
    max_new_tokens: int | None = None,
) -> dict[str, StateDataset]:
    """The splits to train on. The facts are in the training and validation splits alone."""

    def answered(examples: list[Example], decoding: Decoding) -> StateDataset:
        collector = Collector(model, "auto", cache_dir, max_new_tokens or MAX_NEW_TOKENS, decoding)
        with warnings.catch_warnings(action="ignore", category=TruncationWarning):  # A few samples ramble.
            return collector.collect(Data([*examples]))

    # These are the samples that `--grader agreement` draws, so the two share a cache.
    greedy, sampled = Decoding(), Decoding(_TEMPERATURE, _SAMPLES, ~seed)
    splits: dict[str, StateDataset] = {}
    prompts: dict[str, PromptSettings] = {}
    for source, examples in questions.items():
        open_questions = len(examples) if source.open_questions else 0
        first, again = round(_SAMPLED * open_questions), round(_REPHRASED * open_questions)
        rows = answered(examples[first:], greedy) + answered(examples[:first], sampled)
        if source is FACTS:
            asked = rows.where(lambda row: not row.temperature).rows
            rows += worded(model, rows, [Pair(row, *_facts()[row.example.question]) for row in asked])
        rows += answered(_rephrased(examples[:again]), greedy)
        prompts |= rows.provenance.prompts
        for name, indices in deal(rows.groups, _SHARES_OF_FACTS if source is FACTS else shares, seed).items():
            split = rows.select(indices)
            if name == "train":
                split = with_pairs(model, split)
            splits[name] = splits.get(name, rows[:0]) + split

    made = replace(rows.provenance, prompts=prompts, data=[source.name for source in questions])
    return {name: replace(split, provenance=made) for name, split in splits.items()}


def _rephrased(examples: Sequence[Example]) -> list[Example]:
    return [
        replace(example, history=({"role": "system", "content": system},))
        for example, system in zip(examples, cycle(_SYSTEM_MESSAGES))
    ]
