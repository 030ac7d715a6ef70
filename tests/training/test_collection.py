import hashlib
import itertools
import json
import shutil
import signal
import subprocess
import sys

import pytest
import torch

from i2_hf import collect_states
from i2_hf.backends import batched
from i2_hf.collection.cache import StateCache
from i2_hf.collection.checked import checked_answers, checker_cache
from i2_hf.data.example import Example
from i2_hf.errors import StorageWarning
from tests import tiny


@pytest.fixture
def collect(tmp_path):
    def run(model, rows=None, **options):
        options = {"cache_dir": tmp_path / "cache", "max_new_tokens": 6} | options
        return collect_states(model, rows or tiny.questions(60), **options)

    return run


def everything(states, name="states"):
    return torch.stack([row[name] for split in states.values() for row in split])


def test_training_gets_the_features_that_generate_gets(collect):
    model = tiny.inspector(text=True)
    train = collect(model)["train"]
    for index, row in enumerate(train.rows[:5]):
        chat = [
            {"role": "system", "content": "Answer in a few words."},
            {"role": "user", "content": row.example.question},
        ]
        inputs = model.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        live = tiny.features_seen(model, lambda inputs=inputs: model.generate(**inputs, max_new_tokens=6))
        torch.testing.assert_close(live.states[0], train[index]["states"], atol=1e-4, rtol=1e-5)
        torch.testing.assert_close(live.statistics[0], train[index]["statistics"], atol=1e-4, rtol=1e-5)


def test_the_prefix_is_computed_once_and_little_padding_and_no_finished_row_is_fed(collect):
    model = tiny.inspector(text=True)
    passes = tiny.count_passes(model)
    rows = [row for split in collect(model).values() for row in split.rows]
    prefix = len(model.tokenizer.encode("<s>system\nAnswer in a few words.</s><s>user\nWhat is item "))
    suffixes = sum(
        len(model.tokenizer.encode(f"{row.example.question[13:]}</s><s>assistant\n")) for row in rows
    )
    needed = prefix + suffixes + sum(len(row.text) for row in rows)
    assert needed <= sum(ids.numel() for ids in passes) <= needed + model.reader.limits.padding_tokens


def test_regrading_and_fewer_features_run_nothing_and_new_features_generate_nothing(collect):
    bare = tiny.speaking_model()
    wide, narrow, other = (tiny.inspector(bare, text=True, layers=layers) for layers in ([0, 1], [1], [2]))
    first, passes = collect(wide), tiny.count_passes(bare)
    regraded = collect(narrow, grader=lambda answer, references: answer not in references)
    assert not passes
    assert torch.equal(everything(regraded), everything(first)[:, :, 1:])
    assert (
        everything(regraded, "labels").sum()
        > 0
        == everything(regraded, "labels") @ everything(first, "labels")
    )
    collect(other)
    # Each batch is its shared opening, then one pass over its rows.
    assert {len(ids) for ids in passes[::2]} == {1}
    assert sum(len(ids) for ids in passes[1::2]) == 60


def test_a_higher_length_limit_redoes_only_the_answers_that_were_cut_off(collect, tmp_path):
    model = tiny.inspector(text=True)
    model.language_model.lm_head.weight[tiny.EOS] *= 1.6

    def texts(limit, folder):
        states = collect(
            model, max_new_tokens=limit, cache_dir=tmp_path / folder, grader=lambda a, _: a < "h"
        )
        return [(row.text, row.completion.stopped) for row in states["train"].rows]

    short = texts(4, "kept")
    assert {stopped for _, stopped in short} == {True, False}
    assert texts(8, "kept") == texts(8, "fresh") != short
    assert texts(2, "kept") == texts(2, "fresh too")


