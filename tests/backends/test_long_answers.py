"""Long answers are pooled while they are written. The reference keeps every step."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from i2_hf.backends.batched import decode
from i2_hf.backends.requests import Write
from i2_hf.claims.transcript import Stops
from tests import tiny

PIECES = ["c" * 7, "de" * 9, " " * 20, "<think>", "</think>", "END", "E", "</s>"]


@pytest.fixture(scope="module")
def model():
    return tiny.inspector(text=True)


@settings(max_examples=25)
@given(rows=st.lists(st.lists(st.sampled_from(PIECES), min_size=3, max_size=7), min_size=2, max_size=2))
def test_pooling_gives_the_reference_confidence(model, rows):
    answers = [(model.tokenizer.encode("".join(row)) + [70] * 70)[:70] for row in rows]
    stops = Stops(frozenset([tiny.EOS]), ("END",), model.tokenizer)
    forced = tiny.force(*answers, prompt_length=1)
    output = model.generate(torch.tensor([[5], [5]]), stop_strings="END", **forced)
    found = [stops.complete([5], answer) for answer in answers]
    expected = [tiny.forced_confidence(model, one.context([5]), one.content) for one in found]
    assert output.confidence.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("positions", ["prompt", "answer_mean"])
def test_a_long_answer_takes_no_second_pass(positions):
    model = tiny.inspector(positions=positions)
    seen = tiny.count_passes(model)
    output = model.generate(torch.tensor([[5]]), min_new_tokens=70, max_new_tokens=70)
    assert {ids.shape[1] for ids in seen} == {1}
    expected = tiny.forced_confidence(model, [5], output.sequences[0, 1:].tolist())
    assert output.confidence.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("length", [127, 128, 256, 300])
def test_collecting_and_scoring_a_long_answer_give_the_reference_features(length):
    model = tiny.inspector(tiny.language_model("mistral"))
    [(answer, written)] = decode(model.reader, [Write([5, 6], Stops(frozenset()), length)])
    expected = tiny.features_seen(model, lambda: tiny.forced_confidence(model, [5, 6], answer.content))
    scored, whole = (model.reader.replay([[5, 6]], [answer], every)[0] for every in (False, True))
    for trace in (written, scored, whole):
        torch.testing.assert_close(
            trace.pool(model.reader.spec, answer.claims), expected, atol=1e-3, rtol=1e-4
        )
    assert (len(written.states), len(whole.states)) == (2, length + 1)


def test_values_are_read_from_the_device_once_in_many_tokens(model, monkeypatch):
    seen = []
    for name in ("item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, read=read: seen.append(1) or read(x))

    def reads(generator, new_tokens):
        seen.clear()
        generator.generate(torch.tensor([[5]]), min_new_tokens=new_tokens, max_new_tokens=new_tokens)
        return len(seen)

    short, long = (reads(model, count) - reads(model.language_model, count) for count in (33, 47))
    assert long == short > 0
