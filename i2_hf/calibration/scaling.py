"""Map a score to a probability. Both maps rise strictly, so they never change a ranking."""

from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from i2_hf.metrics.scores import Bools, Floats

METHODS = ("platt", "isotonic")
_MIN_SLOPE = 1e-3
# Isotonic steps tie scores, and reach 0 and 1 on thin evidence. A little of Platt's curve undoes
# both. It weighs as much as this many rows.
_PLATT_ROWS = 20


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"Unknown calibration method {method!r}. Use {' or '.join(METHODS)}.")


def fit_scaling(score: Floats, correct: Bools, method: str = "platt") -> dict[str, Any]:
    """The parameters for `apply_scaling`, as JSON values."""
    check_method(method)
    scaling = {"method": method, "rows": len(score), **_fit_platt(score, correct)}
    if method == "isotonic":
        from sklearn.isotonic import IsotonicRegression

        steps = IsotonicRegression().fit(score, correct.astype(float))
        scaling |= {
            "x": steps.X_thresholds_.tolist(),
            "y": steps.y_thresholds_.tolist(),
            "weight": len(score) / (len(score) + _PLATT_ROWS),
        }
    return scaling


def apply_scaling(scaling: dict[str, Any] | None, score: Floats) -> Floats:
    if scaling is None:
        return np.asarray(expit(score))
    smooth: Floats = expit(scaling["slope"] * score + scaling["intercept"])
    if scaling["method"] == "platt":
        return smooth
    steps = np.interp(score, scaling["x"], scaling["y"])
    return np.asarray(scaling["weight"] * steps + (1 - scaling["weight"]) * smooth)


def cross_fit(score: Floats, correct: Bools, method: str = "platt", folds: int = 5) -> Floats:
    """Each row's probability, from a scaling that was fitted on the other rows."""
    probability, fold = np.empty(len(score)), np.arange(len(score)) % folds
    for held_out in (fold == number for number in np.unique(fold)):
        rest = ~held_out if len(score) > 1 else held_out
        scaling = fit_scaling(score[rest], correct[rest], method)
        probability[held_out] = apply_scaling(scaling, score[held_out])
    return probability


def _fit_platt(score: Floats, correct: Bools) -> dict[str, float]:
    from scipy.optimize import minimize

    # Platt's softened targets keep the fit finite when the rows separate, or are of one class.
    right, wrong = correct.sum(), (~correct).sum()
    target = np.where(correct, (right + 1) / (right + 2), 1 / (wrong + 2))
    centre, spread = score.mean(), score.std() or 1.0
    x = (score - centre) / spread

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logit = parameters[0] * x + parameters[1]
        loss = -np.mean(target * log_expit(logit) + (1 - target) * log_expit(-logit))
        residual = expit(logit) - target
        return loss, np.array([np.mean(residual * x), np.mean(residual)])

    bounds = [(_MIN_SLOPE, None), (None, None)]
    slope, intercept = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=bounds).x
    return {"slope": float(slope / spread), "intercept": float(intercept - slope * centre / spread)}
