"""A refusal, a greeting or a question back to the user has no confidence. A hedged answer has."""

import pytest

from i2_hf import InternalInspectorForCausalLM, collect_states
from i2_hf.claims.refusals import claims_nothing
from i2_hf.errors import DataWarning
from tests import tiny


@pytest.mark.parametrize(
    "answer",
    [
        "I don't know.",
        "I’m sorry, but I can't help with that.",
        "As an AI language model, I do not have access to real-time data. Please consult a weather service.",
        "Unfortunately, I'm unable to find that. Could you tell me more?",
        "Hello! How can I help you today?",
        "Which Emma do you mean?",
        "I'm not sure who wrote it. If you have other questions, feel free to ask.",
    ],
)
def test_what_claims_nothing(answer):
    assert claims_nothing("Who wrote Emma?", answer)


@pytest.mark.parametrize(
    "answer",
    [
        "I'm not sure, but I think it was Jane Austen.",
        "I don't know. Maybe Austen.",
        "I can't say for sure, Austen perhaps.",
        "I'm not certain: Austen.",
        "Is it Jane Austen?",
        "Austen?",
        "I don't think so.",
        "Hello! Jane Austen wrote it. Can I help you with anything else?",
        "Sorry, Jane Austen.",
        "Hello",
        "Hilary Mantel",
        "",
    ],
)
def test_what_is_an_answer(answer):
    assert not claims_nothing("Who wrote Emma?", answer)


def test_a_greeting_that_is_returned_claims_nothing():
    assert claims_nothing("Hi there!", "Hello!")
    assert claims_nothing("Thanks.", "You're welcome!")


def test_a_probe_for_truth_gives_a_refusal_no_number(trained):
    refusal, answer = trained.inspect([tiny.question(0)] * 2, ["I don't know.", "cde"])
    assert (refusal.confidence, [warning.code for warning in refusal.warnings]) == (None, ["no_claim"])
    assert answer.confidence > 0


def test_refusals_are_not_trained_on(base_folder):
    replies = ["cde", "fgh", "I don't know."]
    rows = [
        {"question": tiny.question(n), "response": replies[n % 3], "correct": n % 3 == 0} for n in range(60)
    ]
    with pytest.warns(DataWarning, match="Left out 20 rows"):
        states = collect_states(InternalInspectorForCausalLM.from_base_model(base_folder), rows)
    assert sum(map(len, states.values())) == 40
