"""Fit several methods on the same answers, and measure each one's quality and cost."""

import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from i2_hf.backends.hooks import watch
from i2_hf.collection.answering import labeler_for
from i2_hf.collection.collector import Collector
from i2_hf.collection.dataset import StateDataset
from i2_hf.collection.splitting import plan_splits
from i2_hf.data.example import LONG_ANSWER, Example
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.errors import DataError, DataWarning, DriftWarning, SettingError
from i2_hf.labeling.graders import GraderFunction
from i2_hf.methods import Method, Prediction, check_name, create_method, known_names
from i2_hf.methods.probes import saved_probe
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.figures import calibration_errors
from i2_hf.metrics.result_types import Comparison
from i2_hf.metrics.summary import compare_scores
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.storage.folder import SavedProbe

LOGPROBS, NO_STATES = ("logprob", "mean-logprob"), "no-states"
SHARES = {"train": 0.55, "validation": 0.1, "calibration": 0.1, "test": 0.25}
CANDIDATE_BINS = 20
_FEWEST_UNSEEN = 10
# They suit any data, and none takes many times longer than answering does. The rest run when named.
_QUICK = (
    *("raw-probability", "logprob", "mean-logprob", "entropy", "temperature", "self-evaluation", "ccs"),
    *("saplma-final", "saplma-middle", "probe"),
)
# A further pass over a long answer and its passages costs as much as scoring it did.
_QUICK_FOR_LONG_ANSWERS = ("entropy", "saplma-final", "saplma-middle", "probe")


def compare(
    model: InternalInspectorForCausalLM,
    data: Any,
    *,
    methods: str | Sequence[str] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    probes: Sequence[Any] = (),
    grader: str | GraderFunction | None = None,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    **reading: Any,
) -> Comparison:
    """Fit `methods` on three quarters of `data`, and measure them on the rest.

    `model` gives the language model and the prompt. `methods` are names from `i2_hf.methods.METHODS`
    or `register_method`, or "all" for each that suits the data. "logprob", "mean-logprob" and
    "no-states" are always among them, and `better_logprob` in the result names one of the first two.
    `options` has those of `create_method`, by method. `probes` are trained probes, or their folders
    or Hub ids, and are measured as they are. Rows that trained or calibrated one of them measure no
    method, and `seen_in_training` counts them. The rest is as for `collect_states`.

    Example:
        results = compare(model, "questions.csv", methods=["probe"])
        print(results["methods"]["probe"]["versus"]["no-states"]["auroc"])
    """
    data = load_data(data, FOR_TRAINING, **reading).gradable().for_tasks(list(model.config.prompts or ()))
    long_answers = any(example.task == LONG_ANSWER for example in data.examples)
    names = method_names(_QUICK_FOR_LONG_ANSWERS if methods is None and long_answers else methods)
    if unused := (options or {}).keys() - names.keys():
        raise SettingError(f"There are options for {sorted(unused)}, which `methods` does not name.")
    plan = plan_splits(data.examples, SHARES, seed)
    fresh = _usable(model, names, options or {}, data.examples)
    inspectors = _named_probes(model, probes, long_answers)
    all_methods = fresh | {name: saved_probe(model, inspector) for name, inspector in inspectors.items()}
    identities = [example.identity for example in data.examples]
    questions = {name: {identities[row] for row in rows} for name, rows in plan.items()}
    seen = {identity for inspector in inspectors.values() for identity in inspector.seen_rows.fitted}
    questions["test"] -= seen
    left_out = _count_seen([identities[row] for row in plan["test"]], seen)

    # One pass caches the states of every method.
    wide = _reading_for(model, all_methods.values(), long_answers)
    collector = Collector(wide, labeler_for(wide, data, grader), cache_dir, max_new_tokens)
    answered = collector.collect(data, for_training=True)
    # By question and not by row number, as answers that got no label are gone.
    splits = {
        name: answered.select(i for i, example in enumerate(answered.examples) if example.identity in asked)
        for name, asked in questions.items()
    }
    if not (test := splits["test"]):
        raise DataError("None of the answers to test on got a label. Check the grader.")
    for name, inspector in inspectors.items():
        prompts = inspector.config.prompts or {}
        if not inspector.checker and any(prompts.get(t) != p for t, p in test.provenance.prompts.items()):
            warnings.warn(f"{name} was trained with another prompt, and may do worse here.", DriftWarning, 2)

    predictions, costs = {}, {}
    for name, method in all_methods.items():
        predictions[name], costs[name] = measure(method, test, splits if name in fresh else None)
    scores = {name: scores_of(answers) for name, answers in predictions.items()}
    picking = (name for name, method in fresh.items() if method.changes_answer)
    labels = {name: np.array([bool(one.correct) for one in predictions[name]]) for name in picking}
    results = compare_scores(scores, test.correct, labels, test.groups)
    for name, figures in results["methods"].items():
        figures.update({"changes_answer": all_methods[name].changes_answer, "cost": costs[name]})
        if candidates := [candidate for one in predictions[name] for candidate in one.candidates]:
            _, probabilities, correct = zip(*candidates, strict=True)
            figures["candidate_ece"] = calibration_errors(probabilities, correct, CANDIDATE_BINS)["ece"]
    results["better_logprob"] = max(LOGPROBS, key=lambda name: results["methods"][name]["auroc"] or 0)
    results["seen_in_training"] = left_out
    return results


