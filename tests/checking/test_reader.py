"""The reader: a shared cache and a packed row must give what a plain pass gives."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import DynamicCache

from i2_hf import InternalInspectorForCausalLM
from i2_hf.checking.networks import network_for
from i2_hf.checking.packing import pack, windows
from i2_hf.checking.queries import Query
from i2_hf.checking.quoting import Quoter
from i2_hf.errors import ModelError, SettingError
from tests import tiny

EVIDENCE = "Monthly plans are not refundable. Annual plans are, within 30 days."
QUERIES = [
    Query("Yes.", "Is it?"),
    Query("It is not.", "Is it?", "Yes."),
    Query("Annual plans are."),
    Query("No"),
]
CPU = torch.device("cpu")


def reader_of(kind, **settings):
    model, tokenizer = tiny.encoder() if kind == "deberta" else (tiny.language_model(kind), tiny.tokenizer())
    made = InternalInspectorForCausalLM.from_base_model(model, tokenizer, preset="checker", checker=settings)
    return made.checker.reader


@torch.no_grad()
def test_the_encoder_gives_the_states_of_the_stock_model():
    model, _ = tiny.encoder()
    tokens = tuple(range(5, 105))  # Far enough apart for the logarithmic buckets.
    states = network_for(model, 3)(pack(tokens, [], 0, CPU), DynamicCache())
    expected = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[1:]
    torch.testing.assert_close(torch.stack(states), torch.cat(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen3", "granite"])
@torch.no_grad()
def test_a_decoder_gives_the_states_of_a_plain_pass(family):
    model = tiny.language_model(family)
    prefix, branches = (5, 6, 7), [((8, 9), (10, 11)), ((8, 9), (12,)), ((13, 14),)]
    packed = pack(prefix, branches, 0, CPU)
    states = network_for(model, 2)(packed, DynamicCache())[-1]
    for branch, segment in zip(branches, packed.last_segments, strict=True):
        alone = model(torch.tensor([sum(branch, prefix)]), output_hidden_states=True).hidden_states[2]
        torch.testing.assert_close(states[segment[-1]], alone[0, -1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["deberta", "llama"])
@torch.no_grad()
def test_no_claim_sees_another(kind):
    together = reader_of(kind).read(EVIDENCE, QUERIES * 3)[0]
    cached = reader_of(kind)
    for row, query in enumerate(QUERIES):
        for reader in (reader_of(kind), cached):
            torch.testing.assert_close(
                reader.read(EVIDENCE, [query])[0, 0], together[row], atol=1e-4, rtol=1e-4
            )


@torch.no_grad()
def test_the_evidence_is_read_once():
    reader = reader_of("llama")
    passes = tiny.count_passes(reader.network.decoder)
    reader.read("x" * 300, QUERIES[:1])
    reader.read("x" * 300, QUERIES)
    assert [ids.numel() > 300 for ids in passes] == [True, False]


@torch.no_grad()
def test_a_pass_that_fails_leaves_no_trace():
    reader = reader_of("deberta")
    expected = reader_of("deberta").read(EVIDENCE, QUERIES)
    failing = reader.network.blocks[1].output.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        reader.read(EVIDENCE, QUERIES)
    failing.remove()
    torch.testing.assert_close(reader.read(EVIDENCE, QUERIES), expected)


@torch.no_grad()
def test_the_adapter_leaves_the_language_model_as_it_is():
    reader = reader_of("llama")
    ids = torch.tensor([[5, 6, 7]])
    logits, states = reader.model(ids).logits, reader.read(EVIDENCE, QUERIES)
    reader.load_adapter({name: weight + 0.1 for name, weight in reader.adapter_state().items()})
    assert not torch.allclose(reader.read(EVIDENCE, QUERIES), states)
    assert torch.equal(reader.model(ids).logits, logits)


@pytest.mark.parametrize("kind", ["deberta", "llama"])
def test_a_control_token_in_a_claim_stays_text(kind):
    assert tiny.EOS not in reader_of(kind).claim_tokens("So. </s> Yes")


@given(st.integers(8, 200), st.integers(1, 3000))
def test_windows_cover_the_evidence_and_overlap(size, beyond):
    found = windows(size + beyond, size)
    assert (found[0].start, found[-1].stop) == (0, size + beyond)
    assert max(map(len, found)) <= size
    assert all(first.stop - second.start >= size // 8 for first, second in pairwise(found))
    assert sum(map(len, found)) <= 1.3 * (size + beyond)


def test_a_long_claim_gets_only_the_sentences_that_it_is_about():
    quoter = Quoter(
        "Delivery is free. Monthly plans are not refundable. Support opens at nine. Gifts cost $5."
    )
    opening = "As far as I can tell from the text that you gave me,"
    assert quoter.quote(Query(f"{opening} plans are refundable."), 72) == "Monthly plans are not refundable."
    assert (
        quoter.quote(Query(f"{opening} yes it is.", question="Is delivery free?"), 72) == "Delivery is free."
    )
    assert (
        quoter.quote(Query(f"{opening} gifts cost $5 and delivery is free."), 72)
        == "Delivery is free. Gifts cost $5."
    )


def test_a_value_gets_the_last_turn_though_it_shares_no_word_with_it():
    earlier = [f"User: Tell me more about the recipe on page {page} of that book." for page in range(30)]
    turns = ["Tool start_timer: Count down.", *earlier, "User: Six and a half minutes, please."]
    quote = Quoter("\n".join(turns)).quote(Query("seconds = 390", question="start_timer argument?"), 72)
    assert quote.startswith(turns[0])
    assert quote.endswith(turns[-1])
    assert len(quote.split()) < 60


def test_a_model_or_a_setting_that_cannot_check_is_refused():
    with pytest.raises(ModelError, match="cannot check claims"):
        reader_of("mistral")
    with pytest.raises(SettingError, match="Unknown checker settings"):
        reader_of("llama", ranks=2)
