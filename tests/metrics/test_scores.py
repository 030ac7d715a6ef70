import evaluate
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

from i2_hf import metric_path
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.resamples import figures
from i2_hf.metrics.scores import ece, mad, mse, risk_coverage
from i2_hf.metrics.summary import Outcomes, compare_scores, summarize

graded = st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=40)


@pytest.fixture(scope="module")
def module():
    return evaluate.load(metric_path("ece"))


@pytest.mark.parametrize(
    ("confidences", "labels", "expected"),
    [([0.92, 1.0], [1, 0], 0.46), ([0.25, 0.3, 0.35], [1, 0, 0], 0.26667), ([0.0, 0.1], [True, False], 0.45)],
)
def test_ece_bins_are_closed_on_the_right(module, confidences, labels, expected):
    found = module.compute(predictions=confidences, references=labels, n_bins=10)
    assert found["ece"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("confidences", "labels"), [([1.2], [1]), ([float("nan")], [1]), ([0.5], [2]), ([0.5], [1, 0]), ([], [])]
)
def test_bad_input_is_refused(confidences, labels):
    with pytest.raises(ValueError, match="got"):
        ece(confidences, labels)


@given(graded)
def test_finer_bins_never_lower_the_ece(rows):
    confidences, labels = map(np.array, zip(*rows, strict=True))
    assert ece(confidences, labels, 1) == pytest.approx(abs(confidences.mean() - labels.mean()))
    assert ece(confidences, labels, 1) - 1e-9 <= ece(confidences, labels, 10) <= 1


@given(st.lists(st.tuples(st.floats(0, 1) | st.just(0.3), st.booleans(), st.integers(0, 5)), max_size=30))
def test_a_resample_has_the_figures_of_its_repeated_rows(rows):
    confidences, labels, counts = map(np.array, zip(*rows, (0.5, True, 1), (0.5, False, 1), strict=True))
    found = figures(confidences, confidences, labels, counts[None].astype(float))
    confidences, labels = confidences.repeat(counts), labels.repeat(counts)
    expected = {
        "auroc": roc_auc_score(labels, confidences),
        "ece": ece(confidences, labels),
        "accuracy": np.mean((confidences > 0.5) == labels),
        "brier": brier_score_loss(labels, confidences),
        "mad": mad(confidences, labels),
        "confident_errors": np.mean(confidences[~labels] > 0.8),
    }
    assert {name: value for name, [value] in found.items()} == pytest.approx(expected, abs=1e-9)


def test_a_saturated_sigmoid_does_not_tie_the_ranking():
    logits, labels = np.array([20.0, 21, 22, 23]), np.array([False, False, True, True])
    confidence = expit(logits).astype(np.float32).astype(float)
    assert summarize(Outcomes(labels, confidence, logits, confidence, -logits), 10)["auroc"] == 1


def test_tied_scores_are_shown_together():
    coverage, risk = risk_coverage(np.array([0.9, 0.5, 0.5, 0.1]), np.array([True, True, False, False]))
    assert coverage.tolist() == [0.25, 0.75, 1]
    assert risk.tolist() == pytest.approx([0, 1 / 3, 0.5])


def test_figures_that_need_both_classes_are_none_without_them():
    values = np.array([0.2, 0.9])
    summary = summarize(Outcomes(np.ones(2, bool), values, values, values, values), 10)
    assert (summary["auroc"], summary["intervals"]["auroc"], summary["accuracy"]) == (None, None, 0.5)


def test_the_interval_of_a_tiny_ece_holds_it():
    confidence, correct = np.repeat([0.25, 0.75], 100), np.tile([0, 0, 0, 1], 50).astype(bool)
    correct[100:] ^= True
    [found] = compare_scores({"exact": Scores(confidence, confidence)}, correct)["methods"].values()
    low, high = found["intervals"]["ece"]
    assert low == found["ece"] == 0 < high


def test_mse_and_mad_by_hand(module):
    confidence, correct = [0.9, 0.1, 0.3, 0.7, 0.5], [1, 0, 1, 0, 1]
    assert mse(confidence, correct) == pytest.approx((0.01 + 0.01 + 0.49 + 0.49 + 0.25) / 5)
    # Two bins: {0.1, 0.3} and {0.5, 0.7, 0.9}. They weigh the same.
    assert mad(confidence, correct, 2) == pytest.approx((abs(0.2 - 1 / 2) + abs(0.7 - 2 / 3)) / 2)
    assert mad(confidence, correct) == pytest.approx((0.1 + 0.1 + 0.7 + 0.7 + 0.5) / 5)
    found = module.compute(predictions=confidence, references=correct, mad_bins=2)
    assert (found["mse"], found["mad"]) == (mse(confidence, correct), mad(confidence, correct, 2))
    assert mad([0.3] * 40, [1] * 20 + [0] * 20) == pytest.approx(0.2)


@given(st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 1]), st.booleans()), min_size=1), st.integers(1, 25))
def test_mad_ignores_the_order_of_the_rows(rows, bins):
    assert mad(*zip(*rows, strict=True), bins) == pytest.approx(mad(*zip(*sorted(rows), strict=True), bins))


def test_a_row_without_a_confidence_is_left_out_and_counted():
    confidence = np.array([1.0, np.nan, 0.5, 0.0])
    results = compare_scores({"a": Scores(confidence, confidence)}, np.array([True, True, False, False]))
    assert [results["methods"]["a"][name] for name in ("brier", "unreadable")] == [pytest.approx(0.25 / 3), 1]
