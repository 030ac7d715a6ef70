"""Results in words, the same for the terminal, the report and the card."""

from pathlib import Path
from typing import Any

PROBE, BASELINE = "Probe", "LM's own probability"
_FIGURES = {
    "auroc": "AUROC ↑",
    "ece": "ECE ↓",
    "accuracy": "Accuracy at 0.5 ↑",
    "brier": "Brier score ↓",
    "confident_errors": "Wrong answers above 0.8 ↓",
}


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def estimate(results: dict[str, Any], name: str, sign: str = "") -> str:
    """A figure with its 95% interval."""
    value, interval = results[name], results["intervals"][name]
    if value is None or interval is None:
        return "n/a"
    return f"{value:{sign}.3f} [{interval[0]:{sign}.3f}, {interval[1]:{sign}.3f}]"


def comparison(results: dict[str, Any]) -> list[tuple[str, str, str]]:
    """For each figure: its name, the probe's and the baseline's."""
    return [
        (label, estimate(results, name), estimate(results["baseline"], name))
        for name, label in _FIGURES.items()
    ]


def overview(results: dict[str, Any]) -> list[str]:
    kind = f"{results['rows']} " if "rows" in results else ""
    lines = [
        f"{results['n']:,} {kind}answers, {results['answer_accuracy']:.1%} of them right. "
        f"Always guessing the commoner outcome has accuracy {results['majority_rate']:.3f}.",
    ]
    if "auroc_gain" in results:
        lines.append(
            f"AUROC gain over the LM's own probability: {estimate(results, 'auroc_gain', '+')}. "
            "Brackets are 95% bootstrap intervals."
        )
    if "coverage" in results:
        wrong = "" if results["risk"] is None else f", and {results['risk']:.1%} of those are wrong"
        lines.append(f"With the threshold, {results['coverage']:.1%} of the answers are shown{wrong}.")
    return lines


def guarantee(abstention: dict[str, Any]) -> str:
    return (
        f"The probe abstains up to a confidence of {abstention['confidence']:.3f}. With probability "
        f"{100 * abstention['probability']:g}%, at most {100 * abstention['max_risk']:g}% of the answers it "
        f"shows are wrong, on questions like the {abstention['rows']:,} that certified it; it showed "
        f"{abstention['coverage']:.1%} of those."
    )


def model_name(config: dict[str, Any]) -> str:
    """The base model's Hub id, or the last part of its path."""
    name: str = config["base_model_name_or_path"] or "a language model"
    return Path(name).name if Path(name).is_absolute() else name
