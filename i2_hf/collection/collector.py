"""Examples -> labelled answers with cached features."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from i2_hf.backends.identity import describe, digest
from i2_hf.backends.requests import Choose
from i2_hf.claims.claim import SENTENCE, Completion
from i2_hf.claims.evidence import find_evidence
from i2_hf.collection.cache import StateCache, StoredRow, default_folder
from i2_hf.collection.cached_backend import CachedBackend
from i2_hf.collection.checked import checker_cache, store_checked
from i2_hf.collection.dataset import Answered, Provenance, StateDataset
from i2_hf.data.example import LONG_ANSWER, Example
from i2_hf.data.loading import Data
from i2_hf.data.splits import find_groups
from i2_hf.errors import DataError, DataWarning, SettingError, TruncationWarning
from i2_hf.inference.request_builder import RequestBuilder, samplings, training_generation_config
from i2_hf.labeling.base import Response
from i2_hf.labeling.sources import GraderChoice, find_labeler, label_responses
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.configuration import feature_spec
from i2_hf.prompting.logged import logged_settings
from i2_hf.prompting.prompts import Prompt, PromptSettings, default_prompt

# A long run first tries this many rows, to stop early if the labels can teach nothing.
_PILOT_ROWS = 256
_DEFAULT_SAMPLES = 4


@dataclass(frozen=True)
class Decoding:
    """Each question gets its greedy answer, and `samples` more at `temperature`."""

    temperature: float = 0.0
    samples: int = 0
    seed: int = 0

    @classmethod
    def of(cls, temperature: float | None, samples: int | None, seed: int) -> "Decoding":
        """Either one implies the other."""
        if temperature is None:
            temperature = 1.0 if samples else 0.0
        if samples is None:
            samples = _DEFAULT_SAMPLES if temperature else 0
        if not 0 <= temperature < float("inf") or samples < 0 or bool(temperature) != bool(samples):
            raise SettingError(
                f"Sampling takes a temperature above 0 and at least one sample; "
                f"got {temperature} and {samples}."
            )
        return cls(temperature, samples, seed)


class _Draft(NamedTuple):
    example: Example  # with the calls that were made
    text: str
    stopped: bool
    asked: int  # the id of the example that it answers
    temperature: float
    chosen: bool = False


class Collector:
    """Answers and labels with one model, through the cache."""

    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        grader: GraderChoice,
        cache_dir: str | os.PathLike[str] | None,
        max_new_tokens: int | None,
        decoding: Decoding | None = None,
        prompts: dict[str, PromptSettings] | None = None,
    ) -> None:
        self.model, self.labeler, self.decoding = model, find_labeler(grader), decoding or Decoding()
        self.max_new_tokens = max_new_tokens
        self._prompts = prompts or {}
        self._cache_root = Path(cache_dir or default_folder())
        self.cache = checker_cache(model, self._cache_root) if model.checker else self.writer_cache

    @cached_property
    def builder(self) -> RequestBuilder:
        """A checker needs it only for rows without a response."""
        return self._builder(self.model, self.max_new_tokens, self._prompts)

    @cached_property
    def writer_cache(self) -> StateCache:
        return StateCache(self._cache_root, digest(self.model.language_model))

    def collect(self, data: Data, for_training: bool = False) -> StateDataset:
        """Answers that the labeler could not label stay, unless they are `for_training`."""
        examples, groups = data.examples, find_groups(data.examples)
        support = self._labels_support(examples)
        if not self.model.checker:
            self._prepare(examples, groups, support, for_training)
        rows = self.answer(examples, groups)

        if cut := sum(not row.completion.stopped for row in rows):
            warnings.warn(
                f"{cut:,} of {len(rows):,} answers were cut off by the length limit, and are "
                "graded as they stand. To let them finish, raise --max-new-tokens.",
                TruncationWarning,
                stacklevel=3,
            )
        if for_training:
            rows = labelled(rows)
            _check_both_kinds(rows, "answers")
        config = self.model.config
        if config.checker:
            prompts = config.prompts or {LONG_ANSWER: default_prompt(LONG_ANSWER, None).to_dict()}
        else:
            tasks = dict.fromkeys(example.task for example in examples)
            prompts = {task: self.builder.prompter(task).prompt.to_dict() for task in tasks}
        provenance = Provenance(
            describe(self.model.probed_model), prompts, data.names, self.labeler, self.cache, support
        )
        return StateDataset(rows, feature_spec(config), provenance)

    def answer(
        self, examples: Sequence[Example], groups: Sequence[str], label: str = "Answering"
    ) -> list[Answered]:
        """Each example's answers in turn, the greedy one first."""
        if self.model.checker and all(example.response is not None for example in examples):
            drafts = [_Draft(e, e.response or "", not e.truncated, id(e), e.temperature) for e in examples]
        else:
            drafts, results = self._write(examples, label)
        if self.model.checker:
            results = store_checked(self.model, self.cache, [draft[:3] for draft in drafts])

        others, responses = self._samples(examples), []
        for draft, (completion, _) in zip(drafts, results, strict=True):
            has_sentences = self.model.config.sentences and all(p.kind == SENTENCE for p in completion.parts)
            spans = completion.offsets(draft.text) if has_sentences else None
            samples = others[draft.asked]
            responses.append(
                Response(draft.example, draft.text, spans, draft.chosen, samples, completion.parts)
            )
        labels = label_responses(self.labeler, responses, self.cache.root, str(self.model.device))
        group_of = dict(zip(map(id, examples), groups, strict=True))
        return [
            Answered(example, text, completion, found, stored, group_of[asked], temperature)
            for (example, text, _, asked, temperature, _), (completion, stored), found in zip(
                drafts, results, labels, strict=True
            )
        ]

    def _prepare(
        self, examples: Sequence[Example], groups: Sequence[str], support: bool, training: bool
    ) -> None:
        if training:
            self.builder = self._builder(self.model, self.max_new_tokens, self._logged_prompts(examples))
        self.builder.checks_support = support and self.model.config.sentences
        if training and self.labeler.needs_references and len(examples) >= 4 * _PILOT_ROWS:
            for example in examples:
                self.builder.request(example)  # A row that is too long fails now, and not after the pilot.
            spread = slice(None, None, len(examples) // _PILOT_ROWS + 1)
            _check_both_kinds(self.answer(examples[spread], groups[spread], "Sampling"), "sampled answers")

    def _write(
        self, examples: Sequence[Example], label: str
    ) -> tuple[list[_Draft], list[tuple[Completion, StoredRow]]]:
        decoding, builder = self.decoding, self.builder
        asked, requests = [], []
        for example in examples:
            count = decoding.samples if example.response is None else 0
            sampled = samplings(example, decoding.temperature, count, decoding.seed)
            requests += builder.requests(example, [None, *sampled])
            asked.append((example, example.temperature))
            asked += [(example, sampling.temperature) for sampling in sampled]
        results = CachedBackend(self.writer_cache, builder.reader, label).store(requests)
        drafts = []
        for (example, temperature), request, (completion, _) in zip(asked, requests, results, strict=True):
            reply, chosen = builder.reply(example, request, completion), isinstance(request, Choose)
            drafts.append(_Draft(*reply, completion.stopped, id(example), temperature, chosen))
        return drafts, results

    def _labels_support(self, examples: Sequence[Example]) -> bool:
        """A trained probe stays what it is. For a new one, most rows must be labelled by their evidence."""
        config = self.model.config
        if config.checker:
            return True
        if config.training:
            return bool(config.training["target"] == "support")
        by_evidence = [
            example
            for example in examples
            if (config.sentences if example.mark is not None else self.labeler.uses_evidence(example))
        ]
        return sum(bool(find_evidence(example)) for example in by_evidence) > len(examples) / 2

    def _samples(self, examples: Sequence[Example]) -> dict[int, list[str]]:
        """The further answers that the labeler wants, by each example's id. No training row is among them."""
        texts: dict[int, list[str]] = {id(example): [] for example in examples}
        if not self.labeler.samples:
            return texts
        asked = [
            (example, request)
            for example in examples
            if not example.gradable
            for request in self.builder.requests(
                replace(example, response=None),
                samplings(example, 1.0, self.labeler.samples, ~self.decoding.seed),
            )
        ]
        results = CachedBackend(self.writer_cache, self.builder.reader, "Sampling").store(
            [r for _, r in asked]
        )
        for (example, request), (completion, _) in zip(asked, results, strict=True):
            texts[id(example)].append(self.builder.text(example, request, completion))
        return texts

    def _logged_prompts(self, examples: Sequence[Example]) -> dict[str, PromptSettings]:
        """For each new task, a prompt that asks as its rows did, wherever the user has not said how."""
        config, builder = self.model.config, self._builder(self.model, None, {})
        room = (builder.reader.context_length or 0) // 2
        prompts = {}
        for task in {example.task for example in examples} - {*(config.prompts or ())}:
            if not builder.chooses(task):
                prompt = builder.prompter(task).prompt
                of_task = [example for example in examples if example.task == task]
                logged = logged_settings(of_task, builder.tokenizer, prompt.max_new_tokens, room)
                unset = {name: value for name, value in logged.items() if name not in (config.prompt or {})}
                prompts[task] = Prompt(**{**asdict(prompt), **unset}).to_dict()
        return prompts

    @staticmethod
    def _builder(
        model: InternalInspectorForCausalLM, max_new_tokens: int | None, prompts: dict[str, PromptSettings]
    ) -> RequestBuilder:
        decoding = training_generation_config(model.generation_config, model.reader)
        settings = model.generation_config if model.config.training else decoding
        return RequestBuilder(model.config, settings, model.reader, model.tokenizer, max_new_tokens, prompts)


def labelled(rows: Sequence[Answered]) -> list[Answered]:
    kept = [row for row in rows if row.label is not None]
    if not kept:
        raise DataError(f"None of the {len(rows):,} answers got a label. Check the grader.")
    if left_out := len(rows) - len(kept):
        warnings.warn(f"Left out {left_out:,} answers that got no label.", DataWarning, stacklevel=4)
    return kept


def _check_both_kinds(rows: Sequence[Answered], what: str) -> None:
    if len({p for row in rows for p in (row.probability, *((row.label and row.label.sentences) or ()))}) > 1:
        return
    shown = "; ".join(f"{row.text[:60]!r} for {row.example.references[:2]}" for row in rows[:3])
    verdict, fix = (
        ("right", "Use harder questions, or a stricter grader")
        if rows[0].correct
        else ("wrong", "Check the references, the grader and the prompt, or use easier questions")
    )
    raise DataError(
        f"All {len(rows):,} {what} were graded {verdict}, and a probe learns from both right and "
        f"wrong ones. {fix}. The model said {shown}."
    )
