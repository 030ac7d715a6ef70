"""The interface of a confidence method."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from i2_hf.collection.answering import answer_rows
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TESTING, Data, load_data
from i2_hf.errors import DataError, DataWarning, SettingError
from i2_hf.features.trace import FeatureSpec
from i2_hf.methods.saving import save_method
from i2_hf.modeling import InternalInspectorForCausalLM

_SPLITS = ("train", "validation", "calibration")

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
    # Orders answers as `confidence` does, without rounding to 0 or 1. If NaN, `confidence` serves.
    rank: float = field(default=math.nan, repr=False)


class Method:
    """A way to put a confidence on an answer.

    Most methods judge the language model's own answer. One with `changes_answer` picks an answer
    itself, so its accuracy is its own too. One without `needs_labels` works before `fit`.

    A method of your own overrides `fit` and `answer`; see `register_method`. `save` keeps its
    attributes, or those in `saved_attributes`, if they are JSON values or NumPy arrays.
    """

    name: str
    options: dict[str, Any]
    changes_answer: bool = False
    needs_labels: bool = True
    saved_attributes: Sequence[str] | None = None
    fitted: bool = False

    def __init__(self, model: InternalInspectorForCausalLM) -> None:
        self.model = model
        self.reader = model.reader  # runs its further passes

    def fit(self, states: Splits) -> Self:
        """Learn and calibrate on the splits that `collect_states` returns. "test" is not read."""
        if missing := [name for name in _SPLITS if not states.get(name)]:
            raise DataError(f"Fitting a method needs answers in the splits {missing} too.")
        self.fitted = False
        self.learn({name: states[name] for name in _SPLITS})
        self.fitted = True
        return self

    def answer(self, data: Any, **reading: Any) -> list[Prediction]:
        """Each answer with its confidence, for a split or any data that `collect_states` takes."""
        self._check_fitted()
        predictions = self.predict(self._load(data, **reading))
        if unread := sum(math.isnan(prediction.confidence) for prediction in predictions):
            warnings.warn(
                f"{self.name}: {unread:,} of {len(predictions):,} replies were no confidence. Theirs is NaN.",
                DataWarning,
                stacklevel=2,
            )
        return predictions

    def score(self, data: Any, **reading: Any) -> list[float]:
        """The confidence of each of the language model's own answers, or of those that `data` holds."""
        if self.changes_answer:
            raise SettingError(
                f"{self.name!r} picks its own answers, so its confidence is not of the model's. "
                "Call `answer`, which gives both."
            )
        return [prediction.confidence for prediction in self.answer(data, **reading)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write what `load_method` reads, in place of any method that is in `folder`."""
        self._check_fitted()
        save_method(self, Path(folder))

    def answered(self, data: Any, **reading: Any) -> StateDataset:
        """What `answer` was given, as rows with the language model's answers. A split is that already."""
        data = self._load(data, **reading)
        return data if isinstance(data, StateDataset) else answer_rows(self.model, data)

    def learn(self, splits: Splits) -> None:
        """What `fit` does once it has checked the splits."""

    def predict(self, data: Data | StateDataset) -> list[Prediction]:
        """What `answer` does once it has read the data."""
        raise NotImplementedError(f"{type(self).__name__} must override `answer` or `predict`.")

    def check_data(self, examples: Sequence[Example]) -> None:
        """Raise ValueError for data that does not suit it. `compare` asks before anything is answered."""

    def states_needed(self) -> FeatureSpec | None:
        """The states that `compare` should cache for it, beyond those of its model's own probe."""
        return None

    def save_files(self, folder: Path) -> None:
        """Write, into an empty folder, whatever the saved attributes cannot hold."""

    def load_files(self, folder: Path) -> None:
        """Read what `save_files` wrote. The saved attributes are set by then."""

    def _load(self, data: Any, **reading: Any) -> Data | StateDataset:
        if isinstance(data, StateDataset):
            return data
        return load_data(data, FOR_TESTING, **reading).for_tasks(list(self.model.config.prompts or ()))

    def _check_fitted(self) -> None:
        # Of a `fit` that is overridden, we cannot tell whether it has run.
        if self.needs_labels and not self.fitted and type(self).fit is Method.fit:
            raise SettingError(f"The method {self.name!r} is not fitted. Call `fit` first.")


def held_out(splits: Splits) -> StateDataset:
    """The rows that calibrate a method: the same as for a probe."""
    return splits["calibration"] + splits["validation"]
