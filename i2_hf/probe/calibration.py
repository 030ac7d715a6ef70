"""Map a score to a probability. Both maps rise strictly, so they never change a ranking."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from i2_hf.errors import SettingError
from i2_hf.metrics.scores import Bools, Floats
from i2_hf.probe.record import Scaling

METHODS = ("platt", "isotonic")
_MIN_SLOPE, _FOLDS = 1e-3, 5
# Isotonic steps tie scores, and reach 0 and 1 on thin evidence. A little of Platt's curve undoes
# both. It weighs as much as this many rows.
_PLATT_ROWS = 20


def check_method(method: str) -> None:
    if method not in METHODS:
        raise SettingError(f"Unknown calibration method {method!r}. Use {' or '.join(METHODS)}.")


def fit_scaling(score: Floats, correct: Bools | Floats, method: str = "platt") -> Scaling:
    """`correct` has each row's label, or its probability of being right."""
    check_method(method)
    slope, intercept = _fit_platt(score, correct.astype(float))
    scaling = Scaling(method=method, rows=len(score), slope=slope, intercept=intercept)
    if method == "isotonic":
        from sklearn.isotonic import IsotonicRegression

        steps = IsotonicRegression().fit(score, correct.astype(float))
        scaling["x"], scaling["y"] = steps.X_thresholds_.tolist(), steps.y_thresholds_.tolist()
        scaling["weight"] = len(score) / (len(score) + _PLATT_ROWS)
    return scaling


def apply_scaling(scaling: Scaling | None, score: Floats) -> Floats:
    if scaling is None:
        return np.asarray(expit(score))
    smooth: Floats = expit(scaling["slope"] * score + scaling["intercept"])
    if scaling["method"] == "platt":
        return smooth
    steps = np.interp(score, scaling["x"], scaling["y"])
    return np.asarray(scaling["weight"] * steps + (1 - scaling["weight"]) * smooth)


def cross_fit(
    score: Floats, correct: Bools, method: str = "platt", groups: ArrayLike | None = None
) -> Floats:
    """Each row's probability, from a scaling that was fitted on the rows of other `groups`."""
    numbers = np.arange(len(score)) if groups is None else np.unique(groups, return_inverse=True)[1]
    probability, fold = np.empty(len(score)), numbers % _FOLDS
    for held_out in (fold == number for number in np.unique(fold)):
        rest = held_out if held_out.all() else ~held_out
        scaling = fit_scaling(score[rest], correct[rest], method)
        probability[held_out] = apply_scaling(scaling, score[held_out])
    return probability


def _fit_platt(score: Floats, correct: Floats) -> tuple[float, float]:
    from scipy.optimize import minimize

    # Platt's softened targets keep the fit finite when the rows separate, or are of one class.
    right, wrong = correct.sum(), (1 - correct).sum()
    target = correct * (right + 1) / (right + 2) + (1 - correct) / (wrong + 2)
    centre, spread = score.mean(), score.std() or 1.0
    x = (score - centre) / spread

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logit = parameters[0] * x + parameters[1]
        loss = -np.mean(target * log_expit(logit) + (1 - target) * log_expit(-logit))
        residual = expit(logit) - target
        return loss, np.array([np.mean(residual * x), np.mean(residual)])

    bounds = [(_MIN_SLOPE, None), (None, None)]
    slope, intercept = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=bounds).x
    return float(slope / spread), float(intercept - slope * centre / spread)
