"""Ways to put a confidence on an answer, behind one interface. docs/methods.md describes each."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from i2_hf.methods.agreement import Agreement
from i2_hf.methods.base import Method, read_record
from i2_hf.methods.ccs import ContrastConsistentSearch
from i2_hf.methods.probes import TrainedProbe
from i2_hf.methods.saplma import saplma
from i2_hf.methods.self_evaluation import SelfEvaluation
from i2_hf.methods.semantic_entropy import SemanticEntropy
from i2_hf.methods.statistics import RawProbability, Statistic
from i2_hf.methods.temperature import TemperatureScaling
from i2_hf.modeling import InternalInspectorForCausalLM

__all__ = ["METHODS", "Method", "create_method", "load_method"]

_BUILDERS: dict[str, Callable[..., Method]] = {
    "raw-probability": RawProbability,
    "logprob": partial(Statistic, statistic="logprob_sum"),
    "mean-logprob": partial(Statistic, statistic="logprob_mean"),
    "entropy": partial(Statistic, statistic="entropy_mean"),
    "temperature": TemperatureScaling,
    "self-evaluation": SelfEvaluation,
    "ccs": ContrastConsistentSearch,
    "saplma-final": partial(saplma, depth=1.0),
    "saplma-middle": partial(saplma, depth=0.6),
    "agreement": Agreement,
    "semantic-entropy": SemanticEntropy,
    "paper-cnn": partial(TrainedProbe, preset="paper-cnn"),
    "paper-transformer": partial(TrainedProbe, preset="paper-transformer"),
    "probe": TrainedProbe,
}
METHODS = tuple(_BUILDERS)


def create_method(name: str, model: InternalInspectorForCausalLM, **options: Any) -> Method:
    """An unfitted method for the answers of `model`, whose own probe it leaves alone."""
    check_name(name)
    method = _BUILDERS[name](model, **options)
    method.name, method.options = name, options
    return method


def load_method(folder: str | os.PathLike[str], model: InternalInspectorForCausalLM) -> Method:
    """The method that `Method.save` wrote to `folder`."""
    record = read_record(Path(folder), model)
    method = create_method(record["name"], model, **record["options"])
    method.learned = record["learned"]
    method._load_weights(Path(folder))
    return method


def check_name(name: str) -> None:
    if name not in METHODS:
        raise ValueError(f"Unknown method {name!r}. The methods are: {', '.join(METHODS)}.")
