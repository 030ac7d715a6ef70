"""Results in words, the same for the terminal, the report and the card."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from i2_hf.metrics.records import Counts, Estimates, Figure, Reliability, Results, SentenceResults

if TYPE_CHECKING:  # `i2_hf.probe` imports transformers.
    from i2_hf.probe.record import Abstention, Training

PROBE, BASELINE = "Probe", "LM's own probability"
RIVALS = {
    "no-states": "No states",
    "word-overlap": "Word overlap",
    "word-overlap-share": "Word overlap (share)",
    "logprob": "Log-probability",
    "mean-logprob": "Mean log-probability",
}
# Of the forms of one score, the better stands beside the probe.
_FORMS = (("no-states",), ("word-overlap", "word-overlap-share"), ("logprob", "mean-logprob"))
_OF_ANSWERS: dict[Figure, str] = {
    "auroc": "AUROC ↑",
    "auroc_within": "AUROC inside a question ↑",
    "ece": "ECE ↓",
    "accuracy": "Accuracy at 0.5 ↑",
    "brier": "Brier score ↓",
    "confident_errors": "Wrong answers above 0.8 ↓",
}
_OF_LONG_ANSWERS: dict[Figure, str] = {
    **{name: _OF_ANSWERS[name] for name in ("auroc", "auroc_within", "ece")},
    "f1": "F1 at 0.5 ↑",
}
_OF_SENTENCES: dict[Figure, str] = {
    "auroc": "AUROC ↑",
    "auroc_within": "AUROC inside an answer ↑",
    "auc_pr": "AUC-PR ↑",
    "ece": "ECE ↓",
}
_TARGETS = {
    "truth": "is right",
    "support": "is supported by the passages that it was given, whether or not it is true",
    "agreement": "agrees with the model's other answers to the same question, whether or not it is true",
    "verdict": "would be accepted by the model that judged the training answers",
}
_LABEL_SOURCES = {
    "marks": "by the data's own marks",
    "references": "by comparing them with references",
    "agreement": "by agreement among the model's own samples (model-labelled)",
    "judge": "by a judging model (model-labelled)",
    "passages": "by a model that read the passages (model-labelled)",
}


class Section(NamedTuple):
    """A line about the rows, a table of their figures, and notes on it."""

    lead: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def estimate(results: Estimates, name: Figure, sign: str = "") -> str:
    """A figure with its 95% interval."""
    value, interval = results.get(name), results["intervals"].get(name)
    if value is None:
        return "n/a"
    return f"{value:{sign}.3f}" + (f" [{interval[0]:{sign}.3f}, {interval[1]:{sign}.3f}]" if interval else "")


def best_rivals(results: Results | SentenceResults) -> dict[str, Estimates]:
    """The rivals that stand beside the probe. Results of format version 1 have only the baseline."""
    rivals = results.get("rivals") or {"logprob": cast(Results, results).get("baseline", results)}
    known = ([name for name in forms if name in rivals] for forms in _FORMS)
    best = (max(names, key=lambda name: rivals[name]["auroc"] or 0) for names in known if names)
    return {name: rivals[name] for name in best}


def sides(results: Results | SentenceResults) -> dict[str, Estimates]:
    """The probe's figures and its best rivals', by the names that people see."""
    return {PROBE: results} | {RIVALS[name]: rival for name, rival in best_rivals(results).items()}


def reliabilities(results: Results | SentenceResults) -> dict[str, Reliability]:
    """The bins of each of the `sides` that has a confidence."""
    return {name: side["reliability"] for name, side in sides(results).items() if "reliability" in side}


def sections(results: Results, abstention: Abstention | None = None) -> list[Section]:
    """One for the sentences, if they have labels, and one for the whole answers."""
    long = "word-overlap" in results.get("rivals", {})
    notes = ["Brackets are 95% bootstrap intervals, with each question or source resampled as a whole."]
    if "no-states" in results.get("rivals", {}):
        notes.append("No states learns from the same labels, with only the words and their probabilities.")
    if count := results.get("model_labelled"):
        notes.append(f"{count:,} of these answers are model-labelled: “right” is that model's opinion.")
    if long:
        wrong = 1 - results["answer_accuracy"]
        notes.append(
            f"F1 is of finding bad answers; doubting every answer gives {2 * wrong / (1 + wrong):.3f}."
        )
    if "coverage" in results:
        shown = "have no flagged sentence" if long else "are shown"
        risk = "" if results["risk"] is None else f", and {results['risk']:.1%} of those are wrong"
        notes.append(f"With the threshold, {results['coverage']:.1%} of the answers {shown}{risk}.")
    if abstention:
        notes.append(guarantee(abstention))
    lead = headline(results, results.get("rows", ""))
    answers = Section(lead, *_table(results, _OF_LONG_ANSWERS if long else _OF_ANSWERS), notes)
    return [_sentences(results["sentences"]), answers] if "sentences" in results else [answers]


def headline(counts: Counts, kind: str = "") -> str:
    return (
        f"{counts['n']:,} {kind}{' ' * bool(kind)}answers, {counts['answer_accuracy']:.1%} of them right. "
        f"Always guessing the commoner outcome has accuracy {counts['majority_rate']:.3f}."
    )


def breakdown(column: str, groups: Mapping[str, Results], whole: Results) -> Section:
    """Each group's figures, beside the rivals that are best on the `whole`."""
    rivals = list(best_rivals(whole))
    header = [column, "Answers", "Right", "AUROC", *(f"{RIVALS[name]} AUROC" for name in rivals), "ECE"]
    rows = [
        [value or "(blank)", f"{own['n']:,}", f"{own['answer_accuracy']:.0%}"]
        + [estimate(side, "auroc") for side in (own, *(own["rivals"][name] for name in rivals))]
        + [estimate(own, "ece")]
        for value, own in groups.items()
    ]
    return Section(f"By {column}", header, rows, [])


