"""Examples -> labelled answers with cached features."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from i2_hf.backends.identity import describe, digest
from i2_hf.backends.requests import Choose
from i2_hf.claims.evidence import find_evidence
from i2_hf.collection.cache import StateCache, default_folder
from i2_hf.collection.cached_backend import CachedBackend
from i2_hf.collection.dataset import Answered, Provenance, StateDataset
from i2_hf.data.example import Example
from i2_hf.data.loading import Data
from i2_hf.data.splits import find_groups
from i2_hf.errors import DataError, DataWarning, SettingError, TruncationWarning
from i2_hf.inference.request_builder import RequestBuilder, samplings, training_generation_config
from i2_hf.labeling.base import Response
from i2_hf.labeling.sources import GraderChoice, find_labeler, label_responses
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.prompting.logged import logged_settings
from i2_hf.prompting.prompts import Prompt, PromptSettings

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
        self.builder = self._builder(model, max_new_tokens, prompts or {})
        self.cache = StateCache(Path(cache_dir or default_folder()), digest(model.language_model))

    def collect(self, data: Data, for_training: bool = False) -> StateDataset:
        """Answers that the labeler could not label stay, unless they are `for_training`."""
        examples, groups = data.examples, find_groups(data.examples)
        if for_training:
            self.builder = self._builder(self.model, self.max_new_tokens, self._logged_prompts(examples))
        support = self._labels_support(examples)
        self.builder.checks_support = support and self.model.config.sentences
        if for_training and self.labeler.needs_references and len(examples) >= 4 * _PILOT_ROWS:
            for example in examples:
                self.builder.request(example)  # A row that is too long fails now, and not after the pilot.
            spread = slice(None, None, len(examples) // _PILOT_ROWS + 1)
            _check_both_kinds(self.answer(examples[spread], groups[spread], "Sampling"), "sampled answers")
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
        tasks = dict.fromkeys(example.task for example in examples)
        prompts = {task: self.builder.prompter(task).prompt.to_dict() for task in tasks}
        provenance = Provenance(
            describe(self.model.language_model), prompts, data.names, self.labeler, self.cache, support
        )
        return StateDataset(rows, self.builder.reader.spec, provenance)

    def answer(
        self, examples: Sequence[Example], groups: Sequence[str], label: str = "Answering"
    ) -> list[Answered]:
        """Each example's answers in turn, the greedy one first."""
        decoding, builder = self.decoding, self.builder
        asked, requests = [], []
        for example, group in zip(examples, groups, strict=True):
            count = decoding.samples if example.response is None else 0
            sampled = samplings(example, decoding.temperature, count, decoding.seed)
            requests += builder.requests(example, [None, *sampled])
            asked.append((example, group, example.temperature))
            asked += [(example, group, sampling.temperature) for sampling in sampled]
        results = CachedBackend(self.cache, builder.reader, label).store(requests)

        others, responses = self._samples(examples), []
        for (example, _, _), request, (completion, _) in zip(asked, requests, results, strict=True):
            text = builder.text(example, request, completion)
            sentences = completion.offsets(text) if builder.reader.spec.kinds else None
            responses.append(
                Response(example, text, sentences, isinstance(request, Choose), others[id(example)])
            )
        labels = label_responses(self.labeler, responses, self.cache.root, str(builder.reader.device))
        return [
            Answered(example, response.text, completion, found, stored, group, temperature)
            for (example, group, temperature), response, (completion, stored), found in zip(
                asked, responses, results, labels, strict=True
            )
        ]

    def _labels_support(self, examples: Sequence[Example]) -> bool:
        """A trained probe stays what it is. For a new one, most rows must be labelled by their evidence."""
        config = self.model.config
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
        asked = [
            (example, request)
            for example in examples
            if not example.gradable
            for request in self.builder.requests(
                replace(example, response=None),
                samplings(example, 1.0, self.labeler.samples, ~self.decoding.seed),
            )
        ]
        results = CachedBackend(self.cache, self.builder.reader, "Sampling").store([r for _, r in asked])
        texts: dict[int, list[str]] = {id(example): [] for example in examples}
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
