import pytest

from i2_hf.claims.thinking import (
    MARKERS,
    answer_start,
    closing_marker,
    final_answer,
    will_think,
)


@pytest.mark.parametrize(("opens", "closes"), MARKERS.items())
def test_every_marker_sets_thinking_apart(opens, closes):
    text = f"\n{opens}Lyon?{closes}\n\nParis"
    assert text[answer_start(text) :] == final_answer(text) == "Paris"
    assert answer_start(f"{opens}Lyon?") is None
    assert final_answer(f"{opens}Lyon?") == ""

    prompt = f"assistant\n{opens}\n"
    assert closing_marker(prompt) and will_think(prompt, prompt)
    assert answer_start("Lyon?", opened=True) is None
    assert answer_start(closing_marker(prompt) + "Paris", opened=True) == len(closes)
    assert not closing_marker(prompt + closes) and not will_think(prompt, prompt + closes + "\n")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (" Paris ", "Paris"),
        ("<", "<"),
        ("Lyon?</think>Paris", "Paris"),
        ("Paris <think>or Lyon", "Paris"),
        ("<think>a</think>\n<think>no</think>Paris", "Paris"),
        (
            "Lyon. A section ends with `</think>` or </think> there.",
            "Lyon. A section ends with `</think>` or </think> there.",
        ),
        ("<think>Lyon?</think>\n<answer>\nParis\n</answer>", "Paris"),
        ("<|channel|>final<|message|>Paris<|return|>", "Paris"),
        ("<|channel|>commentary to=search<|message|>{}", ""),
    ],
)
def test_final_answer(text, answer):
    assert final_answer(text) == answer


def test_text_without_thinking():
    assert [answer_start(text) for text in ("Paris", "  Paris", " ", "<think>a</think> ")] == [0, 2, 1, 17]
    assert closing_marker("What is <think>?\nassistant\n") == ""
    assert not will_think("{{ messages }}", "")
