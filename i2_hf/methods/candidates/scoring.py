"""A question's candidates: which they are, and how likely the model finds each as its whole answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose
from i2_hf.data.example import EXTRACTIVE, MULTIPLE_CHOICE, SHORT_ANSWER, YES_NO, Example
from i2_hf.errors import DataError
from i2_hf.inference.request_builder import as_reply
from i2_hf.labeling.graders import Grader
from i2_hf.methods.adapters import TuningExample
from i2_hf.methods.candidates.paraphrases import Paraphraser
from i2_hf.methods.candidates.retrieval import Retriever
from i2_hf.methods.candidates.spans import LONGEST, find_spans
from i2_hf.methods.passes import check_fits, read_options
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of
from i2_hf.prompting.prompts import INSTRUCTIONS, Prompter
from i2_hf.runtime.progress import progress_bar

_BY_TEXT = "Answer with the text of the best option."

_Found = dict[str, float | None]  # Spans come with their scores, as the search gives those.


@dataclass(frozen=True)
class CandidateSet:
    question: str  # the user's turn, as the model read it
    texts: list[str]
    correct: list[bool | None]
    scores: list[list[float]]  # for each candidate, the summed log-probability of each wording

    def logprobs(self, temperature: float = 1.0) -> Floats:
        """One softmax over all wordings, summed for each candidate.

        The temperature comes after the sum. Before it, a high one would favour the candidate with the
        most wordings, and so change the answer.
        """
        merged = np.array([np.logaddexp.reduce(wordings) for wordings in self.scores]) / temperature
        logprobs: Floats = merged - np.logaddexp.reduce(merged)
        return logprobs


def fit_temperature(candidate_sets: Sequence[CandidateSet]) -> float:
    """The one under which the right candidates are likeliest."""
    useful = [one for one in candidate_sets if any(one.correct) and not all(one.correct)]
    if not useful:
        raise DataError("No held-out question has both a right and a wrong candidate. Check the grader.")

    def loss(log_temperature: float) -> float:
        temperature = np.exp(log_temperature)
        return -sum(float(logsumexp(s.logprobs(temperature)[np.array(s.correct, bool)])) for s in useful)

    return float(np.exp(minimize_scalar(loss, bounds=(-3, 6), method="bounded").x))


def check_candidates(examples: Sequence[Example]) -> None:
    for example in examples:
        if example.task == SHORT_ANSWER or (example.task == EXTRACTIVE and not example.context):
            raise DataError(
                f"{example.origin} has no candidates to pick from: it needs choices, a passage "
                "that holds the answer, or a yes or no."
            )


class CandidateReader:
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
        paraphrases = paraphraser(text for texts in found for text in texts) if paraphraser else {}
        wordings = [_wordings(e, list(texts), paraphrases) for e, texts in zip(examples, found, strict=True)]
        scores = self._scores(asked, [list(chain(*replies)) for replies in wordings], found)
        return [
            CandidateSet(
                self._prompters[example.task].prompt.user_turn(asked[row]),
                list(found[row]),
                [self._is_right(example, text) for text in found[row]],
                [[scores[row][reply] for reply in replies] for replies in wordings[row]],
            )
            for row, example in enumerate(examples)
        ]

    def tuning_examples(self, examples: Sequence[Example], with_wrong: bool) -> list[TuningExample]:
        found = self._candidates(examples, examples) if with_wrong else [{} for _ in examples]
        tuning_examples = []
        for example, texts in zip(examples, found, strict=True):
            wrong = [text for text in texts if not self._is_right(example, text)]
            replies = [_reply(example, text) for text in (example.references[0], *wrong)]
            request = self._request(example, replies)
            tuning_examples.append(TuningExample(request.prompt, request.options))
        return tuning_examples

    def _candidates(self, examples: Sequence[Example], asked: Sequence[Example]) -> list[_Found]:
        found: list[_Found] = []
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

    def _scores(
        self, asked: Sequence[Example], replies: list[list[str]], found: list[_Found]
    ) -> list[dict[str, float]]:
        """Of each question's `replies`. Those that were `found` with a score cost no pass."""
        scores = [{text: score for text, score in known.items() if score is not None} for known in found]
        missing = [[text for text in texts if text not in scores[row]] for row, texts in enumerate(replies)]
        rows = [row for row, texts in enumerate(missing) if texts]
        requests = [self._request(asked[row], missing[row]) for row in rows]
        for row, sums in zip(rows, read_options(self._reader, requests, "Scoring"), strict=True):
            scores[row].update(zip(missing[row], sums.tolist(), strict=True))
        return scores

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
