"""The indirect logit (Lin et al. 2022): P("True") after the answer, fine-tuned on the labels."""

from typing import Any

from scipy.special import log_expit

from i2_hf.collection.dataset import StateDataset
from i2_hf.methods.adapters import FineTunedRanker, Tuner, TuningExample
from i2_hf.methods.verdicts import verdict_log_odds, verdict_requests
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM


class IndirectLogit(FineTunedRanker):
    def __init__(
        self,
        model: InternalInspectorForCausalLM,
        lora: dict[str, Any] | None = None,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(model)
        self.tuner = Tuner(model.reader, lora, arguments)

    def tuning_examples(self, rows: StateDataset) -> list[TuningExample]:
        return [
            TuningExample(request.prompt, [request.options[not right]])
            for request, right in zip(verdict_requests(self.model, rows), rows.correct.tolist(), strict=True)
        ]

    def rank(self, rows: StateDataset) -> Floats:
        rank: Floats = log_expit(verdict_log_odds(self.reader, verdict_requests(self.model, rows), self.name))
        return rank
