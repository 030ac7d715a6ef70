"""Calibrate the checker on the validation sets, and print its test figures beside the other methods'."""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from i2_hf.metrics.bootstrap import Draws, Scores, difference, draw, estimates
from recipes.grounding import mix
from recipes.grounding.documents import Document, Row
from recipes.grounding.score import METHODS, key, read_logits

Logits = dict[str, list[float]]  # by document
POOLED = {
    "English pairs": ("pairs/tickets", "pairs/medicine", "pairs/housing"),
    "German, Spanish and French pairs": ("pairs/german", "pairs/spanish", "pairs/french"),
    "written calls": ("calls/clinic", "calls/support"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public sets")
    parser.add_argument("run", type=Path)
    arguments = parser.parse_args()

    logits = {method: read_logits(arguments.run, method) for method in METHODS}
    slope, intercept = calibrate(logits["checker"])
    (arguments.run / "calibration.json").write_text(json.dumps({"slope": slope, "intercept": intercept}))
    for found in logits["checker"].values():
        found[:] = [slope * logit + intercept for logit in found]

    sets = mix.test(arguments.data)
    pooled = {name: [document for part in parts for document in sets[part]] for name, parts in POOLED.items()}
    print(
        "| Set | Method | Claims | Right at .5 | AUROC | ECE | Checker's AUROC less this, on these claims |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, documents in (pooled | sets).items():
        for method in METHODS:
            scored = [document for document in documents if key(document) in logits[method]]
            if scored:
                print(
                    f"| {name} | {method} | {' | '.join(_cells(scored, logits[method], logits['checker']))} |"
                )


def calibrate(logits: Logits) -> tuple[float, float]:
    """Platt scaling."""
    documents = [
        document for found in mix.validation().values() for document in found if key(document) in logits
    ]
    inputs = [[logit] for document in documents for logit in logits[key(document)]]
    labels = [row.supported for document in documents for row in document.rows]
    fitted = LogisticRegression().fit(inputs, labels)
    return float(fitted.coef_[0, 0]), float(fitted.intercept_[0])


def _cells(documents: list[Document], logits: Logits, checker: Logits) -> list[str]:
    draws = _draws(documents, logits)
    cells = [str(len(_claims(documents, logits)))]
    cells += [_with_interval(draws, figure) for figure in ("accuracy_at_half", "auroc", "ece")]
    if logits is not checker:
        cells.append(_with_interval(difference(_draws(documents, checker), draws), "auroc"))
    return cells


def _claims(documents: list[Document], logits: Logits) -> list[tuple[str, Row, float]]:
    """Sentences that claim nothing are left out, since the rival was never meant for them."""
    return [
        (document.group, row, logit)
        for document in documents
        for row, logit in zip(document.rows, logits[key(document)], strict=True)
        if row.kind != "no claim"
    ]


def _draws(documents: list[Document], logits: Logits) -> Draws:
    groups, rows, values = zip(*_claims(documents, logits), strict=True)
    rank = np.array(values)
    supported = np.array([row.supported for row in rows])
    draws = dict(draw(Scores(1 / (1 + np.exp(-rank)), rank), supported, groups=groups))
    # The package's accuracy is the share of true labels. Here a label is true where the verdict is right.
    judged = draw(Scores(np.full(len(rank), 0.5), rank), (rank > 0) == supported, groups=groups)
    return {**draws, "accuracy_at_half": judged["accuracy"]}


def _with_interval(draws: Draws, figure: str) -> str:
    found = estimates(draws)
    low, high = found["intervals"][figure]
    return f"{found[figure]:.2f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    main()
