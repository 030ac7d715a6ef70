import json
import math
import shutil
import subprocess
import sys
from functools import reduce
from operator import getitem

import pytest
import torch
from safetensors.torch import load_file
from transformers import pipeline

from i2_hf import InternalInspectorForCausalLM, probe_path
from i2_hf.errors import DriftWarning, InspectorError
from i2_hf.ready_made import ready_made_probes
from i2_hf.storage.folder import SavedProbe
from tests import tiny

load = InternalInspectorForCausalLM.from_pretrained


@pytest.fixture
def copied(probe_folder, tmp_path):
    return shutil.copytree(probe_folder, tmp_path / "probe")


def test_only_the_probe_is_saved_and_nothing_is_pickled(probe_folder):
    assert all(name.startswith("probe.") for name in load_file(probe_folder / "model.safetensors"))
    assert {file.suffix for file in probe_folder.iterdir()} <= {
        ".json",
        ".safetensors",
        ".jinja",
        ".md",
        ".png",
        ".py",
    }


def test_saving_again_changes_no_file(trained, probe_folder, tmp_path):
    trained.save_pretrained(tmp_path / "probe")
    for name in ("config.json", "model.safetensors", "chat_template.jinja", "README.md", "seen_rows.json"):
        assert (tmp_path / "probe" / name).read_bytes() == (probe_folder / name).read_bytes()


@pytest.mark.parametrize("preset", ["default", "paper-cnn", "paper-transformer"])
def test_a_round_trip_keeps_the_confidence(preset, tmp_path):
    model = tiny.inspector(preset=preset)
    for weight in model.probe.head.parameters():
        weight.data.normal_(std=0.1)
    model.save_pretrained(tmp_path)
    loaded = load(tmp_path, base_model=model.language_model)
    assert tiny.forced_confidence(loaded, [5, 6], [7]) == tiny.forced_confidence(model, [5, 6], [7])
    with pytest.raises(FileNotFoundError, match="base_model="):
        load(tmp_path)


def test_a_probe_without_tokenizer_files_uses_its_base_models(copied, trained):
    for file in [*copied.glob("tokenizer*"), copied / "chat_template.jinja"]:
        file.unlink()
    [record] = pipeline("text-generation", model=str(copied))([{"role": "user", "content": "Why?"}])
    assert record["confidence"] == pytest.approx(trained.answer("Why?")[0].confidence, abs=1e-5)


def test_another_shape_is_an_error_and_other_weights_a_warning(probe_folder):
    with pytest.raises(ValueError, match=r"3 layers of width 32.*2 layers of width 32"):
        load(probe_folder, base_model=tiny.language_model(num_hidden_layers=2))
    with pytest.warns(UserWarning, match="weights differ"):
        load(probe_folder, base_model=tiny.speaking_model(seed=1))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_fingerprint_survives_a_change_of_dtype(probe_folder, dtype):
    assert load(probe_folder, base_model=tiny.speaking_model().to(dtype)).dtype == dtype


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "generation_config.json", "tokenizer.json", "seen_rows.json"]
)
def test_a_truncated_file_is_reported(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        load(copied)


@pytest.mark.parametrize("text", [None, "", "{{ messages }}"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_missing_or_changed_chat_template_is_refused(probe_folder, tmp_path, version, text):
    source = tiny.PROJECT / "tests/promises/v1/probe" if version == 1 else probe_folder
    template = shutil.copytree(source, tmp_path / "probe") / "chat_template.jinja"
    template.unlink()
    if text is not None:
        template.write_text(text)
    with pytest.raises(InspectorError, match=r"chat.template"):
        load(template.parent, base_model=tiny.speaking_model())


def test_the_base_tokenizer_saved_over_the_probes_warns_and_asks_as_before(copied, trained):
    tiny.tokenizer().save_pretrained(copied)
    with pytest.warns(DriftWarning, match="saved over"):
        assert load(copied).answer("Why?") == trained.answer("Why?")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("calibration.probe.slope", math.nan),
        ("calibration.probe.slope", -1.0),
        ("calibration.probe.intercept", math.inf),
        ("calibration.forecast.intercept", "0"),
        ("calibration.probe.method", "isotonic"),
        ("calibration", None),
        ("abstention", {"logit": math.nan}),
        ("prompts", None),
    ],
)
def test_a_record_that_would_give_a_wrong_confidence_is_refused(copied, path, value):
    config = json.loads((copied / "config.json").read_text())
    *parents, name = path.split(".")
    reduce(getitem, parents, config)[name] = value
    (copied / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"damaged: cannot read config\.json"):
        load(copied)


def test_a_missing_file_a_newer_format_and_a_language_model_are_told_apart(copied, base_folder):
    with pytest.raises(FileNotFoundError, match="No such probe folder"):
        load(copied / "nothing")
    with pytest.raises(ValueError, match="llama model, not a probe"):
        load(base_folder)
    (copied / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"no model\.safetensors"):
        load(copied)
    config = json.loads((copied / "config.json").read_text())
    (copied / "config.json").write_text(json.dumps(config | {"format_version": 99, "head": "novel"}))
    with pytest.raises(ValueError, match="Upgrade i2-hf"):
        load(copied)


def test_a_failed_save_leaves_the_earlier_probe_whole(copied, monkeypatch):
    before = {file.name: file.read_bytes() for file in copied.iterdir()}
    copy, copies = shutil.copyfile, []

    def until_the_disk_is_full(source, target):
        copies.append(copy(source, target))
        if len(copies) == 3:
            raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copyfile", until_the_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        tiny.inspector(text=True).save_pretrained(copied)
    assert {file.name: file.read_bytes() for file in copied.iterdir()} == before


@pytest.mark.parametrize("name", ready_made_probes())
def test_a_ready_made_probe_is_whole(name):
    scorer = SavedProbe(probe_path(name)).scorer()
    assert scorer.scaling("probe") and (scorer.config.checker or scorer.probe.no_states.idf.any())
    assert "system_messages" not in scorer.config.training


def test_the_scorer_loads_with_no_model_class_and_patches_nothing(probe_folder):
    script = f"""
import sys
from i2_hf.inference.assessor import Assessor
from i2_hf.storage.folder import SavedProbe
SavedProbe({str(probe_folder)!r}).scorer()
unwanted = ("i2_hf.modeling", "i2_hf.backends", "transformers.modeling_utils", "transformers.pipelines")
assert not sys.modules.keys() & unwanted, sys.modules.keys() & unwanted
from transformers import pipeline
assert "confidence" in pipeline("text-generation", model={str(probe_folder)!r})("cd", max_new_tokens=2)[0]
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tiny.PROJECT)
    assert done.returncode == 0, done.stderr
