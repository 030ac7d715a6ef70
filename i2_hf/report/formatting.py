"""Results in words, the same for the terminal, the report and the card."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from i2_hf.metrics.result_types import Counts, Estimates, Figure, Reliability, Results, SentenceResults

if TYPE_CHECKING:  # `i2_hf.probe` imports transformers.
    from i2_hf.probe.configuration import InternalInspectorConfig
    from i2_hf.probe.record import Abstention, Stack, Training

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
_FIGURES: dict[Figure, str] = {
    "auc_pr": "AUC-PR ↑",
    "ece": "ECE ↓",
    "f1": "F1 at 0.5 ↑",
    "accuracy": "Accuracy at 0.5 ↑",
    "brier": "Brier score ↓",
    "confident_errors": "Wrong answers above 0.8 ↓",
}
_NOTICEABLE = 0.0005  # of AUROC, at three decimals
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
    """The rivals that stand beside the probe."""
    rivals = results["rivals"]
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
    long = "word-overlap" in results["rivals"]
    notes = [
        "Brackets are 95% bootstrap intervals. Answers to one question or source are resampled together."
    ]
    if "no-states" in results["rivals"]:
        notes.append(
            "“No states” is a classifier that learns from the same labels as the probe, but sees only the "
            "words and their probabilities."
        )
    if count := results.get("model_labelled"):
        notes.append(f"{count:,} of these answers are model-labelled, so “right” is only a model's opinion.")
    if long:
        wrong = 1 - results["answer_accuracy"]
        notes.append(
            "F1 measures how well the bad answers are found. "
            f"Calling every answer bad would score {2 * wrong / (1 + wrong):.3f}."
        )
    if "coverage" in results:
        shown = "have no flagged sentence" if long else "are shown"
        risk = "" if results["risk"] is None else f", and {results['risk']:.1%} of those are wrong"
        notes.append(f"With the threshold, {results['coverage']:.1%} of the answers {shown}{risk}.")
    if abstention:
        notes.append(guarantee(abstention))
    figures: list[Figure] = ["ece", "f1"] if long else ["ece", "accuracy", "brier", "confident_errors"]
    answers = Section(headline(results, results.get("rows")), *_table(results, figures, "a question"), notes)
    return [_sentences(results["sentences"]), answers] if "sentences" in results else [answers]


def headline(counts: Counts, kind: str | None = None) -> str:
    answers = f"{kind} answers" if kind else "answers"
    return (
        f"{counts['n']:,} {answers}, {counts['answer_accuracy']:.1%} of them right. "
        f"Always guessing the more common label would have an accuracy of {counts['majority_rate']:.3f}."
    )


def breakdown(column: str, groups: Mapping[str, Results], whole: Results) -> Section:
    """Each group's figures, beside the rivals that are best on the `whole`."""
    rivals = list(best_rivals(whole))
    header = [column, "Answers", "Right", "AUROC", *(f"{RIVALS[name]} AUROC" for name in rivals), "ECE"]
    rows = [
        [value or "(blank)", f"{group['n']:,}", f"{group['answer_accuracy']:.0%}"]
        + [estimate(side, "auroc") for side in (group, *(group["rivals"][name] for name in rivals))]
        + [estimate(group, "ece")]
        for value, group in groups.items()
    ]
    return Section(f"By {column}", header, rows, [])


def guarantee(abstention: Abstention) -> str:
    promise = (
        f"With probability {100 * abstention['probability']:g}%, at most {100 * abstention['max_risk']:g}%"
    )
    if abstention.get("sentences"):
        return (
            f"The probe flags a sentence whose confidence is {abstention['confidence']:.3f} or less. "
            f"{promise} of the answers have a bad sentence that is not flagged. That share is averaged over "
            f"sources, and holds for sources like the {abstention['rows']:,} that were used to set the "
            f"threshold. There, {1 - abstention['coverage']:.1%} of the sentences were flagged. "
            "An answer counts as abstained when any of its sentences is flagged."
        )
    return (
        f"The probe abstains when the confidence is {abstention['confidence']:.3f} or less. {promise} of the "
        f"answers that it shows are wrong. That holds for questions like the {abstention['rows']:,} that "
        f"were used to set the threshold. There, {abstention['coverage']:.1%} of the answers were shown."
    )


def meaning(config: InternalInspectorConfig) -> str:
    """What the number of a trained probe is the chance of."""
    training, unit = config.training, "an answer" if config.scores_whole_answers else "a sentence"
    assert training
    said = f"The confidence is the chance that {unit} {_TARGETS[training['target']]}."
    if not config.scores_whole_answers:
        said += " A whole answer's confidence is the chance that none of its sentences is bad."
    elif "sentence" in training.get("kinds", ()):
        said += " Each sentence has its own, so a right answer can hold a doubtful remark."
    if not training["real_labels"]:
        said += " The answers that calibrated it are model-labelled, so it has no risk guarantee."
    return said


def states_added(stack: Stack) -> str:
    gain = stack["auroc"] - stack["auroc_without_states"]
    verdict = f"added {gain:.3f} to that" if gain >= _NOTICEABLE else "added nothing to that"
    say = f"They get {stack['states_weight']:.0%} of the say that training gave them."
    if stack.get("overruled"):
        say = "They keep their whole say, as they add much more on the topics that trained them."
    return (
        f"On training {stack['held_out']} that were held out in turn, the token statistics alone had an "
        f"AUROC of {stack['auroc_without_states']:.3f}. The states {verdict}. {say}"
    )


def label_sources(training: Training) -> str:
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
        "bad. AUC-PR measures how well the bad ones are found. "
        f"Random guessing would score {results['bad_share']:.3f}."
    )
    notes = []
    if "flagged" in results:
        notes.append(
            f"The probe flags {results['flagged']:.1%} of the sentences. Averaged over sources, "
            f"{results['missed']:.1%} of the answers have a bad sentence that is not flagged."
        )
    return Section(lead, *_table(results, ["auc_pr", "ece"], "an answer"), notes)


def _table(
    results: Results | SentenceResults, figures: list[Figure], unit: str
) -> tuple[list[str], list[list[str]]]:
    """The AUROCs, and then `figures`."""
    labels: dict[Figure, str] = {"auroc": "AUROC ↑", "auroc_within": f"AUROC inside {unit} ↑"}
    labels |= {name: _FIGURES[name] for name in figures}
    columns = sides(results)
    rows = [
        [label, *(estimate(side, name) for side in columns.values())]
        for name, label in labels.items()
        if name in results
    ]
    gains = [estimate(rival, "auroc_gain", "+") for rival in best_rivals(results).values()]
    rows.insert(1, ["Probe's AUROC gain", "", *gains])
    return ["", *columns], rows
