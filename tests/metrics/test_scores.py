import evaluate
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, brier_score_loss, f1_score, roc_auc_score

from i2_hf import metric_path
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.figures import Figures, calibration_errors
from i2_hf.metrics.scores import reliability, risk_coverage, wilson_interval
from i2_hf.metrics.summary import Outcomes, Rival, compare_scores, summarize, summarize_sentences

graded = st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=40)


def ece(confidence, correct, bins=10):
    return calibration_errors(confidence, correct, n_bins=bins)["ece"]


def mad(confidence, correct, bins=20):
    return calibration_errors(confidence, correct, mad_bins=bins)["mad"]


def outcomes(correct, confidence, logit=None, groups=None, within=None, flagged=None):
    confidence, groups = np.array(confidence), np.array(range(len(correct)) if groups is None else groups)
    rivals = {"logprob": Rival(-confidence, 1 - confidence), "bare": Rival(confidence)}
    logit, within = confidence if logit is None else logit, groups if within is None else np.array(within)
    return Outcomes(np.array(correct, bool), confidence, logit, rivals, groups, within, flagged)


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
    found = Figures(confidences, confidences, labels)(counts[None].astype(float))
    confidences, labels = confidences.repeat(counts), labels.repeat(counts)
    expected = {
        "auroc": roc_auc_score(labels, confidences),
        "ece": ece(confidences, labels),
        "accuracy": np.mean((confidences > 0.5) == labels),
        "brier": brier_score_loss(labels, confidences),
        "mad": mad(confidences, labels),
        "confident_errors": np.mean(confidences[~labels] > 0.8),
        "auc_pr": average_precision_score(~labels, -confidences),
        "f1": f1_score(~labels, confidences <= 0.5),
    }
    assert {name: value for name, [value] in found.items()} == pytest.approx(expected, abs=1e-9)


def test_a_saturated_sigmoid_does_not_tie_the_ranking():
    logits, labels = np.array([20.0, 21, 22, 23]), np.array([False, False, True, True])
    confidence = expit(logits).astype(np.float32).astype(float)
    assert summarize(outcomes(labels, confidence, logits), 10)["auroc"] == 1


def test_tied_scores_are_shown_together():
    coverage, risk = risk_coverage(np.array([0.9, 0.5, 0.5, 0.1]), np.array([True, True, False, False]))
    assert coverage.tolist() == [0.25, 0.75, 1]
    assert risk.tolist() == pytest.approx([0, 1 / 3, 0.5])


def test_figures_that_need_both_classes_are_none_without_them():
    values = np.array([0.2, 0.9])
    summary = summarize(outcomes([True, True], values), 10)
    assert (summary["auroc"], summary["intervals"]["auroc"], summary["accuracy"]) == (None, None, 0.5)


def test_the_interval_of_a_tiny_ece_holds_it():
    confidence, correct = np.repeat([0.25, 0.75], 100), np.tile([0, 0, 0, 1], 50).astype(bool)
    correct[100:] ^= True
    [found] = compare_scores({"exact": Scores(confidence, confidence)}, correct)["methods"].values()
    low, high = found["intervals"]["ece"]
    assert low == found["ece"] == 0 < high


def test_mse_and_mad_by_hand(module):
    confidence, correct = [0.9, 0.1, 0.3, 0.7, 0.5], [1, 0, 1, 0, 1]
    # Two bins: {0.1, 0.3} and {0.5, 0.7, 0.9}. They weigh the same.
    assert mad(confidence, correct, 2) == pytest.approx((abs(0.2 - 1 / 2) + abs(0.7 - 2 / 3)) / 2)
    assert mad(confidence, correct) == pytest.approx((0.1 + 0.1 + 0.7 + 0.7 + 0.5) / 5)
    found = module.compute(predictions=confidence, references=correct, mad_bins=2)
    assert found["mse"] == pytest.approx((0.01 + 0.01 + 0.49 + 0.49 + 0.25) / 5)
    assert found["mad"] == mad(confidence, correct, 2)
    assert mad([0.3] * 40, [1] * 20 + [0] * 20) == pytest.approx(0.2)


