import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from i2_hf.probe.abstention import certify
from i2_hf.probe.calibration import apply_scaling, fit_scaling

# The chance of a right answer at each score, for scores that are uniform on [0, 1].
CURVES = {
    "rising": lambda score: expit(7 * score - 4),
    "just too risky": lambda score: np.full_like(score, 0.79),
    "bad at the top": lambda score: np.where(score > 0.9, 0.5, score),
}


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("rows", [150, 1500])
def test_the_guarantee_holds_in_a_thousand_draws(curve, rows):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 4001)
    true_risk = 1 - np.cumsum(CURVES[curve](grid)[::-1])[::-1] / np.arange(len(grid), 0, -1)
    broken, coverages = 0, []
    for _ in range(1000):
        score = rng.random(rows)
        found = certify(score, rng.random(rows) < CURVES[curve](score), 0.2, 0.95)
        passed = found.risk_bound <= 0.2
        broken += passed and true_risk[np.searchsorted(grid, found.threshold)] > 0.2
        coverages.append(1 - found.threshold if passed else 0)
    assert broken <= 50
    if (curve, rows) == ("rising", 1500):
        best_possible = 1 - grid[np.argmax(true_risk <= 0.2)]
        assert np.mean(coverages) > 0.7 * best_possible


def test_the_bound_is_clopper_pearsons_with_bonferronis_correction():
    found = certify(np.arange(100.0), np.ones(100, bool), 0.2, 0.95)
    assert (found.coverage, found.risk_bound) == (1, pytest.approx(1 - (0.05 / 20) ** (1 / 100)))


def test_tied_scores_are_not_split_by_their_labels():
    assert certify(np.zeros(400), np.arange(400) < 200, 0.2, 0.95).risk_bound > 0.5


@pytest.mark.parametrize("method", ["platt", "isotonic"])
def test_scaling_recovers_the_true_probability(method):
    rng = np.random.default_rng(0)
    score = rng.normal(size=20_000)
    scaling = fit_scaling(30 * score + 100, rng.random(20_000) < expit(2 * score - 1), method)
    points = np.array([-1.0, 0, 1])
    assert apply_scaling(scaling, 30 * points + 100) == pytest.approx(expit(2 * points - 1), abs=0.04)


@given(
    st.lists(st.tuples(st.integers(-50, 50), st.booleans()), min_size=1),
    st.sampled_from(["platt", "isotonic"]),
)
def test_any_fit_is_a_rising_probability_that_json_can_hold(rows, method):
    score, correct = map(np.array, zip(*rows, strict=True))
    scaling = json.loads(json.dumps(fit_scaling(score.astype(float), correct, method), allow_nan=False))
    probability = apply_scaling(scaling, np.linspace(-60, 60, 50))
    assert (np.diff(probability) >= 0).all()
    assert 0 <= probability[0] < probability[-1] <= 1
