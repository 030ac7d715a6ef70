import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import pipeline

from i2_hf import InternalInspectorForCausalLM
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