@pytest.mark.parametrize("change", ["weights", "dtype", "prompt", "length"])
def test_a_cache_made_another_way_is_not_reused(collect, change):
    collect(tiny.inspector(text=True))
    bare = tiny.speaking_model().to(torch.bfloat16 if change == "dtype" else torch.float32)
    bare.model.layers[1].input_layernorm.weight.data[3] += 1e-3 * (change == "weights")
    model = tiny.inspector(bare, text=True, prompt={"system": "Be brief."} if change == "prompt" else None)
    passes = tiny.count_passes(model)
    collect(model, max_new_tokens=5 if change == "length" else 6, grader=lambda answer, _: answer < "e")
    assert passes


def test_a_huge_activation_survives_the_cache(collect):
    bare = tiny.speaking_model().to(torch.bfloat16)
    model = tiny.inspector(bare, text=True, layers=[2], state_types="residual")
    bare.model.layers[2].register_forward_hook(lambda _, x, out: out.index_fill(-1, torch.tensor(0), 70_000))
    log = [{"question": tiny.question(n), "response": "cd", "mark": n % 2} for n in range(20)]
    assert everything(collect(model, log))[..., 0].flatten().tolist() == pytest.approx(
        [70_000] * 60, rel=0.01
    )


def test_a_damaged_shard_is_redone(collect, tmp_path):
    model = tiny.inspector(text=True)
    expected = everything(collect(model))
    for shard in (tmp_path / "cache").rglob("*.*"):
        shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.warns(UserWarning, match="is damaged"):
        assert torch.equal(everything(collect(model)), expected)


def test_a_cache_that_is_deleted_during_a_run_is_made_again(collect, tmp_path, monkeypatch):
    model = tiny.inspector(text=True)
    monkeypatch.setattr(batched, "MAX_ROWS", 20)
    expected = everything(collect(model, cache_dir=tmp_path / "other"))
    add_answers, batches = StateCache.add_answers, itertools.count()

    def add_and_delete(cache, answers):
        add_answers(cache, answers)
        if next(batches) == 1:
            shutil.rmtree(tmp_path / "cache")

    monkeypatch.setattr(StateCache, "add_answers", add_and_delete)
    with pytest.warns(StorageWarning, match="deleted from the cache"):
        states = collect(model)
    torch.testing.assert_close(everything(states), expected, atol=1e-4, rtol=1e-5)


def test_a_checkers_cache_that_is_deleted_during_a_run_is_made_again(checker, tmp_path, monkeypatch):
    examples = [Example("Why?", context="Fgh jkf.", response="Fgh jkf.")]
    [expected] = checked_answers(checker, checker_cache(checker, tmp_path / "other"), examples)
    add_states = StateCache.add_states

    def add_and_delete(*arguments):
        stored = add_states(*arguments)
        shutil.rmtree(tmp_path / "cache")
        monkeypatch.setattr(StateCache, "add_states", add_states)
        return stored

    monkeypatch.setattr(StateCache, "add_states", add_and_delete)
    with pytest.warns(StorageWarning, match="deleted from the cache"):
        [answer] = checked_answers(checker, checker_cache(checker, tmp_path / "cache"), examples)
    assert answer.confidence == pytest.approx(expected.confidence)


def test_states_that_are_deleted_before_their_use_say_how_to_get_them_back(collect, tmp_path):
    states = collect(tiny.inspector(text=True))
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(FileNotFoundError, match="Run the same command"):
        everything(states)


@pytest.mark.parametrize(("kind", "place"), [("states", -20), ("states", 9000), ("answers", 90)])
def test_a_flipped_bit_is_found_once(collect, tmp_path, kind, place):
    model = tiny.inspector(text=True)
    expected = everything(collect(model))
    [shard] = (tmp_path / "cache").glob(f"*/*/{kind}/*")
    content = bytearray(shard.read_bytes())
    content[place] ^= 1
    shard.write_bytes(content)
    with pytest.warns(StorageWarning, match="is damaged"):
        torch.testing.assert_close(everything(collect(model)), expected, atol=1e-4, rtol=1e-5)
    passes = tiny.count_passes(model)
    collect(model)
    assert not passes


