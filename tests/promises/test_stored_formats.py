"""What a release stored opens in every later one. The files under v1/ are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from i2_hf import InternalInspectorForCausalLM, evaluate_probe
from i2_hf.methods import load_method
from tests import tiny


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def model(stored):
    return InternalInspectorForCausalLM.from_pretrained(stored / "probe", stored / "model", dtype="float32")


@pytest.fixture
def rows(stored):
    return json.loads((stored / "scores.json").read_text())


def test_a_probe_gives_the_same_scores(model, rows):
    answers = model.answer([row["question"] for row in rows])
    assert [(a.text, a.abstained) for a in answers] == [(row["written"], row["abstained"]) for row in rows]
    assert [a.confidence for a in answers] == pytest.approx([row["confidence"] for row in rows], abs=1e-4)
    assert model.forecast(rows[0]["question"]) == pytest.approx([rows[0]["forecast"]], abs=1e-4)


def test_a_cache_spares_every_pass(model, rows, stored):
    passes = tiny.count_passes(model)
    results = evaluate_probe(model, rows, cache_dir=stored / "cache")
    errors = [(row["confidence"] - (row["written"] == row["answer"])) ** 2 for row in rows]
    assert results["brier"] == pytest.approx(sum(errors) / len(rows), abs=1e-4)
    assert not passes


def test_a_method_gives_the_same_scores(model, rows, stored):
    asked = [{"question": row["question"], "choices": ["Cd", "Ij"]} for row in rows]
    found = load_method(stored / "method", model).answer(asked)
    assert [one.confidence for one in found] == pytest.approx([row["method"] for row in rows], abs=1e-4)
