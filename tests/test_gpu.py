"""A GPU gives the confidences that a CPU gives."""

import json

import pytest
import torch

from i2_hf import InternalInspectorForCausalLM, calibrate, collect_states
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
ROWS = tiny.rag_rows(60, start=500)
ASKED, RESPONSES = tiny.rag_questions(ROWS), [row["response"] for row in ROWS]


def load(folder, device):
    return InternalInspectorForCausalLM.from_pretrained(folder, dtype="float32", device_map=device)


@pytest.mark.parametrize("name", ["sentence_probe_folder", "checker_folder"])
@pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
def test_reading_and_writing(request, name):
    folder = request.getfixturevalue(name)
    on_cpu = load(folder, "cpu")
    for on_gpu in (load(folder, "cuda"), load(folder, "cpu").to("cuda")):
        assert on_gpu.score(ASKED, RESPONSES) == pytest.approx(on_cpu.score(ASKED, RESPONSES), abs=1e-3)
        found, expected = (model.answer(ASKED[:4], max_new_tokens=40) for model in (on_gpu, on_cpu))
        assert [one.text for one in found] == [one.text for one in expected]
        assert [one.confidence for one in found] == pytest.approx(
            [one.confidence for one in expected], abs=1e-3
        )
        assert on_gpu.language_model.device.type == "cuda"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.filterwarnings("ignore::i2_hf.errors.CalibrationWarning")
def test_a_checker_that_was_trained_there_loads_on_a_cpu(encoder_folder, tmp_path, dtype):
    options = {"dtype": dtype, "device_map": "cuda"}
    model = InternalInspectorForCausalLM.from_base_model(encoder_folder, None, options, preset="checker")
    tiny.trainer(model, collect_states(model, tiny.rag_rows(120)), tmp_path / "run").train()
    model = calibrate(model, ROWS)
    model.save_pretrained(tmp_path / "probe")
    assert model.config.results["sentences"]["auroc"] > 0.9
    expected = load(tmp_path / "probe", "cpu").score(ASKED, RESPONSES)
    assert model.score(ASKED, RESPONSES) == pytest.approx(expected, abs=1e-3 if dtype == "float32" else 0.1)


def test_a_grammar_holds():
    model = tiny.inspector(tiny.speaking_model().cuda(), text=True)
    schema = {"properties": {"to": {"enum": ["c", "d"]}}, "required": ["to"], "additionalProperties": False}
    asked = {"type": "json_schema", "json_schema": {"schema": {"type": "object", **schema}}}
    [answer] = model.answer({"question": "Where?", "response_format": asked})
    assert json.loads(answer.text)["to"] in "cd"
