"""Ways to put a confidence on an answer, behind one interface. docs/methods.md describes each."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from i2_hf.errors import SettingError
from i2_hf.methods.base import Candidate, Method, Prediction
from i2_hf.methods.baselines import Constant, NoStatesMethod, RawProbability, Statistic
from i2_hf.methods.candidates import Candidates
from i2_hf.methods.candidates.paraphrases import TRANSLATOR
from i2_hf.methods.ccs import ContrastConsistentSearch
from i2_hf.methods.consistency import SemanticEntropy, TokenAgreement
from i2_hf.methods.entailment import Entailment
from i2_hf.methods.probes import TrainedProbe, saplma
from i2_hf.methods.saving import read_saved_method, restore
from i2_hf.methods.temperature import TemperatureScaling
from i2_hf.methods.verbalized import NUMBER, WORD, FewShot, FineTuned
from i2_hf.methods.verdicts import IndirectLogit, SelfEvaluation
from i2_hf.modeling import InternalInspectorForCausalLM

__all__ = ["METHODS", "Candidate", "Method", "Prediction", "create_method", "load_method", "register_method"]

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
    "agreement": TokenAgreement,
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
    "candidates-margin": partial(Candidates, losses=("qa", "margin")),
    "candidates-temperature": partial(Candidates, calibration="temperature"),
    "candidates-trees": partial(Candidates, calibration="trees"),
    "candidates-paraphrases": partial(Candidates, translators=TRANSLATOR),
    "candidates-retrieval": partial(Candidates, retrieval=True),
    "candidates-combo": partial(
        Candidates, losses=("qa", "margin"), calibration="temperature", translators=TRANSLATOR, retrieval=True
    ),
    "entailment": Entailment,
    "no-states": NoStatesMethod,
}
METHODS = tuple(_BUILDERS)


def register_method(name: str, cls: type[Method]) -> None:
    """Make your subclass of `Method` known to `create_method`, `compare` and `load_method`.

    It is built as `cls(model, **options)`. A saved method holds only the name, so a program that loads
    one registers the class first. docs/methods.md has an example.
    """
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise SettingError(f"A method is a subclass of i2_hf.methods.Method; got {cls!r}.")
    if name in (*METHODS, "all"):
        raise SettingError(f"{name!r} is built in. Give your method another name.")
    if not re.fullmatch(r"[^\s,]+", name):
        raise SettingError(f"A method's name is one word, without commas; got {name!r}.")
    _BUILDERS[name] = cls


def create_method(name: str, model: InternalInspectorForCausalLM, **options: Any) -> Method:
    """An unfitted method for the answers of `model`, whose own probe it leaves alone.

    Example:
        method = create_method("logprob", model).fit(collect_states(model, "questions.csv"))
    """
    check_name(name)
    method = _BUILDERS[name](model, **options)
    method.model, method.name, method.options = model, name, options
    return method


def load_method(folder: str | os.PathLike[str], model: InternalInspectorForCausalLM) -> Method:
    """The method that `Method.save` wrote to `folder`."""
    folder = Path(folder).expanduser()
    record = read_saved_method(folder, model.language_model)
    method = create_method(record["name"], model, **record["options"])
    restore(method, record, folder)
    return method


def known_names() -> list[str]:
    return list(_BUILDERS)


def check_name(name: str) -> None:
    if name not in known_names():
        raise SettingError(
            f"Unknown method {name!r}. The methods are: {', '.join(known_names())}. One of your own "
            "needs `register_method` first."
        )
