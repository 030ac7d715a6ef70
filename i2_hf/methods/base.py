"""The interface of a confidence method, and its storage."""

import json
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from i2_hf.capture.features import FeatureSpec
from i2_hf.capture.identity import check_match, describe
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TESTING, Data, load_data
from i2_hf.files import write_text
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import StateDataset

METHOD_VERSION = 1
RECORD = "method.json"
_SPLITS = ("train", "validation", "calibration")
# A method keeps what it took from these in its own folder.
_UNSAVED_OPTIONS = ("corpus", "start_from")

Splits = Mapping[str, StateDataset]


class Candidate(NamedTuple):
    text: str
    probability: float
    correct: bool | None  # None where there is nothing to grade it by


@dataclass(frozen=True)
class Prediction:
    text: str
    confidence: float  # NaN where the model was asked for one, and its reply was none
    correct: bool | None
    candidates: tuple[Candidate, ...] = ()  # likeliest first, from a method that picks among them
    _rank: float = field(default=math.nan, repr=False)  # see `Scores.rank`


class Method(ABC):
    """A way to put a confidence on an answer.

    Most methods judge the language model's own answer. One with `changes_answer` picks an answer
    itself, so its accuracy is its own too. One without `needs_labels` works before `fit`.
    """

    name: str
    options: dict[str, Any]
    changes_answer: bool = False
    needs_labels: bool = True
    _reads: FeatureSpec | None = None  # the cached states that it needs

    def __init__(self, model: InternalInspectorForCausalLM) -> None:
        self.model = model
        self._reader = model._reader  # runs its further passes
        self._learned: dict[str, Any] = {}  # JSON values

    def fit(self, states: Splits) -> Self:
        """Learn and calibrate on the splits that `collect_states` returns. "test" is not read."""
        if missing := [name for name in _SPLITS if not states.get(name)]:
            raise ValueError(f"Fitting a method needs answers in the splits {missing} too.")
        self._learned = {}
        try:
            self._fit({name: states[name] for name in _SPLITS})
        except BaseException:
            self._learned = {}
            raise
        return self

    def answer(self, data: Any, **reading: Any) -> list[Prediction]:
        """Each answer with its confidence, for a split or any data that `collect_states` takes."""
        self._check_fitted()
        if not isinstance(data, StateDataset):
            data = load_data(data, FOR_TESTING, **reading).for_tasks(list(self.model.config.prompts or ()))
        predictions = self._predict(data)
        if unread := sum(math.isnan(prediction.confidence) for prediction in predictions):
            warnings.warn(
                f"{self.name}: {unread:,} of {len(predictions):,} replies were no confidence. Theirs is NaN.",
                stacklevel=2,
            )
        return predictions

    def score(self, data: Any, **reading: Any) -> list[float]:
        """The confidence of each of the language model's own answers, or of those that `data` holds."""
        if self.changes_answer:
            raise ValueError(
                f"{self.name!r} picks its own answers, so its confidence is not of the model's. "
                "Call `answer`, which gives both."
            )
        return [prediction.confidence for prediction in self.answer(data, **reading)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._check_fitted()
        self._save_files(Path(folder))
        record = {
            "format_version": METHOD_VERSION,
            "name": self.name,
            "options": {key: value for key, value in self.options.items() if key not in _UNSAVED_OPTIONS},
            "base_model": self.model.config.base_model_name_or_path,
            "language_model": describe(self.model.language_model),
            "learned": self._learned,
        }
        write_text(Path(folder, RECORD), json.dumps(record, default=os.fspath))

    @abstractmethod
    def _fit(self, splits: Splits) -> None:
        """Fill `_learned`."""

    @abstractmethod
    def _predict(self, data: Data | StateDataset) -> list[Prediction]: ...

    def _check(self, examples: Sequence[Example]) -> None:
        """Refuse labelled data that it cannot be fitted on, before any of it is answered."""
        return

    def _save_files(self, folder: Path) -> None:
        """For what is too large for `_learned`."""
        return

    def _load_files(self, folder: Path) -> None:
        return

    def _check_fitted(self) -> None:
        if self.needs_labels and not self._learned:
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