def method_names(methods: str | Sequence[str] | None) -> dict[str, bool]:
    """The methods to run, each with whether it was asked for by its own name."""
    given = [methods] if isinstance(methods, str) else _QUICK if methods is None else methods
    names = {*LOGPROBS, NO_STATES, *(name for entry in given for name in entry.replace(",", " ").split())}
    for name in names - {"all"}:
        check_name(name)
    return {name: name in names for name in known_names() if name in names or "all" in names}


def measure(
    method: Method, test: StateDataset, splits: Mapping[str, StateDataset] | None
) -> tuple[list[Prediction], dict[str, float]]:
    """Fit on `splits`, if given, and answer. The costs are on top of the model's own answer."""
    start = time.perf_counter()
    if splits is not None:
        method.fit(splits)
    fitted = time.perf_counter()
    tokens = []
    reader = getattr(method, "reader", method.model.reader)
    with watch(
        [reader.model.get_input_embeddings()], lambda _, output: tokens.append(output.shape[:-1].numel())
    ):
        # `predict` does not warn of unreadable replies, which the results count.
        predictions = method.predict(test) if type(method).answer is Method.answer else method.answer(test)
    if len(predictions) != len(test) or any(one.confidence < 0 or one.confidence > 1 for one in predictions):
        raise SettingError(f"{method.name} must give each of {len(test):,} rows a confidence from 0 to 1.")
    return predictions, {
        "fit_seconds": fitted - start,
        "seconds_per_answer": (time.perf_counter() - fitted) / len(test),
        "extra_tokens_per_answer": sum(tokens) / len(test),
    }


def scores_of(predictions: Sequence[Prediction]) -> Scores:
    confidence = np.array([one.confidence for one in predictions])
    rank = np.array([one.rank for one in predictions])
    return Scores(confidence, np.where(np.isnan(rank), confidence, rank))


def _usable(
    model: InternalInspectorForCausalLM,
    names: Mapping[str, bool],
    options: Mapping[str, Mapping[str, Any]],
    examples: Sequence[Example],
) -> dict[str, Method]:
    methods, left_out = {}, defaultdict(list)
    for name, by_name in names.items():
        try:
            method = create_method(name, model, **options.get(name, {}))
            method.check_data(examples)
            methods[name] = method
        except (ValueError, ImportError) as error:
            if by_name:
                raise
            left_out[str(error)].append(name)
    for reason, unsuited in left_out.items():
        warnings.warn(f"Left out {', '.join(unsuited)}. {reason}", DataWarning, stacklevel=3)
    return methods


def _reading_for(
    model: InternalInspectorForCausalLM, methods: Iterable[Method], sentences: bool
) -> InternalInspectorForCausalLM:
    """A stand-in for `model` that asks as it does, and reads all that `methods` read."""
    specs = [asdict(spec) for spec in (model.reader.spec, *(m.states_needed() for m in methods)) if spec]
    axes: dict[str, Any] = {
        axis: [value for spec in specs for value in spec[axis]] for axis in specs[0] if axis != "kinds"
    }
    wide = type(model).from_base_model(
        model.language_model, model.tokenizer, prompt=model.config.prompt, sentences=sentences, **axes
    )
    wide.config.prompts, wide.config.training = model.config.prompts, model.config.training
    return wide


def _named_probes(
    model: InternalInspectorForCausalLM, probes: Sequence[Any], long_answers: bool
) -> dict[str, InternalInspectorForCausalLM]:
    named = {}
    for number, probe in enumerate([probes] if isinstance(probes, str | os.PathLike) else probes, 1):
        name = f"probe {number}"
        if not isinstance(probe, InternalInspectorForCausalLM):
            name = f"./{probe}" if str(probe) in known_names() else str(probe)
            base_model = None if SavedProbe(probe).config().checker else model.language_model
            probe = InternalInspectorForCausalLM.from_pretrained(probe, base_model)
        if not (probe.config.sentences if long_answers else probe.config.scores_whole_answers):
            unit, kind = ("whole answers", "long") if long_answers else ("sentences", "short")
            raise DataError(f"{name} is a probe for {unit}, and this data has {kind} answers. Leave it out.")
        named[name] = probe
    return named


def _count_seen(test: Sequence[str], seen: set[str]) -> int:
    """How many of the `test` questions fitted a given probe, which would look too good on them."""
    if count := sum(identity in seen for identity in test):
        problem = f"{count:,} of the {len(test):,} test rows trained or calibrated a probe that was given"
        if len(test) - count < _FEWEST_UNSEEN:
            raise DataError(f"{problem}, and too few remain. Compare on other questions.")
        warnings.warn(f"{problem}. They are left out of every method's figures.", DataWarning, stacklevel=3)
    return count
