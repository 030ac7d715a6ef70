"""A question's candidates: which they are, and how likely the model finds each as its whole answer."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose
from i2_hf.data.example import EXTRACTIVE, MULTIPLE_CHOICE, SHORT_ANSWER, YES_NO, Example
from i2_hf.errors import DataError
from i2_hf.inference.request_builder import as_reply
from i2_hf.labeling.graders import Grader
from i2_hf.methods.adapters import TuningExample
from i2_hf.methods.candidates.candidate_set import CandidateSet
from i2_hf.methods.candidates.paraphrases import Paraphraser
from i2_hf.methods.candidates.retrieval import Retriever
from i2_hf.methods.candidates.spans import LONGEST, find_spans
from i2_hf.methods.passes import read_options
from i2_hf.methods.verdicts import check_fits
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of
from i2_hf.prompting.prompts import INSTRUCTIONS, Prompter
from i2_hf.runtime.progress import progress_bar

_BY_TEXT = "Answer with the text of the best option."


def check_candidates(examples: Sequence[Example]) -> None:
    for example in examples:
        if example.task == SHORT_ANSWER or (example.task == EXTRACTIVE and not example.context):
            raise DataError(
                f"{example.origin} has no candidates to pick from: it needs choices, a passage "
                "that holds the answer, or a yes or no."
            )


class Scorer:
    """`reader` is that of `model`, or of its fine-tuned twin."""

    def __init__(self, model: InternalInspectorForCausalLM, reader: StateReader, grade: Grader) -> None:
        self._model, self._reader, self._grade = model, reader, grade
        self._prompters = {
            task: answerer_of(model).builder.prompter(task) for task in (MULTIPLE_CHOICE, YES_NO, EXTRACTIVE)
        }
        # A candidate is scored by its text, as a letter has no paraphrase.
        if (prompt := self._prompters[MULTIPLE_CHOICE].prompt).system == INSTRUCTIONS[MULTIPLE_CHOICE]:
            self._prompters[MULTIPLE_CHOICE] = Prompter(replace(prompt, system=_BY_TEXT), model.tokenizer)

    def candidate_sets(
        self, examples: Sequence[Example], retriever: Retriever | None, paraphraser: Paraphraser | None
    ) -> list[CandidateSet]:
        asked = list(map(retriever, examples)) if retriever else examples
        found = self._candidates(examples, asked)
        others = paraphraser(text for own in found for text in own) if paraphraser else {}
        wordings = [_wordings(e, list(own), others) for e, own in zip(examples, found, strict=True)]
        scores = [{text: score for text, score in own.items() if score is not None} for own in found]
        self._add_scores(asked, [[text for one in own for text in one] for own in wordings], scores)
        return [
            CandidateSet(
                self._prompters[example.task].prompt.user_turn(asked[row]),
                list(found[row]),
                [self._is_right(example, text) for text in found[row]],
                [[scores[row][text] for text in one] for one in wordings[row]],
            )
            for row, example in enumerate(examples)
        ]

    def tuning_examples(self, examples: Sequence[Example], with_wrong: bool) -> list[TuningExample]:
        found = self._candidates(examples, examples) if with_wrong else [{} for _ in examples]
        tuning_examples = []
        for example, own in zip(examples, found, strict=True):
            wrong = [text for text in own if not self._is_right(example, text)]
            replies = [_reply(example, text) for text in (example.references[0], *wrong)]
            request = self._request(example, replies)
            tuning_examples.append(TuningExample(request.prompt, request.options))
        return tuning_examples

    def _candidates(
        self, examples: Sequence[Example], asked: Sequence[Example]
    ) -> list[dict[str, float | None]]:
        """Each question's candidates. Spans come with their scores, as the search gives those."""
        found: list[dict[str, float | None]] = []
        with progress_bar("Finding spans", sum(e.task == EXTRACTIVE for e in examples)) as progress:
            for example, shown in zip(examples, asked, strict=True):
                if example.task != EXTRACTIVE:
                    found.append(dict.fromkeys(("Yes", "No") if example.task == YES_NO else example.choices))
                    continue
                prompter, passage = self._prompters[EXTRACTIVE], example.context or ""
                prompt = prompter.encode(shown)
                check_fits(self._model, example, len(prompt) + LONGEST, "looking for spans")
                found.append({**find_spans(self._reader, prompter, prompt, passage)} or {passage: None})
                progress.update()
        return found

    def _add_scores(
        self, asked: Sequence[Example], replies: list[list[str]], scores: list[dict[str, float]]
    ) -> None:
        missing = {row: [text for text in own if text not in scores[row]] for row, own in enumerate(replies)}
        missing = {row: own for row, own in missing.items() if own}
        requests = [self._request(asked[row], own) for row, own in missing.items()]
        sums = read_options(
            self._reader,
            requests,
            lambda _, traces: torch.stack([t.logprobs.sum() for t in traces]),
            "Scoring",
        )
        for (row, own), values in zip(missing.items(), sums, strict=True):
            scores[row].update(zip(own, values.tolist(), strict=True))

    def _request(self, example: Example, replies: list[str]) -> Choose:
        prompter = self._prompters[example.task]
        options = list(map(prompter.encode_reply, replies))
        request = Choose(prompter.encode(example), options, list(map(len, replies)))
        check_fits(self._model, example, request.size, "scoring the candidates")
        return request

    def _is_right(self, example: Example, text: str) -> bool | None:
        """A mark is of the logged response, and says nothing of a candidate."""
        return self._grade(replace(example, mark=None), text, chosen=example.task == MULTIPLE_CHOICE)


def _reply(example: Example, text: str) -> str:
    return text if example.task == EXTRACTIVE else as_reply(text)


def _wordings(example: Example, candidates: list[str], paraphrases: dict[str, list[str]]) -> list[list[str]]:
    """For each candidate, itself and its paraphrases. One that reads as a rival would count for both."""
    wordings = []
    for text in candidates:
        rivals = {rival.casefold() for rival in candidates if rival != text}
        others = (other for other in paraphrases.get(text, ()) if other.casefold() not in rivals)
        wordings.append(list(dict.fromkeys(_reply(example, one) for one in (text, *others))))
    return wordings
