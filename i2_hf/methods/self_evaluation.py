"""Self-evaluation, or P(True) (Kadavath et al. 2022): the model grades its own answer."""

from i2_hf.collection.dataset import StateDataset
from i2_hf.methods.base import Splits
from i2_hf.methods.ranker import Ranker
from i2_hf.methods.verdicts import VERDICTS, claim, verdict_log_odds, verdict_requests
from i2_hf.metrics.scores import Floats


class SelfEvaluation(Ranker):
    saved_attributes = ("scaling", "examples")

    def train(self, splits: Splits) -> None:
        """Three worked examples: a right answer between two wrong ones, the shortest there are."""
        rows = sorted(splits["train"].rows, key=lambda row: len(claim(row)))
        right, wrong = ([row for row in rows if row.correct is kind] for kind in (True, False))
        shown = [*wrong[:1], *right[:1], *wrong[1:2]]
        self.examples = [{"question": claim(row), "answer": VERDICTS[not row.correct]} for row in shown]

    def rank(self, rows: StateDataset) -> Floats:
        return verdict_log_odds(self.reader, verdict_requests(self.model, rows, self.examples), self.name)
