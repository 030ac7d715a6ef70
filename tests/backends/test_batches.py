"""What a batch costs: forward passes, tokens fed, reads from the device, and logits held."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open

from i2_hf.backends import batching
from i2_hf.backends.batched import BatchBackend
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose, Replay, Write
from i2_hf.backends.sampling import Sampling
from i2_hf.claims.claim import whole
from i2_hf.claims.transcript import Stops
from i2_hf.collection import cache
from i2_hf.features.trace import POSITIONS, STATE_TYPES, FeatureSpec
from tests import tiny

NEVER = Stops(frozenset())
OPENING = list(range(200, 220))
PASSAGES = [OPENING + list(range(start, start + length)) for start, length in ((10, 60), (70, 45), (120, 52))]


def reader_of(model=None):
    return StateReader(model or tiny.language_model(), FeatureSpec(POSITIONS, (0, 1), STATE_TYPES))


def run(reader, requests, **options):
    replies = {n: r for batch in BatchBackend(reader, **options).run(requests) for n, r in batch.items()}
    return [replies[number] for number in range(len(requests))]


def assert_as_alone(reader, requests, replies):
    """The reference is one plain pass over the row."""
    for request, (completion, features) in zip(requests, replies, strict=True):
        ids = torch.tensor([request.prompt + completion.content])
        marks = (torch.arange(ids.shape[1]) >= len(request.prompt))[None]
        [trace], _ = reader.read_masked(ids, torch.ones_like(ids), marks)
        torch.testing.assert_close(features, trace.pool(reader.spec, completion.claims), atol=1e-3, rtol=1e-4)


@pytest.fixture
def accelerator_limits(monkeypatch):
    """The limits of a GPU with `free` bytes, for a model that stays on the CPU."""

    def use(free=2**30):
        monkeypatch.setattr(batching, "free_memory", lambda _: free)
        monkeypatch.setattr(
            StateReader, "limits", property(lambda r: batching.limits_for(r.model, torch.device("cuda")))
        )

    return use


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2"])
@pytest.mark.parametrize("kind", ["replay", "choose", "write"])
def test_each_passage_of_a_batch_is_fed_once(family, kind):
    reader = reader_of(tiny.language_model(family))
    requests = [
        {
            "replay": Replay(passage, whole([20 + n] * 3)),
            "choose": Choose(passage, [[20 + n, 5], [30 + n, 6]], [1, 1]),
            "write": Write(passage, NEVER, 3, Sampling(1.0, n)),
        }[kind]
        for n in range(4)
        for passage in PASSAGES
    ]
    passes = tiny.count_passes(reader.model)
    replies = run(reader, requests)
    assert [ids.shape for ids in passes[:2]] == [(1, 20), (3, 60 if kind == "write" else 59)]
    assert sum(ids.numel() for ids in passes[2:]) <= 12 * 6
    assert_as_alone(reader, requests, replies)


PIECES = st.lists(
    st.sampled_from([[5], [6] * 3, list(range(10, 19)), list(range(30, 52))]), min_size=1, max_size=3
)


@settings(max_examples=15)
@given(rows=st.lists(st.tuples(PIECES, st.sampled_from([0, 1, 4, 70])), min_size=1, max_size=7))
def test_rows_that_share_any_prefixes_read_as_they_do_alone(rows):
    reader = reader_of(tiny.language_model("gemma2"))
    prompts = [[token for piece in pieces for token in piece] for pieces, _ in rows]
    requests = [Replay(p, whole(list(range(90, 90 + n)))) for p, (_, n) in zip(prompts, rows, strict=True)]
    requests += [Write(prompt, NEVER, 1 + number % 3) for number, prompt in enumerate(prompts)]
    assert_as_alone(reader, requests, run(reader, requests))


def test_an_accelerator_prefills_all_lengths_in_one_pass(accelerator_limits):
    reader, requests = reader_of(), [Write([length] * length, NEVER, 2) for length in range(5, 45)]
    accelerator_limits()
    passes = tiny.count_passes(reader.model)
    replies = run(reader, requests)
    assert [ids.shape for ids in passes] == [(40, 44), (40, 1), (40, 1)]
    assert_as_alone(reader, requests[::13], replies[::13])


def test_an_accelerators_batches_follow_its_free_memory(accelerator_limits):
    reader, requests = reader_of(), [Write([5 + n] * 9, NEVER, 1) for n in range(40)]
    per_row = 10 * 3 * 2 * 16 * 4  # tokens, layers, keys and values, their width, float32
    for rows in (10, 20):
        accelerator_limits(free=2 * rows * per_row)
        assert [len(batch) for batch in BatchBackend(reader).run(requests)] == [rows] * (40 // rows)


@pytest.mark.parametrize("step", [0, 3])
def test_a_batch_that_runs_out_of_memory_is_halved_and_nothing_is_lost(step):
    reader = reader_of()
    requests = [Write([5 + n // 6] * 4, NEVER, 5, Sampling(1.0, n)) for n in range(30)]
    expected = [reply.completion for reply in run(reader, requests)]

    def run_out(_module, _inputs, kwargs):
        rows, width = kwargs["attention_mask"].shape
        if rows > (4 if step else 1) and width == 4 + step:
            raise torch.OutOfMemoryError

    reader.model.register_forward_pre_hook(run_out, with_kwargs=True)
    assert [reply.completion for reply in run(reader, requests)] == expected


def test_a_decoding_step_reads_the_device_once_more_than_its_forward_pass(monkeypatch):
    reader, reads, inside = reader_of(), [], []
    reader.model.register_forward_pre_hook(lambda *_: inside.append(True))
    reader.model.register_forward_hook(lambda *_: inside.clear())
    for name in ("item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, read=read: reads.append(not inside) or read(x))

    def count(steps):
        reads.clear()
        run(reader, [Write([5, 6], NEVER, steps), Write([7], NEVER, steps, Sampling(1.0, 0, top_p=0.9))])
        return sum(reads)

    assert count(45) - count(5) == 40


@pytest.mark.parametrize("family", ["llama", "gemma2", "granite"])  # The last two change the head's output.
def test_long_answers_are_replayed_together_with_few_logits_at_a_time(family):
    reader, held = reader_of(tiny.language_model(family)), []
    requests = [Replay([5 + n] * 3, whole([(n + t) % 200 + 3 for t in range(200 + n)])) for n in range(5)]
    passes = tiny.count_passes(reader.model)
    reader.model.lm_head.register_forward_hook(lambda _, __, logits: held.append(logits[..., 0].numel()))
    replies = run(reader, requests)
    assert [ids.shape for ids in passes if ids.numel() > 1] == [(5, 207)]
    assert max(held) == reader.limits.logit_steps
    assert_as_alone(reader, requests, replies)


def test_a_replay_without_statistics_ends_at_the_last_layer_that_is_read():
    reader, requests = reader_of(), [Replay(PASSAGES[n % 2], whole([9] * n)) for n in range(4)]
    expected = run(reader, requests)
    for unread in (reader.model.model.layers[2], reader.model.lm_head):
        unread.register_forward_pre_hook(lambda *_: pytest.fail("It ran."))
    for (_, found), (_, full) in zip(run(reader, requests, statistics=False), expected, strict=True):
        torch.testing.assert_close(found.states, full.states)
        assert found.statistic("length") == full.statistic("length")


@pytest.mark.parametrize(
    "options",
    [
        {"suppress_tokens": list(range(3, 150))},
        {"begin_suppress_tokens": list(range(3, 250))},
        {"repetition_penalty": 0.3},
        {"encoder_repetition_penalty": 5.0, "no_repeat_ngram_size": 2},
        {"min_new_tokens": 4, "forced_eos_token_id": 2},
        {"min_length": 8, "sequence_bias": [[[2], 5.0]]},
        {"num_beams": 3},
    ],
    ids=",".join,
)
def test_settings_give_the_tokens_of_the_bare_generate(options):
    reader, ends = reader_of(), [2, *range(150, 220)]
    plain = [Write(prompt, Stops(frozenset(ends)), 6) for prompt in ([5, 6], [7, 8, 9, 7, 8], [13] * 7)]
    requests = [replace(request, settings=options) for request in plain]
    passes = tiny.count_passes(reader.model)
    replies = run(reader, requests)
    assert len(passes) <= 7 or "num_beams" in options
    for request, reply in zip(requests, replies, strict=True):
        ids = torch.tensor([request.prompt])
        bare = reader.model.generate(ids, max_new_tokens=6, eos_token_id=ends, **options)[0, ids.shape[1] :]
        assert reply.completion == request.stops.complete(request.prompt, bare.tolist())
    assert [reply.completion for reply in replies] != [reply.completion for reply in run(reader, plain)]
    assert_as_alone(reader, requests, replies)


def test_the_cache_opens_each_shard_once_in_whatever_order_its_rows_are_read(tmp_path, monkeypatch):
    reader, opened, rows = reader_of(), [], []
    [reply] = run(reader, [Replay([5], whole([6]))])
    for shard in range(12):
        features = {f"{shard} {row}": reply.features for row in range(5)}
        rows += cache.StateCache(tmp_path, "model").add_states(features, reader.spec, torch.float32).values()
    monkeypatch.setattr(cache, "safe_open", lambda *file: opened.append(file) or safe_open(*file))
    for row in sorted(rows, key=lambda row: row.start):
        torch.testing.assert_close(row.load(reader.spec), reply.features)
    assert len(opened) == 12