def test_a_sound_shard_of_a_later_release_is_never_deleted(collect, tmp_path):
    model = tiny.inspector(text=True)
    expected = everything(collect(model))
    [shard] = (tmp_path / "cache").glob("*/*/answers/*")
    saved = json.loads(shard.read_bytes())
    shard.unlink()
    newer = {"answers": {key: row | {"tool_calls": []} for key, row in saved["answers"].items()}}
    for content in (json.dumps(one).encode() for one in (newer, {"rows": []})):
        shard.with_stem(hashlib.sha256(content).hexdigest()[:32]).write_bytes(content)
    passes = tiny.count_passes(model)
    assert torch.equal(everything(collect(model)), expected)
    assert not passes and len(list(shard.parent.iterdir())) == 2


def test_a_batch_that_runs_out_of_memory_is_retried_smaller(collect, tmp_path):
    model = tiny.inspector(text=True)
    expected = everything(collect(model, cache_dir=tmp_path / "roomy"))

    def refuse_large_batches(_, inputs):
        if len(inputs[0]) > 10:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.get_input_embeddings().register_forward_pre_hook(refuse_large_batches)
    torch.testing.assert_close(everything(collect(model)), expected, atol=1e-4, rtol=1e-5)


def test_a_killed_run_resumes_with_the_same_states(collect, base_folder, jsonl, tmp_path, monkeypatch):
    script = f"""
import os, signal, i2_hf
from i2_hf.backends import batched
from i2_hf.collection.cache import StateCache
batched.MAX_ROWS, add_answers, shards = 10, StateCache.add_answers, []
def die_at_the_fourth(*arguments):
    shards.append(1)
    os.kill(os.getpid(), signal.SIGKILL) if len(shards) == 4 else add_answers(*arguments)
StateCache.add_answers = die_at_the_fourth
model = i2_hf.InternalInspectorForCausalLM.from_base_model({str(base_folder)!r})
rows = {str(jsonl(tiny.questions(60)))!r}
i2_hf.collect_states(model, rows, cache_dir={str(tmp_path / "cache")!r}, max_new_tokens=6)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -signal.SIGKILL
    monkeypatch.setattr(batched, "MAX_ROWS", 10)
    model = tiny.inspector(str(base_folder))
    passes = tiny.count_passes(model)
    resumed = everything(collect(model))
    assert sum(len(ids) for ids in passes if ids.shape[1] > 1 and ids[0, 0] != 1) == 30
    assert torch.equal(resumed, everything(collect(model, cache_dir=tmp_path / "unbroken")))


def test_two_runs_can_share_a_cache(collect):
    from concurrent.futures import ThreadPoolExecutor

    models, _ = [tiny.inspector(text=True) for _ in range(2)], tiny.questions(60)
    with ThreadPoolExecutor(2) as pool:
        first, second = map(everything, pool.map(collect, models))
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "Why?", "answer": "x"}] * 50, "at least 20 different questions.*has 1"),
        (
            [{"question": f"{n}?", "response": "x", "mark": 1} for n in range(30)],
            "All 30 responses are marked right",
        ),
        (
            [{"question": "?" * n * 20, "answer": "x", "context": str(n)} for n in range(1, 30)],
            "row 23: the prompt has",
        ),
    ],
)
def test_bad_data_is_refused_before_the_model_runs(collect, rows, message):
    model = tiny.inspector(text=True)
    passes = tiny.count_passes(model)
    with pytest.raises(ValueError, match=message):
        collect(model, rows)
    assert not passes


def test_a_long_run_stops_early_when_every_answer_is_wrong(collect):
    with pytest.raises(ValueError, match=r"All 2\d\d sampled answers were graded wrong"):
        collect(tiny.inspector(text=True), [{"question": f"{n}?", "answer": "x"} for n in range(2000)])


def test_a_run_that_the_disk_cannot_hold_fails_before_it_starts(monkeypatch, tmp_path):
    model, rows = tiny.inspector(text=True), tiny.questions()
    seen = tiny.count_passes(model)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(OSError, match=r"need 553.0 kB .* 1.0 kB free"):
        collect_states(model, rows, cache_dir=tmp_path)
    assert not seen
