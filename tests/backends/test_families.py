import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    BitsAndBytesConfig,
)

from benchmarks.architectures import bare_answers, check_routes
from benchmarks.tiny_models import tiny_config, tiny_model, word_tokenizer, words
from i2_hf import InternalInspectorForCausalLM
from i2_hf.backends.runner import Caching
from i2_hf.errors import ModelError
from tests import tiny

PROMPTS = [[5, 6], [7, 8, 9, 10, 11, 12, 13], list(range(20, 39))]


def check_generation(model, tolerance=1e-5):
    batch = tiny.padded(PROMPTS)
    output = model.generate(**batch, max_new_tokens=5)
    assert torch.equal(output.sequences, model.language_model.generate(**batch, max_new_tokens=5))
    assert output.confidence.dtype == torch.float32
    assert len(set(output.confidence.tolist())) == 3
    for prompt, row, confidence in zip(
        PROMPTS, output.sequences[:, 19:].tolist(), output.confidence, strict=True
    ):
        answer = row[: row.index(tiny.EOS)] if tiny.EOS in row else row
        assert confidence.item() == pytest.approx(
            tiny.forced_confidence(model, prompt, answer), abs=tolerance
        )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_generate_gives_the_bare_tokens_and_the_reference_confidence(family):
    check_generation(tiny.inspector(tiny.language_model(family)))


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_states_satisfy_the_residual_identity_at_every_layer(family, dtype):
    bare = tiny.language_model(family).to(dtype)
    for name, weight in bare.named_parameters():
        if name == "model.norm.weight":
            weight.data.fill_(3)
    model, ids = tiny.inspector(bare, layers="all"), torch.tensor([[5, 6, 7, 8]])
    features = tiny.features_seen(model, lambda: model(ids, answer_mask=torch.tensor([[0, 0, 0, 1]])))

    residual, attention, feed_forward = features.states[0, 1].unbind(1)
    before = torch.cat([bare(ids, output_hidden_states=True).hidden_states[0][:, 3], residual[:-1]])
    tolerance = 4 * torch.finfo(dtype).eps * residual.abs().max().item()
    torch.testing.assert_close(residual, before + attention + feed_forward, atol=tolerance, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_batched_answers_equal_those_of_generate(family):
    model = tiny.inspector(tiny.language_model(family), text=True, prompt={"system": "Be brief."})
    asked = ["Why?", "What is the longest river?", "Who?", "How so?"]
    for text, answer in zip(asked, model.answer(asked, max_new_tokens=6), strict=True):
        chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
        inputs = model.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=6)
        assert answer.confidence == pytest.approx(output.confidence.item(), abs=1e-5)


def test_attention_and_feed_forward_are_not_swapped():
    bare = tiny.language_model()
    for layer in bare.model.layers:
        layer.mlp.down_proj.weight.data *= 1e-3
    model = tiny.inspector(bare)
    states = tiny.features_seen(model, lambda: tiny.forced_confidence(model, [5, 6], [7])).states
    assert states[..., 1, :].abs().mean() > 50 * states[..., 2, :].abs().mean()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_keeps_the_probe_in_float32(dtype):
    model = tiny.inspector().to(dtype)
    assert model.language_model.dtype == model.dtype == dtype
    assert {weight.dtype for weight in model.probe.parameters()} == {torch.float32}
    check_generation(model, tolerance=0.02)


def test_peft_model():
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    check_generation(tiny.inspector(get_peft_model(tiny.language_model(), lora)))


def test_offloaded_model(tmp_path):
    tiny.language_model().save_pretrained(tmp_path)
    device_map = dict.fromkeys(["model.embed_tokens", "model.layers.1", "model.layers.2", "lm_head"], "disk")
    device_map |= dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb"], "cpu")
    options = {"device_map": device_map, "offload_folder": tmp_path / "offload"}
    model = InternalInspectorForCausalLM.from_base_model(tmp_path, model_kwargs=options)
    assert model.hf_device_map == device_map
    assert model.config.language_model == tiny.inspector().config.language_model
    check_generation(model)


def test_quantised_model(tmp_path):
    tiny.language_model(hidden_size=64, intermediate_size=64).save_pretrained(tmp_path)
    options = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")}
    model = InternalInspectorForCausalLM.from_base_model(
        tmp_path, model_kwargs=options | {"device_map": "cpu"}
    )
    assert model.config.language_model["quantization"] == "bitsandbytes 4-bit"
    check_generation(model, tolerance=0.02)


