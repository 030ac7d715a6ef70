"""The best of the greedy answer and 8 samples, as a probe picks it and as its rivals do.

python -m benchmarks.best_of DATA
"""

import sys
import warnings
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.special import expit

from benchmarks.labels_setup import (
    MODEL,
    SETS,
    TRAINING_ROWS,
    Probe,
    answered,
    fitted,
    interval,
    open_questions,
    print_table,
)
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.inference.best_of import winner_logit
from i2_hf.labeling.agreement import Agreement
from i2_hf.labeling.base import Response
from i2_hf.metrics.scores import Floats

TEST_ROWS, SAMPLES, SURE = 250, 8, (0.3, 0.5, 0.9)
# With this seed the training samples are those of benchmarks/labels.py, and come from the cache.
_SEED = ~0
_PROBES = {
    "A probe, `fit`": {},
    "A probe, `fit --samples 4`": {"samples": 4, "seed": _SEED},
    "A probe, `fit --grader agreement`": {"grader": "agreement"},
}
_MAIN = "A probe, `fit --samples 4`"


def votes(test: StateDataset) -> Floats:
    """How far each answer agrees with the question's others."""
    responses = []
    for start in range(0, len(test), 1 + SAMPLES):
        own = test.rows[start : start + 1 + SAMPLES]
        responses += [
            Response(Example(row.example.question), row.text, samples=[o.text for o in own if o is not row])
            for row in own
        ]
    return np.array([label.probability for label in Agreement().label(responses, Path(), "cpu")])


def measure(base: Probe, data: Path, name: str) -> dict[str, Floats]:
    """Each is (questions, answers), with the greedy answer first."""
    rows = open_questions(data, name, "train", TRAINING_ROWS)
    test = answered(base, open_questions(data, name, "test", TEST_ROWS), samples=SAMPLES)
    found = {
        "right": test.correct * 1.0,
        "tokens": np.array([len(row.completion.content) for row in test.rows]),
        "Summed log-probability": test.statistic("logprob_sum"),
        "Mean log-probability": test.statistic("logprob_mean"),
        "Voting": votes(test),
    }
    for title, settings in _PROBES.items():
        own = [{"question": row["question"]} for row in rows] if "grader" in settings else rows
        found[title] = fitted(base, own, **settings).scorer.score(test.pooled()).confidence
    return {key: values.reshape(-1, 1 + SAMPLES) for key, values in found.items()}


def main(data: Path) -> None:
    base = Probe.from_base_model(MODEL)
    by_set = {title: measure(base, data, name) for name, title in SETS.items()}
    found = {key: np.vstack([own[key] for own in by_set.values()]) for key in by_set[SETS["sciq"]]}
    right, tokens, confidence = found.pop("right"), found.pop("tokens"), found[_MAIN]
    questions, best = np.arange(len(right)), confidence.argmax(1)
    resamples = np.vstack([questions, np.random.default_rng(0).choice(questions, (2000, len(right)))])

    def gain(picked: Floats, over: Floats) -> str:
        points = 100 * (right[questions, picked] - right[questions, over])
        return interval(points[resamples].mean(1), "+.1f")

    greedy = np.zeros_like(best)
    picks = {"The greedy answer": greedy, "The longest": tokens.argmax(1)}
    picks |= {title: scores.argmax(1) for title, scores in found.items()}
    picks["`--samples 4`, among answers no longer than the greedy one"] = np.where(
        tokens <= tokens[:, :1], confidence, -1
    ).argmax(1)
    picks["A right one, if there is any"] = right.argmax(1)
    columns = {
        title: {name: f"{right[own, picked[own]].mean():.1%}" for name, picked in picks.items()}
        for title, own in zip(by_set, np.split(questions, len(by_set)), strict=True)
    }
    columns["Gain on both, in points"] = {name: gain(picked, greedy) for name, picked in picks.items()}
    columns["Tokens"] = {name: f"{fmean(tokens[questions, picked]):.1f}" for name, picked in picks.items()}
    print_table("Picked by", columns)

    earned = expit([winner_logit(row) for row in confidence])
    for title, picked, said in (("greedy answer", greedy, confidence[:, 0]), ("winner", best, earned)):
        is_right = right[questions, picked].mean()
        print(f"The {title} has a mean confidence of {said.mean():.1%}, and is right for {is_right:.1%}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main(Path(sys.argv[1]))
