"""What a release stored opens in every later one. The files in the folders here are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from i2_hf import InternalInspectorForCausalLM, evaluate_probe
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.labeling.verdicts import cached_verdicts
from i2_hf.methods import load_method
from tests import tiny

HERE = Path(__file__).parent
V1, V2, V3 = HERE / "v1", HERE / "v2", HERE / "v3"


def load(probe):
    return InternalInspectorForCausalLM.from_pretrained(probe, V1 / "model", dtype="float32")


def read(file):
    return json.loads(file.read_text())


@pytest.fixture(params=sorted(HERE.glob("v[0-9]*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_probe_gives_the_same_scores(stored, saved_again):
    model, rows = load(stored / "probe"), read(stored / "scores.json")
    if saved_again:
        model.save_pretrained(stored / "again")
        model = load(stored / "again")
    answers = model.answer([row["question"] for row in rows])
    assert [(a.text, a.abstained) for a in answers] == [(row["written"], row["abstained"]) for row in rows]
    assert [a.confidence for a in answers] == pytest.approx([row["confidence"] for row in rows], abs=1e-4)
    assert model.forecast(rows[0]["question"]) == pytest.approx([rows[0]["forecast"]], abs=1e-4)


def test_a_cache_spares_every_pass(stored):
    model, rows = load(stored / "probe"), read(stored / "scores.json")
    passes = tiny.count_passes(model)
    results = evaluate_probe(model, rows, cache_dir=stored / "cache")
    errors = [(row["confidence"] - (row["written"] == row["answer"])) ** 2 for row in rows]
    assert results["brier"] == pytest.approx(sum(errors) / len(rows), abs=1e-4)
    assert not passes


def test_a_method_gives_the_same_scores():
    rows = read(V1 / "scores.json")
    asked = [{"question": row["question"], "choices": ["Cd", "Ij"]} for row in rows]
    found = load_method(V1 / "method", load(V1 / "probe")).answer(asked)
    assert [one.confidence for one in found] == pytest.approx([row["method"] for row in rows], abs=1e-4)


def test_a_probe_for_sentences_and_its_cache_give_the_same_scores(tmp_path):
    model, rows = load(V2 / "sentence-probe"), read(V2 / "sentences.json")
    passes = tiny.count_passes(model)
    results = evaluate_probe(model, rows, cache_dir=shutil.copytree(V2 / "cache", tmp_path / "cache"))
    errors = [(row["confidence"] - (not row["labels"])) ** 2 for row in rows]
    assert results["brier"] == pytest.approx(sum(errors) / len(rows), abs=1e-4)
    assert not passes
    answers = model.inspect(tiny.rag_questions(rows), [row["response"] for row in rows])
    for answer, row in zip(answers, rows, strict=True):
        found = [[one.start, one.end, one.flagged, one.confidence] for one in answer.sentences]
        assert found == [pytest.approx(expected, abs=1e-4) for expected in row["sentences"]]


def test_a_checker_and_its_cache_give_the_same_scores(tmp_path):
    model = InternalInspectorForCausalLM.from_pretrained(V3 / "checker", V3 / "reader", dtype="float32")
    rows = read(V3 / "claims.json")
    passes = []
    model.checker.reader.network.embeddings.word_embeddings.register_forward_hook(lambda *_: passes.append(1))
    evaluate_probe(model, rows, cache_dir=shutil.copytree(V3 / "cache", tmp_path / "cache"))
    assert not passes
    found = model.score(
        [{"messages": row["messages"][:-1]} for row in rows], [row["messages"][-1] for row in rows]
    )
    assert found == pytest.approx([row["confidence"] for row in rows], abs=1e-4)
    assert passes


def test_a_judges_verdicts_are_not_paid_for_again(tmp_path):
    cache = shutil.copytree(V2 / "cache", tmp_path / "cache")
    found = cached_verdicts(cache, "a judge", [["Why?", "Because."]], lambda _: (v for v in ()), "Judging")
    assert found == [[1, 0]]


def test_the_servers_log_keeps_its_turns_and_marks():
    examples = load_data(V2 / "turns.jsonl", FOR_TRAINING).examples
    assert [(e.question, e.context, e.response, e.mark) for e in examples] == [
        ("When did it open?", "It opened in 1932.", "In 1932.", None),
        ("When did it open?", "It opened in 1932.", "In 1923.", False),
    ]
