"""An entailment model, asked about each sentence: the rival of a grounding checker."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from i2_hf.claims.evidence import find_evidence
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.labeling.base import Response
from i2_hf.labeling.passages import Passages
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM

_NEARLY_SURE = 1 - 1e-9


class Entailment(Ranker):
    """An answer ranks as its least entailed sentence does."""

    def __init__(
        self, model: InternalInspectorForCausalLM, nli_model: str = "facebook/bart-large-mnli"
    ) -> None:
        super().__init__(model)
        self._nli_model = nli_model

    def check_data(self, examples: Sequence[Example]) -> None:
        if not all(map(find_evidence, examples)):
            raise DataError("An entailment model needs a passage with every question.")

    def rank(self, rows: StateDataset) -> Floats:
        self.check_data(rows.examples)
        passages = Passages(self._nli_model)
        passages.nli.model.to(self.model.device)
        responses = [Response(row.example, row.text) for row in rows.rows]
        labels = passages.by_passages(responses, rows.provenance.cache.root)
        chances = [label.probability if label else 0.0 for label in labels]
        return np.asarray(logit(np.clip(chances, 1 - _NEARLY_SURE, _NEARLY_SURE)))
