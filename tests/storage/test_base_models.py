"""Whatever `transformers` loads can carry a probe, and is the model that comes back with it."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, pipeline

from benchmarks.tiny_models import tiny_config, word_tokenizer
from i2_hf import InternalInspectorForCausalLM, calibrate
from i2_hf.errors import DriftWarning, ModelError
from tests import tiny

new, load = InternalInspectorForCausalLM.from_base_model, InternalInspectorForCausalLM.from_pretrained
IDS = torch.tensor([[5, 6, 7]])
REMOTE_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def assert_comes_back(model, expected, folder, **options):
    """`expected` is the language model."""
    model.save_pretrained(folder)
    loaded = AutoModelForCausalLM.from_pretrained(folder, **options)
    torch.testing.assert_close(loaded(IDS).logits, expected(IDS).logits)
    assert loaded.score("w5", "w6") == pytest.approx(model.score("w5", "w6"))


def fine_tune(by):
    model = tiny.speaking_model()
    for weight in model.parameters():
        weight.data *= 1 + by
    return model


def recalibrated(model):
    return calibrate(model, tiny.questions(40, start=5000), grader=lambda answer, _: answer < "e")


@pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning", "ignore:.* rough calibration")
@pytest.mark.parametrize("by", [0.001, 0.1])  # The first is too little for the fingerprint to show.
@pytest.mark.parametrize("loaded", [False, True])
def test_the_fine_tune_that_a_probe_was_calibrated_on_comes_back(probe_folder, tmp_path, by, loaded):
    (tuned := fine_tune(by)).save_pretrained(folder := tmp_path / "tuned")
    model = load(probe_folder, base_model=AutoModelForCausalLM.from_pretrained(folder) if loaded else folder)
    assert_comes_back(recalibrated(model), tuned, tmp_path / "probe")


@pytest.mark.filterwarnings("ignore:.* rough calibration")
def test_a_model_that_was_tuned_in_memory_is_asked_for(probe_folder, base_folder, tmp_path):
    tuned = AutoModelForCausalLM.from_pretrained(base_folder)
    tuned.load_state_dict(fine_tune(0.1).state_dict())
    with pytest.warns(DriftWarning, match="weights differ"):
        model = load(probe_folder, base_model=tuned)
    recalibrated(model).save_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match="a model in memory"):
        load(tmp_path)
    assert load(tmp_path, base_model=tuned).language_model is tuned


@pytest.mark.parametrize("loaded", [False, True])
def test_a_model_in_a_subfolder(base_folder, tmp_path, loaded):
    root, inner, options = shutil.copytree(base_folder, tmp_path / "root"), fine_tune(0.1), {"subfolder": "b"}
    inner.save_pretrained(root / "b")
    model = new(AutoModelForCausalLM.from_pretrained(root, **options)) if loaded else new(root, None, options)
    assert_comes_back(model, inner, tmp_path / "probe")


@pytest.mark.parametrize("name", ["nowhere/", "./nowhere", "/no/where", "no/such/place"])
def test_a_mistyped_folder_is_named(probe_folder, name):
    for call in (lambda: new(name), lambda: load(probe_folder, base_model=name)):
        with pytest.raises(FileNotFoundError, match="No such model folder"):
            call()


def test_a_probe_in_a_subfolder(probe_folder, trained):
    model = load(probe_folder.parent, subfolder=probe_folder.name)
    assert model.answer("Why?") == trained.answer("Why?")


def test_an_adapters_folder(base_folder, tmp_path):
    lora = LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    tuned = get_peft_model(AutoModelForCausalLM.from_pretrained(base_folder), lora)
    tuned.save_pretrained(tmp_path / "adapter")
    assert_comes_back(new(tmp_path / "adapter"), tuned, tmp_path / "probe")


def test_a_models_own_code_runs_only_when_it_is_trusted_again(base_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, trust = shutil.copytree(base_folder, tmp_path / "own"), {"trust_remote_code": True}
    (folder / "own.py").write_text(REMOTE_CODE)
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": auto_map}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="trust_remote_code"):
        new(folder)
    assert_comes_back(new(folder, model_kwargs=trust), tiny.speaking_model(), tmp_path / "probe", **trust)
    with pytest.raises(ModelError, match="trust_remote_code"):
        load(tmp_path / "probe")


@pytest.mark.parametrize("model_type", ["mistral3", "qwen3_vl"])
def test_a_multimodal_model_by_name(model_type, tmp_path):
    bare = AutoModelForImageTextToText.from_config(tiny_config(model_type)).eval()
    for part in (bare, word_tokenizer()):
        part.save_pretrained(tmp_path / "model")
    assert_comes_back(new(tmp_path / "model"), bare, tmp_path / "probe")


def test_every_named_template_is_saved(trained, probe_folder, tmp_path):
    templates = {"default": tiny.CHAT_TEMPLATE, "tool_use": "Tools: " + tiny.CHAT_TEMPLATE}
    load(probe_folder, tokenizer=tiny.tokenizer(templates)).save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).chat_template["tool_use"] == templates["tool_use"]
    assert load(tmp_path).answer("Why?") == trained.answer("Why?")


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({}, torch.float32),
        ({"device_map": "cpu", "dtype": "auto"}, torch.float32),
        ({"device_map": {"": "cpu"}}, torch.float32),
        ({"device_map": "cuda:0"}, torch.float16),
        ({"device_map": 0}, torch.float16),
        ({"device_map": "auto"}, torch.float16),
        ({"dtype": "auto"}, torch.float16),  # as the pipeline asks, before it moves the model
        ({"dtype": torch.bfloat16}, torch.bfloat16),
    ],
)
def test_the_dtype_suits_the_device_that_the_model_goes_to(base_folder, monkeypatch, options, dtype):
    """On a machine where neither the GPU nor the CPU has bfloat16."""

    def record(_name, dtype, **_):
        raise LookupError(dtype)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", record)
    for name in ("accelerator.is_available", "cuda.is_available"):
        monkeypatch.setattr(f"torch.{name}", lambda: True)
    for name in ("cuda.is_bf16_supported", "cpu._is_avx512_bf16_supported", "cpu._is_amx_tile_supported"):
        monkeypatch.setattr(f"torch.{name}", lambda **_: False)
    with pytest.raises(LookupError, match=str(dtype)):
        new(base_folder, model_kwargs=options)


def test_an_assistant_model_leaves_the_pipelines_confidence_as_it_is(probe_folder):
    chat, assistant = [{"role": "user", "content": tiny.question(1001)}], tiny.speaking_model(seed=1)
    [plain], [assisted] = (
        pipeline("text-generation", model=str(probe_folder), **options)(chat)
        for options in ({}, {"assistant_model": assistant})
    )
    assert assisted["generated_text"] == plain["generated_text"]
    assert assisted["confidence"] == pytest.approx(plain["confidence"], abs=1e-5)


def test_a_loaded_model_whose_folder_is_gone_still_takes_a_probe(tmp_path):
    tiny.speaking_model().save_pretrained(tmp_path / "model")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    (tmp_path / "model").rename(tmp_path / "moved")
    assert InternalInspectorForCausalLM.from_base_model(loaded, tiny.tokenizer()).answer("Why?", 2)[0].text
