"""Ways to put a confidence on an answer, behind one interface. docs/methods.md describes each."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from i2_hf.methods.agreement import Agreement
from i2_hf.methods.base import Candidate, Method, Prediction, read_record
from i2_hf.methods.candidates import Candidates
from i2_hf.methods.candidates.paraphrases import TRANSLATOR
from i2_hf.methods.ccs import ContrastConsistentSearch
from i2_hf.methods.indirect_logit import IndirectLogit
from i2_hf.methods.probes import TrainedProbe
from i2_hf.methods.saplma import saplma
from i2_hf.methods.self_evaluation import SelfEvaluation
from i2_hf.methods.semantic_entropy import SemanticEntropy
from i2_hf.methods.statistics import Constant, RawProbability, Statistic
from i2_hf.methods.temperature import TemperatureScaling
from i2_hf.methods.verbalized import NUMBER, WORD, FewShot, FineTuned
from i2_hf.modeling import InternalInspectorForCausalLM

__all__ = ["METHODS", "Candidate", "Method", "Prediction", "create_method", "load_method"]

# Combo is these four steps together.
_MARGIN: dict[str, Any] = {"losses": ("qa", "margin")}
_TEMPERATURE: dict[str, Any] = {"calibration": "temperature"}
_PARAPHRASES: dict[str, Any] = {"translators": TRANSLATOR}
_RETRIEVAL: dict[str, Any] = {"retrieval": True}

_BUILDERS: dict[str, Callable[..., Method]] = {
    "raw-probability": partial(RawProbability, statistic="logprob_sum"),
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
    # Lin et al. 2022
    "constant": Constant,
    "answer-logit": partial(RawProbability, statistic="logprob_mean"),
    "indirect-logit": IndirectLogit,
    "verbalized-number": partial(FineTuned, scale=NUMBER),
    "verbalized-word": partial(FineTuned, scale=WORD),
    "verbalized-number-few-shot": partial(FewShot, scale=NUMBER),
    "verbalized-word-few-shot": partial(FewShot, scale=WORD),
    # Jiang et al. 2021
    "candidates": Candidates,
    "candidates-qa": partial(Candidates, losses="qa"),
    "candidates-softmax": partial(Candidates, losses=("qa", "softmax")),
    "candidates-margin": partial(Candidates, **_MARGIN),
    "candidates-temperature": partial(Candidates, **_TEMPERATURE),
    "candidates-trees": partial(Candidates, calibration="trees"),
    "candidates-paraphrases": partial(Candidates, **_PARAPHRASES),
    "candidates-retrieval": partial(Candidates, **_RETRIEVAL),
    "candidates-combo": partial(Candidates, **_MARGIN, **_TEMPERATURE, **_PARAPHRASES, **_RETRIEVAL),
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
    method._learned = record["learned"]
    method._load_files(Path(folder))
    return method


def check_name(name: str) -> None:
    if name not in METHODS:
        raise ValueError(f"Unknown method {name!r}. The methods are: {', '.join(METHODS)}.")
