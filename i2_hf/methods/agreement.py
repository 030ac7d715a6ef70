"""Agreement among sampled answers: a model that knows says the same thing each time."""

from abc import abstractmethod

import numpy as np

from i2_hf.data.graders.text import overlap
from i2_hf.methods.passes import Sample, asker_of, sample_answers
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.progress import progress_bar
from i2_hf.training.dataset import Answered, StateDataset


class SamplingMethod(Ranker):
    def __init__(self, model: InternalInspectorForCausalLM, samples: int = 10) -> None:
        super().__init__(model)
        if samples < 2:
            raise ValueError(f"samples must be at least 2, got {samples}.")
        self.samples = samples

    def _rank(self, rows: StateDataset) -> Floats:
        asker, rank = asker_of(self.model, rows), []
        with progress_bar(self.name, len(rows)) as progress:
            for row in rows.rows:
                rank.append(self._consistency(row, sample_answers(asker, row.example, self.samples)))
                progress.update()
        return np.array(rank)

    @abstractmethod
    def _consistency(self, row: Answered, samples: list[Sample]) -> float: ...


class Agreement(SamplingMethod):
    """The mean token F1 between the answer and the samples."""

    def _consistency(self, row: Answered, samples: list[Sample]) -> float:
        return float(np.mean([overlap(row.text, sample.text) for sample in samples]))
