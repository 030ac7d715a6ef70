"""The methods of Jiang et al. 2021: pick among candidate answers, by probabilities normalised over them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from i2_hf.data.corpus import read_corpus
from i2_hf.data.example import Example
from i2_hf.data.graders import Grader
from i2_hf.data.loading import Data
from i2_hf.data.writing import write_rows
from i2_hf.methods.adapters import Tuner
from i2_hf.methods.base import Candidate, Method, Prediction, Splits, held_out, read_record
from i2_hf.methods.candidates.paraphrases import Names, Paraphraser
from i2_hf.methods.candidates.retrieval import Retriever
from i2_hf.methods.candidates.scoring import Scorer, check_candidates
from i2_hf.methods.candidates.slate import Slate, fit_temperature
from i2_hf.methods.candidates.trees import Trees
from i2_hf.methods.losses import LOSSES
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import StateDataset

_CORPUS = "corpus.jsonl"


class Candidates(Method):
    """Each of the paper's steps is an option, and any of them go together.

    Args:
        losses: fine-tune with each of "qa", "softmax" and "margin" that is named, in turn.
        start_from: the folder of a saved method, whose adapter is used or tuned further.
        lora, arguments: for peft's `LoraConfig`, and for `TrainingArguments`.
        calibration: "temperature" or "trees".
        translators, beams: the models that paraphrase the candidates, and their beams each way.
        corpus: documents to retrieve from; `retrieval` insists on them.
    """

    changes_answer = True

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
        self._losses = [losses] if isinstance(losses, str) else list(losses)
        if not set(self._losses) <= LOSSES.keys():
            raise ValueError(f"losses takes {', '.join(map(repr, LOSSES))}; got {losses!r}.")
        if calibration not in (None, "temperature", "trees"):
            raise ValueError(f"calibration is 'temperature', 'trees' or None; got {calibration!r}.")
        self.needs_labels = bool(self._losses or calibration)
        self._tuning, self._calibration, self._retrieval = (lora, arguments), calibration, retrieval
        self._start_from = None if start_from is None else Path(start_from)
        self._trees = Trees(model.tokenizer) if calibration == "trees" else None
        self._paraphraser = Paraphraser(translators, beams, model.device) if translators else None
        self._retriever = None if corpus is None else Retriever(read_corpus(corpus))
        if self._losses or start_from:
            self._start()

    def _check(self, examples: Sequence[Example]) -> None:
        self._check_usable(examples)
        if unlabelled := next((example for example in examples if not example.references), None):
            raise ValueError(f"{unlabelled.origin}: {self.name} needs the right answer, not only a mark.")
        if self._paraphraser:
            _ = self._paraphraser.models

    def _fit(self, splits: Splits) -> None:
        self._check([example for rows in splits.values() for example in rows.examples])
        train, learned = splits["train"], dict[str, Any](losses={})
        if self._losses:
            self._start()
        for loss in self._losses:
            lessons = self._scorer(train.provenance.grader).lessons(train.examples, with_wrong=loss != "qa")
            learned["losses"][loss] = self._tuner.train(self._reader, lessons, loss)
        if self._calibration == "temperature":
            learned["temperature"] = fit_temperature(self._slates(held_out(splits)))
        if self._trees:
            # A fine-tuned model is surer of its training rows than it will be of any other.
            rows = splits["calibration"] if self._tuned else train + splits["calibration"]
            self._trees.fit(self._reader, self._slates(rows), self._slates(splits["validation"]))
        self._learned = learned

    def _predict(self, data: Data | StateDataset) -> list[Prediction]:
        self._check_usable(data.examples)
        slates = self._slates(data)
        if self._trees:
            probabilities = self._trees.predict(self._reader, slates)
        else:
            probabilities = [np.exp(s.logprobs(self._learned.get("temperature", 1))) for s in slates]
        return [_pick(*pair) for pair in zip(slates, probabilities, strict=True)]

    def _slates(self, data: Data | StateDataset) -> list[Slate]:
        grade = data.provenance.grader if isinstance(data, StateDataset) else Grader()
        return self._scorer(grade).slates(data.examples, self._retriever, self._paraphraser)

    def _scorer(self, grade: Grader) -> Scorer:
        return Scorer(self.model, self._reader, grade)

    @property
    def _tuner(self) -> Tuner:
        return Tuner(self.model._reader, *self._tuning)

    @property
    def _tuned(self) -> bool:
        return self._reader is not self.model._reader

    def _start(self) -> None:
        if self._start_from is None:
            self._reader = self._tuner.new()
        else:
            read_record(self._start_from, self.model)
            self._reader = self._tuner.load(self._start_from)

    def _check_usable(self, examples: Sequence[Example]) -> None:
        check_candidates(examples)
        if self._retrieval and not self._retriever:
            raise ValueError(f"{self.name} needs documents to retrieve from: pass --corpus, or `corpus=`.")

    def _save_files(self, folder: Path) -> None:
        self._learned |= {"adapter": self._tuned, "corpus": self._retriever is not None}
        if self._tuned:
            self._tuner.save(self._reader, folder)
        if self._trees:
            self._trees.save(folder)
        if self._retriever:
            write_rows(folder / _CORPUS, [{"text": text} for text in self._retriever.documents])

    def _load_files(self, folder: Path) -> None:
        if self._learned["adapter"]:
            self._reader = self._tuner.load(folder)
        if self._trees:
            self._trees.load(folder)
        if self._learned["corpus"]:
            self._retriever = Retriever(read_corpus(folder / _CORPUS))


def _pick(slate: Slate, probabilities: Floats) -> Prediction:
    """Trees give many candidates one probability, so the model's own order settles a tie."""
    order = np.lexsort((-slate.logprobs(), -probabilities))
    ranked = tuple(Candidate(slate.texts[i], float(probabilities[i]), slate.correct[i]) for i in order)
    return Prediction(*ranked[0], ranked, _rank=ranked[0].probability)
