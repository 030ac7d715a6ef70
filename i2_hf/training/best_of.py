"""From held-out questions with samples: when a sample should win, and what a winner's confidence is."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from i2_hf.collection.dataset import Answered
from i2_hf.inference.best_of import pick, winner_logit
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.calibration import fit_scaling

_MARGINS = (4.0, 2.0, 1.0, 0.5, 0.25)  # in log-odds
_FEWEST_QUESTIONS = 50
# Of a right answer, for each greedy one that is replaced. So a margin that gains by luck alone loses.
_COST_OF_A_CHANGE = 0.03


def fit_best_of(model: InternalInspectorForCausalLM, rows: Sequence[Answered], confidence: Floats) -> None:
    """Nothing changes unless enough questions have both a greedy answer and samples."""
    by_question = defaultdict(list)
    for index in sorted(range(len(rows)), key=lambda index: rows[index].temperature):
        if (example := rows[index].example).response is None:
            by_question[example.identity, example.system].append(index)
    questions = [own for own in by_question.values() if len(own) > 1 and not rows[own[0]].temperature]
    if len(questions) < _FEWEST_QUESTIONS:
        return
    labels, greedy = np.array([row.probability for row in rows]), np.array([own[0] for own in questions])
    winners = {
        margin: np.array([own[pick(confidence[own].tolist(), margin)] for own in questions])
        for margin in _MARGINS
    }
    margin = max(
        winners,
        key=lambda one: labels[winners[one]].sum() - _COST_OF_A_CHANGE * (winners[one] != greedy).sum(),
    )
    logits = [
        winner_logit(confidence[own].tolist(), confidence[winner])
        for own, winner in zip(questions, winners[margin], strict=True)
    ]
    scaling = fit_scaling(np.array(logits), labels[winners[margin]])
    model.config.calibration["best_of"] = scaling | {"margin": margin}
