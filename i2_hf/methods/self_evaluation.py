"""Self-evaluation, or P(True) (Kadavath et al. 2022): the model grades its own answer."""

from typing import Any

import torch
from torch import Tensor

from i2_hf.capture.features import Trace
from i2_hf.capture.requests import Choose
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import read_options
from i2_hf.methods.ranker import Ranker
from i2_hf.methods.verdicts import VERDICTS, claim, verdict_requests
from i2_hf.metrics.scores import Floats
from i2_hf.training.dataset import StateDataset


class SelfEvaluation(Ranker):
    def _learn(self, splits: Splits) -> dict[str, Any]:
        """Three worked examples: a right answer between two wrong ones, the shortest there are."""
        rows = sorted(splits["train"].rows, key=lambda row: len(claim(row)))
        right, wrong = ([row for row in rows if row.correct is kind] for kind in (True, False))
        shown = [*wrong[:1], *right[:1], *wrong[1:2]]
        return {"examples": [{"question": claim(row), "answer": VERDICTS[not row.correct]} for row in shown]}

    def _rank(self, rows: StateDataset) -> Floats:
        requests = verdict_requests(self.model, rows, self._learned["examples"])
        return torch.stack(read_options(self.model._reader, requests, log_odds, self.name)).double().numpy()


def log_odds(_request: Choose, traces: list[Trace]) -> Tensor:
    true, false = traces
    return true.logprobs.sum() - false.logprobs.sum()
