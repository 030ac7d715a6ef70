"""The indirect logit (Lin et al. 2022): P("True") after the answer, fine-tuned on the labels."""

from pathlib import Path
from typing import Any

import torch
from scipy.special import log_expit

from i2_hf.methods.adapters import Lesson, Tuner
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import read_options
from i2_hf.methods.ranker import Unscaled
from i2_hf.methods.self_evaluation import log_odds
from i2_hf.methods.verdicts import verdict_requests
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import StateDataset


class IndirectLogit(Unscaled):
    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        lora: dict[str, Any] | None = None,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(model)
        self._tuner = Tuner(model._reader, lora, arguments)

    def _learn(self, splits: Splits) -> dict[str, Any]:
        rows = splits["train"]
        lessons = [
            Lesson(request.prompt, [request.options[not right]])
            for request, right in zip(verdict_requests(self.model, rows), rows.correct.tolist(), strict=True)
        ]
        self._reader = self._tuner.new()
        return {"losses": {"qa": self._tuner.train(self._reader, lessons, "qa")}}

    def _rank(self, rows: StateDataset) -> Floats:
        odds = read_options(self._reader, verdict_requests(self.model, rows), log_odds, self.name)
        rank: Floats = log_expit(torch.stack(odds).double().numpy())
        return rank

    def _save_files(self, folder: Path) -> None:
        self._tuner.save(self._reader, folder)

    def _load_files(self, folder: Path) -> None:
        self._reader = self._tuner.load(folder)
