from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.claims.sentences import split_sentences
from i2_hf.data.example import MULTIPLE_CHOICE, YES_NO, Example
from i2_hf.errors import SettingError
from i2_hf.labeling.base import Label, Response
from i2_hf.labeling.sources import find_labeler, label_responses

PASSAGE = "The bridge opened in 1932, and the tunnel in 1961. " * 8


def label(example, text, samples, **fields):
    response = Response(example, text, samples=samples, **fields)
    return label_responses(find_labeler("agreement"), [response], Path())[0]


@pytest.mark.parametrize(
    ("question", "answer", "same", "other"),
    [
        ("Who wrote Emma?", "Emma was written by Austen.", "Austen", "Twain"),
        (
            "What is the capital of Peru?",
            "The capital of Peru is Lima.",
            "LIMA!",
            "The capital of Peru is Quito.",
        ),
        ("Is Lima in Peru?", "Yes, Lima lies on the coast.", "Yes.", "No, Lima lies on the coast."),
        ("Which is larger, Peru or Chile?", "Peru.", "It is Peru", "Chile."),
        ("How many legs has a fly?", "Six.", "It has 6.", "Eight."),
        ("What is 7 * 1?", "7", "7 * 1 = 7", "7 * 1 = 8"),
        ("What is 3 + 4?", "3 + 4 = 7", "It is 7.", "3 + 4 = 8"),
        (
            "Tom has 5 pens and buys 2 packs of 3. How many now?",
            "He buys 6, so he has 11.",
            "11",
            "He buys 6, so he has 12.",
        ),
        (PASSAGE + "When did the bridge open?", "In 1932.", "1932", "In 1961."),
        ("秘鲁的首都是哪里？", "秘鲁的首都是利马", "利马", "秘鲁的首都是基多"),
        (
            "Who wrote Emma?",
            "<think>Twain?</think>Austen",
            "<think>Hm</think>Austen",
            "<think>Austen?</think>Twain",
        ),
    ],
)
def test_the_label_is_the_share_of_samples_that_say_the_same(question, answer, same, other):
    assert label(Example(question), answer, [same, same, same, other]) == Label(0.75, "agreement")


@pytest.mark.parametrize("answer", ["", "<think>It could be", "The alligator pear."])
def test_an_answer_that_says_nothing_agrees_with_nothing(answer):
    assert label(Example("Which fruit is the alligator pear?"), answer, [answer]).probability == 0


def test_options_and_sides_agree_however_they_are_put():
    quiz = Example("Which is a metal?", MULTIPLE_CHOICE, choices=("Dark iron", "Dark wood"))
    assert label(quiz, "A", ["The answer is (A).", "Dark iron", "B", "Dark wood"]).probability == 0.5
    assert label(quiz, "Dark iron", ["Dark iron", "Dark wood"], chosen=True).probability == 0.5
    assert label(quiz, "Who knows?", ["Who knows?"]).probability == 0
    assert label(Example("Lima is in Peru.", YES_NO), "That is true.", ["Yes", "False"]).probability == 0.5


def test_each_sentence_is_looked_for_anywhere_in_each_sample():
    text = "Sure! She lived in Bath. She wrote Dracula."
    samples = ["Her home was Bath, where she lived. She loved Emma.", "She wrote Dracula. She lived in Bath."]
    found = label(Example("Tell me about Austen."), text, samples, sentences=list(split_sentences(text)))
    assert found == Label(0.5, "agreement", (1, 1, 0.5))


def test_references_and_marks_come_before_agreement():
    assert label(Example("Who?", references=("Austen",)), "Twain", ["Twain"]) == Label(0, "references")
    assert label(Example("Who?", response="Twain", mark=False), "Twain", ["Twain"]) == Label(0, "marks")
    assert label(Example("Who?"), "Twain", []) is None


def test_the_number_of_samples_can_be_set():
    assert find_labeler("agreement:7").samples == 7
    for wrong in ("0", "many", "-1"):
        with pytest.raises(SettingError, match="number of samples"):
            find_labeler(f"agreement:{wrong}")


@given(st.text(), st.text(), st.lists(st.text(), min_size=1, max_size=4))
def test_any_texts_give_a_probability_whatever_their_order(question, answer, samples):
    found = label(Example(question), answer, samples).probability
    assert 0 <= found <= 1
    assert label(Example(question), answer, samples[::-1]).probability == pytest.approx(found)
