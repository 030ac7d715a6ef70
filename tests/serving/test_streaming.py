"""However the model cuts an answer into tokens, a stream has the text and the numbers of a whole reply."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers.convert_slow_tokenizer import bytes_to_unicode

from i2_hf.backends import decoding
from tests import tiny
from tests.serving.harness import serving, text_of

WORDS = ("Fgh", " jkf", " Xyz", "12", ".", ". ", "\n", " ", "[1]", "é", "😀", "。", "\ufffd")
PIECES = [*(word.encode() for word in WORDS), b"\xff", b"\xff" * 6, b"\xf0\x9f", b"\xa9"]


@pytest.fixture(scope="module")
def client(sentence_model):
    with serving(sentence_model, max_context=512) as client:
        yield client


@settings(max_examples=30)
@example(b"Fgh " + b"\xff" * 7 + "é. Jkf".encode())
@example(b"Fgh jkf\n\nXyz.\n")
@example(b"\xff" * 6 + "😀 a".encode())
@example(b"\xff" * 13 + "😀😀 a".encode())
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join))
def test_a_stream_adds_up_to_the_whole_reply(client, sentence_model, written):
    letters = [bytes_to_unicode()[byte] for byte in written]
    tokens = [*sentence_model.tokenizer.convert_tokens_to_ids(letters), tiny.EOS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "pick_tokens", lambda _, __, steps: torch.tensor([tokens[steps[0]]]))
        whole, chunks = client.choice(context="Fgh jkf."), client.chunks(context="Fgh jkf.")
    streamed = [sentence for one in chunks for sentence in one["choices"][0].get("sentences", ())]
    assert text_of(chunks) == whole["message"]["content"] == written.decode(errors="replace").strip()
    assert streamed == [pytest.approx(sentence, abs=5e-5) for sentence in whole["sentences"]]
    assert all(text_of(chunks)[one["start"] : one["end"]] == one["text"] for one in streamed)
    assert chunks[-1]["choices"][0]["confidence"] == pytest.approx(whole["confidence"], abs=5e-5)
