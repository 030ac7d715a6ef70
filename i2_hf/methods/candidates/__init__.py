"""The methods of Jiang et al. 2021: pick among candidate answers, by probabilities normalised over them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from i2_hf.collection.dataset import StateDataset
from i2_hf.data.corpus import read_corpus
from i2_hf.data.example import Example
from i2_hf.data.loading import Data
from i2_hf.data.writing import write_rows
from i2_hf.errors import DataError, SettingError
from i2_hf.labeling.graders import Grader
from i2_hf.labeling.sources import References
from i2_hf.methods.adapters import LOSSES, Tuner
from i2_hf.methods.base import Candidate, Method, Prediction, Splits, held_out
from i2_hf.methods.candidates.paraphrases import Names, Paraphraser
from i2_hf.methods.candidates.retrieval import Retriever
from i2_hf.methods.candidates.scoring import CandidateReader, CandidateSet, check_candidates, fit_temperature
from i2_hf.methods.candidates.trees import Trees
from i2_hf.methods.saving import read_saved_method
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM

_CORPUS = "corpus.jsonl"


class Candidates(Method):
    """Each of the paper's steps is an option, and any of them go together. docs/methods.md has them."""

    changes_answer = True
    saved_attributes = ("losses", "temperature", "adapter", "corpus")

    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        *,
        losses: str | Sequence[str] = (),
        start_from: str | os.PathLike[str] | None = None,
        lora: dict[str, Any] | None = None,
        arguments: dict[str, Any] | None = None,
        calibration: str | None = None,
        translators: Names | None = None,
        beams: int = 5,
        corpus: Any = None,
        retrieval: bool = False,
    ) -> None:
        super().__init__(model)
        self._rounds = [losses] if isinstance(losses, str) else list(losses)
        if not set(self._rounds) <= LOSSES.keys():
            raise SettingError(f"losses takes {', '.join(map(repr, LOSSES))}; got {losses!r}.")
        if calibration not in (None, "temperature", "trees"):
            raise SettingError(f"calibration is 'temperature', 'trees' or None; got {calibration!r}.")
        self.losses: dict[str, list[float]] = {}  # of each round of fine-tuning
        self.temperature = 1.0
        self.needs_labels = bool(self._rounds or calibration)
        self._tuning, self._calibration, self._retrieval = (lora, arguments), calibration, retrieval
        self._start_from = None if start_from is None else Path(start_from)
        self._trees = Trees(model.tokenizer) if calibration == "trees" else None
        self._paraphraser = Paraphraser(translators, beams, model.device) if translators else None
        self._retriever = None if corpus is None else Retriever(read_corpus(corpus))
        self.adapter, self.corpus = bool(self._rounds or start_from), corpus is not None  # whether it has one
        if self.adapter:
            self._start()

    def check_data(self, examples: Sequence[Example]) -> None:
        self._check_usable(examples)
        if unlabelled := next((example for example in examples if not example.references), None):
            raise DataError(f"{unlabelled.origin}: {self.name} needs the right answer, not only a mark.")
        if self._paraphraser:
            _ = self._paraphraser.models

    def learn(self, splits: Splits) -> None:
        self.check_data([example for rows in splits.values() for example in rows.examples])
        train = splits["train"]
        if self._rounds:
            self._start()
        for loss in self._rounds:
            tuning_examples = self._reading(train).tuning_examples(train.examples, with_wrong=loss != "qa")
            self.losses[loss] = self._tuner.train(self.reader, tuning_examples, loss)
        if self._calibration == "temperature":
            self.temperature = fit_temperature(self._candidate_sets(held_out(splits)))
        if self._trees:
            # A fine-tuned model is surer of its training rows than it will be of any other.
            rows = splits["calibration"] if self.adapter else train + splits["calibration"]
            self._trees.fit(self.reader, *map(self._candidate_sets, (rows, splits["validation"])))

    def predict(self, data: Data | StateDataset) -> list[Prediction]:
        self._check_usable(data.examples)
        candidate_sets = self._candidate_sets(data)
        if self._trees:
            probabilities = self._trees.predict(self.reader, candidate_sets)
        else:
            probabilities = [np.exp(s.logprobs(self.temperature)) for s in candidate_sets]
        return [_pick(*pair) for pair in zip(candidate_sets, probabilities, strict=True)]

    def _candidate_sets(self, data: Data | StateDataset) -> list[CandidateSet]:
        return self._reading(data).candidate_sets(data.examples, self._retriever, self._paraphraser)

    def _reading(self, data: Data | StateDataset) -> CandidateReader:
        labeler = data.provenance.labeler if isinstance(data, StateDataset) else None
        grader = labeler.grader if isinstance(labeler, References) else Grader()
        return CandidateReader(self.model, self.reader, grader)

    @property
    def _tuner(self) -> Tuner:
        return Tuner(self.model.reader, *self._tuning)

    def _start(self) -> None:
        if self._start_from is None:
            self.reader = self._tuner.new()
        else:
            read_saved_method(self._start_from, self.model.language_model)
            self.reader = self._tuner.load(self._start_from)

    def _check_usable(self, examples: Sequence[Example]) -> None:
        check_candidates(examples)
        if self._retrieval and not self._retriever:
            raise SettingError(f"{self.name} needs documents to retrieve from: pass --corpus, or `corpus=`.")

    def save_files(self, folder: Path) -> None:
        if self.adapter:
            self._tuner.save(self.reader, folder)
        if self._trees:
            self._trees.save(folder)
        if self._retriever:
            write_rows(folder / _CORPUS, [{"text": text} for text in self._retriever.documents])

    def load_files(self, folder: Path) -> None:
        if self.adapter:
            self.reader = self._tuner.load(folder)
        if self._trees:
            self._trees.load(folder)
        if self.corpus:
            self._retriever = Retriever(read_corpus(folder / _CORPUS))


def _pick(one: CandidateSet, probabilities: Floats) -> Prediction:
    """Trees give many candidates one probability, so the model's own order settles a tie."""
    order = np.lexsort((-one.logprobs(), -probabilities))
    ranked = tuple(Candidate(one.texts[i], float(probabilities[i]), one.correct[i]) for i in order)
    return Prediction(*ranked[0], ranked, rank=ranked[0].probability)
