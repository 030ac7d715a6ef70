"""The guarantee for sentences, on simulated sources whose answers and sentences go wrong together."""

import numpy as np
import pytest

from i2_hf.probe.abstention import certify_sentences

ANSWERS, SENTENCES, MAX_RISK, DRAWS = 4, 6, 0.15, 200


def worst_scores(rng, sources, tie):
    """(sources, answers): the highest score of a bad sentence. `tie` is what a source's sentences share."""
    shape = sources, ANSWERS, SENTENCES
    fault, noise = (
        tie**0.5 * rng.normal(size=(sources, 1, 1)) + (1 - tie) ** 0.5 * rng.normal(size=shape)
        for _ in range(2)
    )
    return np.where(fault > 0.5, noise, -np.inf).max(2)


def true_risks(tie, units):
    """The risk, over all sources, of the threshold that each draw of 50 sources certifies."""
    rng = np.random.default_rng(0)
    everywhere = worst_scores(rng, 20_000, tie)
    found = [certify_sentences(units(worst_scores(rng, 50, tie)), MAX_RISK, 0.95) for _ in range(DRAWS)]
    assert all(bound <= MAX_RISK for _, bound in found)
    return np.array([np.mean(everywhere > threshold) for threshold, _ in found])


@pytest.mark.parametrize("tie", [0, 0.5, 1])
def test_the_guarantee_holds_however_much_sentences_share(tie):
    risks = true_risks(tie, list)
    assert np.mean(risks > MAX_RISK) <= 0.05
    assert risks.mean() > MAX_RISK / 5  # Flagging every bad sentence would hold it too.


def test_it_would_fail_if_a_sources_answers_counted_as_independent():
    assert np.mean(true_risks(1, lambda worst: worst.reshape(-1, 1)) > MAX_RISK) > 0.05


@pytest.mark.parametrize(("max_risk", "fewest"), [(0.2, 14), (0.1, 29), (0.05, 59)])
def test_too_few_sources_certify_nothing(max_risk, fewest):
    bounds = [certify_sentences(np.zeros((n, 1)), max_risk, 0.95)[1] for n in (fewest - 1, fewest)]
    assert bounds[0] > max_risk >= bounds[1]
