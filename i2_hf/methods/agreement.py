"""Agreement among sampled answers: a model that knows says the same thing each time."""

from abc import abstractmethod

import numpy as np

from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.errors import SettingError
from i2_hf.labeling.graders.text import overlap
from i2_hf.methods.passes import Sample, builder_of, sample_answers
from i2_hf.methods.ranker import Ranker
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.runtime.progress import progress_bar


class SamplingMethod(Ranker):
    def __init__(self, model: InternalInspectorForCausalLM, samples: int = 10) -> None:
        super().__init__(model)
        if samples < 2:
            raise SettingError(f"samples must be at least 2, got {samples}.")
        self.samples = samples

    def rank(self, rows: StateDataset) -> Floats:
        builder, rank = builder_of(self.model, rows), []
        with progress_bar(self.name, len(rows)) as progress:
            for row in rows.rows:
                rank.append(self.consistency(row, sample_answers(builder, row.example, self.samples)))
                progress.update()
        return np.array(rank)

    @abstractmethod
    def consistency(self, row: Answered, samples: list[Sample]) -> float: ...


class Agreement(SamplingMethod):
    """The mean token F1 between the answer and the samples."""

    def consistency(self, row: Answered, samples: list[Sample]) -> float:
        return float(np.mean([overlap(row.text, sample.text) for sample in samples]))
