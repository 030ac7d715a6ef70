"""The interface of a confidence method, and what all of them share: calibration and storage."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from i2_hf.calibration.scaling import apply_scaling, fit_scaling
from i2_hf.capture.features import FeatureSpec
from i2_hf.capture.identity import check_match, describe
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.files import write_text
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.judging import EMPTY_SCORE
from i2_hf.training.dataset import StateDataset
from i2_hf.training.evaluation import answer_rows

METHOD_VERSION = 1
RECORD = "method.json"
_SPLITS = ("train", "validation", "calibration")

Splits = Mapping[str, StateDataset]


class Method(ABC):
    """A confidence for answers that exist. No method here changes an answer.

    A subclass ranks answers in `_rank`, and may learn from the training rows in `_learn`.
    """

    name: str
    options: dict[str, Any]
    reads: FeatureSpec | None = None  # the cached states that it needs

    def __init__(self, model: InternalInspectorForCausalLM) -> None:
        self.model = model
        self.learned: dict[str, Any] = {}  # JSON values

    def fit(self, states: Splits) -> Self:
        """Learn and calibrate on the splits that `collect_states` returns. "test" is not read."""
        splits = {name: states[name].without_empty_answers() for name in _SPLITS if name in states}
        if missing := [name for name in _SPLITS if not splits.get(name)]:
            raise ValueError(f"Fitting a method needs answers in the splits {missing} too.")
        self.learned = self._learn(splits)
        self.learned |= {"scaling": self._calibrate(held_out(splits))}
        return self

    def score(self, data: Any, **reading: Any) -> list[float]:
        """The confidence of each answer in a split, or in any data that `collect_states` takes."""
        self._check_fitted()
        if not isinstance(data, StateDataset):
            data = answer_rows(self.model, load_data(data, FOR_TESTING, **reading), None, None, None)
        return list(map(float, self._scores(data).confidence))

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._check_fitted()
        self._save_weights(Path(folder))
        record = {
            "format_version": METHOD_VERSION,
            "name": self.name,
            "options": self.options,
            "base_model": self.model.config.base_model_name_or_path,
            "language_model": describe(self.model.language_model),
            "learned": self.learned,
        }
        write_text(Path(folder, RECORD), json.dumps(record))

    def _scores(self, rows: StateDataset) -> Scores:
        """An empty answer is wrong, and every method is allowed to know it."""
        written = np.array([bool(row.completion.content) for row in rows.rows])
        scores = Scores(np.zeros(len(rows)), np.full(len(rows), EMPTY_SCORE))
        if written.any():
            scores.rank[written] = rank = self._rank(rows.without_empty_answers())
            scores.confidence[written] = self._confidence(rank)
        return scores

    @abstractmethod
    def _rank(self, rows: StateDataset) -> Floats:
        """A score for each answer: the higher, the likelier it is right."""

    def _learn(self, splits: Splits) -> dict[str, Any]:
        return {}

    def _calibrate(self, rows: StateDataset) -> dict[str, Any] | None:
        return fit_scaling(self._rank(rows), rows.correct)

    def _confidence(self, rank: Floats) -> Floats:
        return apply_scaling(self.learned["scaling"], rank)

    def _save_weights(self, folder: Path) -> None:
        """For what is too large for `learned`."""
        return

    def _load_weights(self, folder: Path) -> None:
        return

    def _check_fitted(self) -> None:
        if "scaling" not in self.learned:
            raise ValueError(f"The method {self.name!r} is not fitted. Call `fit` first.")


def held_out(splits: Splits) -> StateDataset:
    """The rows that calibrate a method: the same as for a probe."""
    return splits["calibration"] + splits["validation"]


def read_record(folder: Path, model: InternalInspectorForCausalLM) -> dict[str, Any]:
    if not (folder / RECORD).is_file():
        raise FileNotFoundError(f"{folder} holds no saved method: it has no {RECORD}.")
    try:
        record = dict(json.loads((folder / RECORD).read_bytes()))
        newer = record["format_version"] > METHOD_VERSION
        _ = newer or [record[key] for key in ("name", "options", "base_model", "language_model", "learned")]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / RECORD} is damaged: {error!r}.") from error
    if newer:
        raise ValueError(f"{folder} was saved in a newer format. Upgrade i2-hf to open it.")
    check_match(record["language_model"], record["base_model"], model.language_model)
    return record