def guarantee(abstention: Abstention) -> str:
    promise = (
        f"With probability {100 * abstention['probability']:g}%, at most {100 * abstention['max_risk']:g}%"
    )
    if abstention.get("sentences"):
        return (
            f"The probe flags a sentence up to a confidence of {abstention['confidence']:.3f}. {promise} of "
            "the answers, averaged over sources, have a bad sentence that is not flagged, on sources like "
            f"the {abstention['rows']:,} that certified it; it flagged {1 - abstention['coverage']:.1%} of "
            "their sentences. An answer counts as abstained when any of its sentences is flagged."
        )
    return (
        f"The probe abstains up to a confidence of {abstention['confidence']:.3f}. {promise} of the answers "
        f"it shows are wrong, on questions like the {abstention['rows']:,} that certified it; it showed "
        f"{abstention['coverage']:.1%} of those."
    )


def meaning(training: Training, sentences: bool) -> str:
    """What the probe's number is the chance of."""
    target = _TARGETS[training.get("target", "truth")]
    said = f"The confidence is the chance that {'a sentence' if sentences else 'an answer'} {target}."
    if sentences:
        said += " A whole answer's confidence is the chance that none of its sentences is bad."
    if not training.get("real_labels", True):
        said += " The answers that calibrated it are model-labelled, so no risk is certified."
    return said


def label_sources(training: Training) -> str:
    if "labels" not in training:
        return "by the data's own marks, or else by references" if training["marks"] else "by references"
    counts = training["labels"]
    return " and ".join(
        _LABEL_SOURCES.get(source, "in another way") + (f" ({count:,})" if len(counts) > 1 else "")
        for source, count in counts.items()
    )


def model_name(name: str | None) -> str:
    """The base model's Hub id, or the last part of its path."""
    return Path(name).name if name and Path(name).is_absolute() else name or "a language model"


def _sentences(results: SentenceResults) -> Section:
    lead = (
        f"{results['n']:,} sentences from {results['sources']:,} sources, {results['bad_share']:.1%} of them "
        f"bad. AUC-PR is of finding those, and chance gives {results['bad_share']:.3f}."
    )
    notes = []
    if "flagged" in results:
        notes.append(
            f"The probe flags {results['flagged']:.1%} of the sentences. Averaged over sources, "
            f"{results['missed']:.1%} of the answers have a bad sentence that is not flagged."
        )
    return Section(lead, *_table(results, _OF_SENTENCES), notes)


def _table(
    results: Results | SentenceResults, labels: Mapping[Figure, str]
) -> tuple[list[str], list[list[str]]]:
    columns = sides(results)
    rows = [
        [label, *(estimate(side, name) for side in columns.values())]
        for name, label in labels.items()
        if name in results
    ]
    # Results of format version 1 keep the one gain that they have with the probe's figures.
    gains = [estimate(own if "auroc_gain" in own else results, "auroc_gain", "+") for own in columns.values()]
    rows.insert(1, ["Probe's AUROC gain", "", *gains[1:]])
    return ["", *columns], rows
