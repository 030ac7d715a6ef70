"""Questions -> graded answers with cached features."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from i2_hf.capture.identity import describe, digest
from i2_hf.capture.requests import Choose, Request
from i2_hf.data.example import Example
from i2_hf.data.graders import Grader, GraderFunction
from i2_hf.data.loading import FOR_TRAINING, Data, load_data
from i2_hf.data.splits import deal, find_groups
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.cache import StateCache, default_folder
from i2_hf.training.dataset import Answered, Provenance, StateDataset
from i2_hf.training.filling import fill

SHARES = {"train": 0.7, "validation": 0.1, "calibration": 0.1, "test": 0.1}
# A guarantee is only as tight as its rows are many.
SHARES_TO_CERTIFY = {"train": 0.55, "validation": 0.1, "calibration": 0.25, "test": 0.1}
MIN_QUESTIONS = 20
# A long run first tries this many rows, to stop early if the labels can teach nothing.
_PILOT_ROWS = 256


def collect_states(
    model: InternalInspectorForCausalLM,
    dataset: Any,
    *,
    grader: str | GraderFunction = "auto",
    shares: Mapping[str, float] = SHARES,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    **reading: Any,
) -> dict[str, StateDataset]:
    """Answer the questions, grade the answers, cache their features, and split them by question.

    Args:
        dataset: a file, a folder of splits, a Hub id, a `Dataset`, a list of dicts, or a list of those.
        grader: a name from docs/data.md, or a function of `(answer, references)`.
        shares: each split's share of the rows.
        seed: decides which question goes to which split.
        cache_dir: where answers and features are kept. The same call resumes from it.
        max_new_tokens: the length limit of an answer, in place of each task's own.
        reading: `limit`, `task`, `columns`, `split` and `dataset_config`; see docs/data.md.
    """
    data = load_data(dataset, FOR_TRAINING, **reading).gradable()
    splits = plan_splits(data.examples, shares, seed)
    collector = Collector(model, grader, cache_dir, max_new_tokens)
    answered = collector.collect(data, for_training=True)
    return {name: answered.select(rows) for name, rows in splits.items()}


def plan_splits(examples: Sequence[Example], shares: Mapping[str, float], seed: int) -> dict[str, list[int]]:
    """Row numbers by split, or the error that makes training pointless. It needs no model."""
    if not shares or min(shares.values()) < 0 or not sum(shares.values()):
        raise ValueError(f"shares maps each split to a positive share, got {dict(shares)}.")
    groups = find_groups(examples)
    if len(set(groups)) < MIN_QUESTIONS:
        raise ValueError(
            f"Too few rows: training needs at least {MIN_QUESTIONS} different questions or "
            f"conversations, and this data has {len(set(groups))}. A few hundred give a useful probe."
        )
    marks = {example.mark for example in examples}
    if marks in ({True}, {False}):
        raise ValueError(
            f"All {len(examples):,} responses are marked {'right' if marks.pop() else 'wrong'}. "
            "A probe learns from both right and wrong answers."
        )
    return deal(groups, shares, seed)


class Collector:
    """Answers and grades with one model, through the cache."""

    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        grader: str | GraderFunction | Grader,
        cache_dir: str | os.PathLike[str] | None,
        max_new_tokens: int | None,
    ) -> None:
        self.model, self.asker = model, model._asker(max_new_tokens)
        self.grade = grader if isinstance(grader, Grader) else Grader(grader)
        self.cache = StateCache(Path(cache_dir or default_folder()), digest(model.language_model))

    def collect(self, data: Data, for_training: bool = False) -> StateDataset:
        examples = data.examples
        requests = [self.asker.request(example) for example in examples]
        self.model._cautions.supplied_answers(examples)
        groups = find_groups(examples)
        if for_training and len(examples) >= 4 * _PILOT_ROWS:
            spread = slice(None, None, len(examples) // _PILOT_ROWS + 1)
            pilot = self._answer(examples[spread], requests[spread], groups[spread], "Sampling")
            _check_both_kinds(pilot, "sampled answers")
        rows = self._answer(examples, requests, groups, "Answering")

        if cut := sum(not row.completion.stopped for row in rows):
            warnings.warn(
                f"{cut:,} of {len(rows):,} answers were cut off by the length limit, and are "
                "graded as they stand. To let them finish, raise --max-new-tokens.",
                stacklevel=3,
            )
        if for_training:
            _check_both_kinds(rows, "answers")
        tasks = dict.fromkeys(example.task for example in examples)
        prompts = {task: self.asker.prompter(task).prompt.to_dict() for task in tasks}
        made_by = describe(self.model.language_model)
        provenance = Provenance(made_by, prompts, data.names, self.grade, self.cache)
        return StateDataset(rows, self.asker.reader.spec, provenance)

    def _answer(
        self, examples: list[Example], requests: list[Request], groups: list[str], label: str
    ) -> list[Answered]:
        results = fill(self.cache, self.asker.reader, requests, label)
        rows = []
        for example, request, group, result in zip(examples, requests, groups, results, strict=True):
            completion, stored = result
            text = self.asker.text(example, request, completion)
            correct = self.grade(example, text, chosen=isinstance(request, Choose))
            rows.append(Answered(example, text, completion, correct, stored, group))
        return rows


def _check_both_kinds(rows: Sequence[Answered], what: str) -> None:
    if len({row.correct for row in rows}) > 1:
        return
    shown = "; ".join(f"{row.text[:60]!r} for {row.example.references[:2]}" for row in rows[:3])
    verdict, fix = (
        ("right", "Use harder questions, or a stricter grader")
        if rows[0].correct
        else ("wrong", "Check the references, the grader and the prompt, or use easier questions")
    )
    raise ValueError(
        f"All {len(rows):,} {what} were graded {verdict}, and a probe learns from both right and "
        f"wrong ones. {fix}. The model said {shown}."
    )