@given(st.lists(st.tuples(st.sampled_from([0, 0.2, 0.5, 1]), st.booleans()), min_size=1), st.integers(1, 25))
def test_mad_ignores_the_order_of_the_rows(rows, bins):
    assert mad(*zip(*rows, strict=True), bins) == pytest.approx(mad(*zip(*sorted(rows), strict=True), bins))


def test_a_row_without_a_confidence_is_left_out_and_counted():
    confidence = np.array([1.0, np.nan, 0.5, 0.0])
    results = compare_scores({"a": Scores(confidence, confidence)}, np.array([True, True, False, False]))
    assert [results["methods"]["a"][name] for name in ("brier", "unreadable")] == [pytest.approx(0.25 / 3), 1]


def test_a_method_that_states_no_confidence_has_no_figures():
    unread = np.full(3, np.nan)
    [found] = compare_scores({"a": Scores(unread, unread)}, np.array([True, False, True]))["methods"].values()
    assert (found["auroc"], found["ece"], found["intervals"]["ece"], found["unreadable"]) == (
        None,
        None,
        None,
        3,
    )


def test_a_rival_has_its_paired_gain_and_a_bare_score_no_calibration():
    results = summarize(outcomes([1, 0, 1, 0, 1], [0.9, 0.7, 0.6, 0.2, 0.8]), 50)
    bare, opposite = results["rivals"]["bare"], results["rivals"]["logprob"]
    assert (bare["auroc"], bare["intervals"]["auroc_gain"], bare["ece"]) == (results["auroc"], [0, 0], None)
    assert opposite["auroc_gain"] == pytest.approx(4 / 6)


def test_copies_of_a_question_do_not_narrow_an_interval():
    rng = np.random.default_rng(0)
    confidence = rng.random(40)
    correct = rng.random(40) < confidence
    once = summarize(outcomes(correct, confidence), 200)
    copied = summarize(outcomes(correct.repeat(9), confidence.repeat(9), groups=np.arange(40).repeat(9)), 200)
    assert copied["intervals"]["auroc"] == pytest.approx(once["intervals"]["auroc"])
    assert copied["reliability"]["independent_rows"] == pytest.approx(once["reliability"]["rows"])


def test_few_flawless_rows_get_an_exact_interval_and_one_source_none():
    rows = [1] * 10 + [0] * 4, [0.9] * 10 + [0.1] * 4
    found = summarize(outcomes(*rows))["intervals"]
    assert found["confident_errors"] == pytest.approx(list(binomtest(0, 4).proportion_ci()), abs=0.06)
    assert found["accuracy"] == pytest.approx(list(binomtest(14, 14).proportion_ci()), abs=0.04)
    assert found["auroc"][0] < 0.5
    assert summarize(outcomes(*rows, groups=[0] * 14), 20)["intervals"]["auroc"] is None


def test_the_topic_cannot_help_inside_a_question():
    correct, confidence = [1, 1, 0, 1, 0, 0, 1], [0.8, 0.8, 0.9, 0.2, 0.2, 0.1, 0.5]
    found = summarize(outcomes(correct, confidence, groups=[0, 0, 0, 1, 1, 1, 2]), 10)
    assert found["auroc_within"] == pytest.approx((0 + 0.75) / 2)
    assert "auroc_within" not in summarize(outcomes(correct, confidence), 10)


def test_missed_answers_are_averaged_over_sources():
    flagged = np.array([0, 0, 1, 0, 0, 0], bool)
    rows = outcomes([0, 0, 0, 1, 1, 0], [0.5] * 6, None, [0, 0, 0, 0, 0, 1], [0, 0, 1, 1, 2, 3], flagged)
    found = summarize_sentences(rows, 10)
    assert [found[name] for name in ("missed", "flagged", "sources")] == pytest.approx(
        [(1 / 3 + 1) / 2, 1 / 6, 2]
    )


def test_a_bins_interval_is_wilsons():
    rows = reliability(np.full(8, 0.75), np.arange(8) < 6)["independent_rows"]
    expected = binomtest(6, 8).proportion_ci(method="wilson")
    assert wilson_interval(np.array(0.75), np.array(rows[7])) == pytest.approx(tuple(expected), abs=1e-4)