def test_a_compiled_forward_does_not_lose_the_hooks():
    bare = tiny.language_model()
    expected = tiny.forced_confidence(tiny.inspector(copy.deepcopy(bare)), [5, 6], [7])
    bare.forward = torch.compile(bare.forward, backend="eager")
    bare(torch.tensor([[5, 6, 7]]))
    assert tiny.forced_confidence(tiny.inspector(bare), [5, 6], [7]) == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: tiny_model("bert", is_decoder=False), "see later ones"),
        (lambda: AutoModel.from_config(tiny.language_model().config), "no language-model head"),
        (
            lambda: AutoModelForSeq2SeqLM.from_config(
                AutoConfig.for_model("t5", d_model=8, d_ff=8, num_layers=1)
            ),
            "encoder-decoder",
        ),
        (
            lambda: get_peft_model(
                tiny.language_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
            ),
            "prompt tuning",
        ),
        (lambda: torch.nn.Linear(2, 2), "not a transformers model"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused_with_the_reason(build, reason):
    with pytest.raises(ValueError, match=reason):
        tiny.inspector(build())


@pytest.mark.parametrize(
    ("model_type", "caching"),
    [
        ("gemma4_text", Caching.SHARED),  # three terms and a scale; layers that share keys and values
        ("gemma3n_text", Caching.SHARED),  # residual streams before the rows
        ("deepseek_v4", Caching.ONE_ROW),  # streams after the tokens; a cache that 5.17 cannot pad
        ("qwen4_text", Caching.PADDED),  # streams side by side; linear attention
        ("falcon_h1", Caching.PADDED),  # attention beside a state-space layer
        ("nemotron_h", Caching.PADDED),  # one sub-layer a block
        ("lfm2", Caching.PADDED),  # convolutions
        ("bloom", Caching.SHARED),  # the residual added inside the sub-layers
        ("bart", Caching.ONE_ROW),  # norms after the sums; positions that padding shifts
        ("mamba", Caching.PADDED),  # no attention at all
        ("moshi", Caching.NONE),  # a cache that forgets what a plain pass sees
    ],
)
def test_each_kind_of_block_gives_the_bare_tokens_and_one_confidence_by_every_route(model_type, caching):
    if model_type not in CONFIG_MAPPING:
        pytest.skip("This release of transformers lacks it.")
    bare = tiny_model(model_type)
    assert check_routes(bare, bare_answers(bare)).reader.caching >= caching


@pytest.mark.parametrize("model_type", ["mistral3", "qwen3_vl"])
def test_the_language_model_of_a_multimodal_one_is_read(model_type):
    bare = AutoModelForImageTextToText.from_config(tiny_config(model_type)).eval()
    assert check_routes(bare, bare_answers(bare)).reader.caching is Caching.SHARED


def test_a_state_that_a_block_lacks_is_named_and_reads_as_zeros():
    model = tiny.inspector(tiny_model("mamba"), layers=[1, 2])
    assert model.reader.missing_states == {"feed_forward": [1, 2]}
    states = tiny.features_seen(model, lambda: tiny.forced_confidence(model, [5, 6], [7])).states
    assert states.abs().sum((0, 1, 2, 4)).bool().tolist() == [True, True, False]
    with pytest.raises(ModelError, match="no feed_forward output"):
        tiny.inspector(tiny_model("mamba"), state_types="feed_forward")


def test_several_residual_streams_read_as_their_mean():
    bare, outputs = tiny_model("gemma3n_text"), []
    model = tiny.inspector(bare, layers=[1], state_types="residual")
    bare.model.layers[1].register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
    states = tiny.features_seen(model, lambda: tiny.forced_confidence(model, [5, 6], [7])).states
    torch.testing.assert_close(states[0, 1, 0, 0], outputs[0][:, 0, 2].mean(0))


def test_a_hybrid_model_writes_a_batch_in_the_passes_of_one_row():
    bare = tiny_model("jamba")
    model = InternalInspectorForCausalLM.from_base_model(bare, word_tokenizer())
    passes = tiny.count_passes(bare)
    model.answer([words([5 + n] * n) for n in range(1, 9)], max_new_tokens=3)
    assert [len(ids) for ids in passes][:2] == [8, 8]
    assert len(passes) == 4


LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}


# The prompts have 3, 10, 19 and 22 tokens, and the answers 5. Some cross each limit on the way.
@pytest.mark.parametrize("limit", [12, 21])
def test_a_long_row_does_not_change_the_rotary_frequencies_of_others(limit):
    bare = tiny_model("phi3", original_max_position_embeddings=limit, rope_parameters=dict(LONG_ROPE))
    assert check_routes(bare, bare_answers(bare)).reader.caching is Caching.SHARED


@pytest.mark.parametrize(
    "settings",
    [
        {"max_position_embeddings": 20, "rope_parameters": {"rope_type": "dynamic", "factor": 8.0}},
        {"rope_parameters": LONG_ROPE | {"original_max_position_embeddings": 20}},
    ],
    ids=["dynamic", "longrope"],
)
def test_rotary_frequencies_depend_neither_on_earlier_calls_nor_on_other_threads(settings):
    bare = tiny.language_model(**settings)
    rows = [(list(range(5, 5 + length)), [7, 8]) for length in (60, 30, 18, 4)]
    expected = [tiny.forced_confidence(tiny.inspector(copy.deepcopy(bare)), *row) for row in rows]
    model = tiny.inspector(bare)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda row: tiny.forced_confidence(model, *row), rows * 10))
    assert found == pytest.approx(expected * 10, abs=1e-5)
    forced = tiny.force(*[[7, 8]] * 4, prompt_length=60)
    output = model.generate(**tiny.padded([prompt for prompt, _ in rows]), **forced)
    assert output.confidence.tolist() == pytest.approx(expected, abs=1e-5)
