"""`fit` for a checker: from scratch, onward, and after it was killed."""

import pytest
import torch

from i2_hf import InternalInspectorForCausalLM, collect_states
from i2_hf.checking.checker import Checker
from i2_hf.errors import CalibrationWarning
from tests import tiny

ROWS = tiny.rag_rows(120, start=2000)
load = InternalInspectorForCausalLM.from_pretrained


def adapter_of(model):
    return model.checker.reader.adapter_state()


def test_a_decoder_learns_from_marks_on_whole_answers_and_still_writes_as_before(
    cli, jsonl, base_folder, tmp_path
):
    asked = tiny.rag_questions(ROWS)
    rows = [
        one | {"response": r["response"], "correct": not r["labels"]}
        for one, r in zip(asked, ROWS, strict=True)
    ]
    cli("fit", "--model", base_folder, "--preset", "checker", "--data", jsonl(rows), "--out", tmp_path / "p")
    model = load(tmp_path / "p")
    assert model.config.results["auroc"] > 0.8
    ids = torch.tensor([[5, 6, 7]])
    bare = tiny.speaking_model().generate(ids, max_new_tokens=5, do_sample=False)
    assert torch.equal(model.generate(ids, max_new_tokens=5, return_dict_in_generate=False), bare)


def test_a_killed_run_resumes_to_the_same_weights(cli, jsonl, checker_folder, tmp_path, monkeypatch):
    command = ["fit", "--probe", checker_folder, "--dtype", "float32", "--data", jsonl(ROWS)]
    features, trained = Checker.features, []

    def counting(self, *arguments):
        if torch.is_grad_enabled():
            trained.append(arguments)
            if len(trained) == stop:
                raise KeyboardInterrupt
        return features(self, *arguments)

    monkeypatch.setattr(Checker, "features", counting)
    stop = 0
    cli(*command, "--out", tmp_path / "whole", "--cache-dir", tmp_path / "first")
    everything, stop = len(trained), 2 * len(trained) - 2
    cli(*command, "--out", tmp_path / "resumed", "--cache-dir", tmp_path / "second", status=130)
    shown = cli(*command, "--out", tmp_path / "resumed", "--cache-dir", tmp_path / "second").err
    assert "Training: 100%" in shown and "Training:   0%" not in shown
    assert len(trained) - stop < everything / 2
    whole, resumed = (adapter_of(load(tmp_path / name, dtype="float32")) for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole)
    assert not all(
        map(torch.equal, whole.values(), adapter_of(load(checker_folder, dtype="float32")).values())
    )


def test_training_that_does_harm_is_undone(checker, checker_folder, tmp_path):
    with pytest.warns(CalibrationWarning, match="keeps the weights"):
        tiny.trainer(checker, collect_states(checker, ROWS), tmp_path, adapter_learning_rate=30.0).train()
    torch.testing.assert_close(adapter_of(checker), adapter_of(load(checker_folder, dtype="float32")))


def test_fit_says_what_a_checker_needs(cli, jsonl, probe_folder, checker_folder, tmp_path):
    out, data = ["--out", tmp_path / "p"], ["--data", jsonl(ROWS)]
    assert "--data" in cli("fit", "--probe", checker_folder, *out, status=1).err
    assert "--model" in cli("fit", *data, *out, status=1).err
    assert "no checker" in cli("fit", "--probe", probe_folder, *data, *out, status=1).err
