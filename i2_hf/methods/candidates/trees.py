"""Boosted trees that turn a candidate's features into its probability."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import entropy

from i2_hf.backends.batching import gather
from i2_hf.backends.reader import StateReader
from i2_hf.claims.claim import whole
from i2_hf.methods.candidates.scoring import CandidateSet
from i2_hf.methods.extras import require
from i2_hf.metrics.scores import Floats

_FILE = "trees.json"
_SETTINGS = {"objective": "binary:logistic", "max_depth": 4, "subsample": 0.8, "eta": 0.1, "seed": 0}
_MOST_ROUNDS, _PATIENCE = 500, 10


class Trees:
    def __init__(self, tokenizer: Any) -> None:
        require("xgboost", "Calibration with trees")
        self._tokenizer = tokenizer
        self._booster: Any = None

    def fit(
        self, reader: StateReader, train: Sequence[CandidateSet], validation: Sequence[CandidateSet]
    ) -> None:
        import xgboost

        fitted, watched = (
            xgboost.DMatrix(self.features(reader, sets), [bool(right) for s in sets for right in s.correct])
            for sets in (train, validation)
        )
        stopping = {"evals": [(watched, "validation")], "early_stopping_rounds": _PATIENCE}
        booster = xgboost.train(_SETTINGS, fitted, _MOST_ROUNDS, verbose_eval=False, **stopping)
        self._booster = booster[: booster.best_iteration + 1]

    def predict(self, reader: StateReader, candidate_sets: Sequence[CandidateSet]) -> list[Floats]:
        """Each candidate is judged by itself, so a question's probabilities need not add up to 1."""
        flat = self._booster.inplace_predict(self.features(reader, candidate_sets)).astype(float)
        return np.split(flat, np.cumsum([len(one.texts) for one in candidate_sets])[:-1])

    def features(self, reader: StateReader, candidate_sets: Sequence[CandidateSet]) -> Floats:
        """A row a candidate: its log-probability, their entropy, the input's perplexity, and two lengths."""
        inputs = [self._tokens(one.question) for one in candidate_sets]

        def perplexities(batch: list[int]) -> list[float]:
            traces = reader.replay([inputs[i][:1] for i in batch], [whole(inputs[i][1:]) for i in batch])
            return [float(trace.logprobs.mean().nan_to_num().neg().exp()) for trace in traces]

        found = gather(perplexities, list(map(len, inputs)), reader.limits.batch_tokens, "Perplexity")
        return np.array(
            [
                [logprob, entropy(np.exp(one.logprobs())), perplexity, len(ids), len(self._tokens(text))]
                for one, ids, perplexity in zip(candidate_sets, inputs, found, strict=True)
                for text, logprob in zip(one.texts, one.logprobs(), strict=True)
            ]
        )

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(self._booster.save_raw("json"))

    def load(self, folder: Path) -> None:
        import xgboost

        self._booster = xgboost.Booster(model_file=bytearray((folder / _FILE).read_bytes()))

    def _tokens(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        return ids
