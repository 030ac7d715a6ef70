"""`fit` and `score` on vLLM, and a ready-made probe on its real model."""

import json
import subprocess
import sys

import pytest

from benchmarks.vllm_speed import running
from i2_hf import InternalInspectorForCausalLM, probe_path
from tests import tiny
from tests.serving.harness import user
from tests.serving.vllm_stand_in import roughly
from tests.vllm.engines import flags, openai_client

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")


def on_vllm(*arguments):
    command = [sys.executable, "-m", "i2_hf", *map(str, arguments), "--engine", "vllm"]
    subprocess.run([*command, *flags(enforce_eager=True, max_num_batched_tokens=512)], check=True)


def test_a_probe_that_is_fitted_on_vllm_scores_alike_with_and_without_it(base_folder, jsonl, tmp_path):
    probe, out, cache = tmp_path / "probe", tmp_path / "scored.jsonl", ("--cache-dir", tmp_path / "cache")
    data = "--data", jsonl(tiny.questions(160)), "--max-new-tokens", 2, "--grader", "exact"
    on_vllm("fit", "--model", base_folder, "--out", probe, "--no-pairs", *data, *cache)
    asked = [tiny.question(number) for number in range(500, 504)]
    on_vllm(
        "score", "--probe", probe, "--data", jsonl([{"question": q} for q in asked]), "--out", out, *cache
    )
    expected = InternalInspectorForCausalLM.from_pretrained(probe).answer(asked)
    rows = list(map(json.loads, out.read_text().splitlines()))
    assert [row["confidence"] for row in rows] == roughly([answer.confidence for answer in expected])
    assert all(row["confidence"] and "other_model" not in row["warning_codes"] for row in rows)


@pytest.mark.real_model
def test_a_ready_made_probe_gives_its_own_confidence():
    name, question = "smollm2-135m-instruct", "What is the capital of France?"
    settings = flags(enforce_eager=True, kv_cache_memory_bytes=2**25, dtype="float32")
    with running("i2-hf", "--engine", "vllm", "--probe", name, "--max-context", 256, *settings) as url:
        [choice] = openai_client(url).chat.completions.create(model=name, messages=user(question)).choices
    [answer] = InternalInspectorForCausalLM.from_pretrained(probe_path(name), dtype="float32").answer(
        question
    )
    assert "Paris" in answer.text and not choice.warnings
    assert (choice.message.content, choice.confidence) == (answer.text, roughly(answer.confidence))
