"""The rival that a probe must beat: the same labels, the words and the token statistics, but no states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from i2_hf.features.trace import STATISTICS
from i2_hf.metrics.scores import Bools, Floats

# Words are hashed, so that the weights have one size and spell out nobody's text.
_BUCKETS, _FOLDS = 2**15, 5
_WORD_PENALTIES = (0.3, 1.0, 3.0, 10.0)

Texts = Sequence[tuple[str, str]]  # each a question and its answer


class NoStates(nn.Module):
    """A logistic regression on TF-IDF of words and word pairs. A second stacks it with the statistics."""

    idf: Tensor
    word_weight: Tensor  # the bias is last, here and below
    stack_weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("idf", torch.zeros(2 * _BUCKETS))
        self.register_buffer("word_weight", torch.zeros(2 * _BUCKETS + 1))
        self.register_buffer("stack_weight", torch.zeros(2 * len(STATISTICS) + 2))

    def forward(self, texts: Texts, statistics: Floats) -> Floats:
        """The logit of each answer. `statistics` is (answers, statistics)."""
        words = _linear(self._tf_idf(_counts(texts)), self.word_weight)
        return _linear(_stacked(words, statistics), self.stack_weight)

    def fit(self, texts: Texts, statistics: Floats, correct: Bools, groups: Sequence[str]) -> None:
        """The stack learns from out-of-fold scores, as the words flatter the rows that they were fit on."""
        from scipy.special import log_expit

        counts = _counts(texts)
        seen = np.bincount(counts.indices, minlength=2 * _BUCKETS)
        self.idf.copy_(torch.tensor(np.where(seen, np.log((1 + len(texts)) / (1 + seen)) + 1, 0)))
        inputs, fold = self._tf_idf(counts), np.unique(groups, return_inverse=True)[1] % _FOLDS

        def out_of_fold(penalty: float) -> Floats:
            scores = np.zeros(len(texts))
            for held_out in (fold == number for number in np.unique(fold)):
                weight = _regress(inputs[~held_out], correct[~held_out], penalty)
                scores[held_out] = _linear(inputs[held_out], weight)
            return scores

        tried = {penalty: out_of_fold(penalty) for penalty in _WORD_PENALTIES}
        best = max(tried, key=lambda penalty: log_expit(np.where(correct, 1, -1) * tried[penalty]).sum())
        self.word_weight.copy_(_regress(inputs, correct, best))

        stacked = _stacked(tried[best], statistics)
        mean, spread = stacked.mean(0), stacked.std(0).clip(min=1e-3)
        weight = _regress((stacked - mean) / spread, correct, 0.3).numpy()
        slopes = weight[:-1] / spread
        self.stack_weight.copy_(torch.tensor([*slopes, weight[-1] - slopes @ mean]))

    def _tf_idf(self, counts: Any) -> Any:
        from sklearn.preprocessing import normalize

        return normalize(counts.multiply(self.idf.cpu().numpy()).tocsr())


def _counts(texts: Texts) -> Any:
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(
        n_features=_BUCKETS, ngram_range=(1, 2), token_pattern=r"\w+", norm=None, alternate_sign=False
    )
    return hstack([hasher.transform(side) for side in zip(*texts, strict=True)]).tocsr()


def _stacked(words: Floats, statistics: Floats) -> Floats:
    own = statistics[:, : len(STATISTICS)].clip(-100, 100)
    return np.column_stack([words, own, np.log(np.abs(own) + 0.1)])


def _regress(inputs: Any, correct: Bools, penalty: float) -> Tensor:
    """`penalty` is scikit-learn's C. Rows of one kind alone teach nothing."""
    from sklearn.linear_model import LogisticRegression

    if len(set(correct)) < 2:
        return torch.zeros(inputs.shape[1] + 1)
    fitted = LogisticRegression(C=penalty, solver="liblinear", intercept_scaling=10, random_state=0)
    fitted.fit(inputs, correct)
    return torch.tensor(np.append(fitted.coef_, fitted.intercept_))


def _linear(inputs: Any, weight: Tensor) -> Floats:
    values = weight.cpu().double().numpy()
    return np.asarray(inputs @ values[:-1] + values[-1])
