import copy

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    BitsAndBytesConfig,
)

from i2_hf import InternalInspectorForCausalLM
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
        (lambda: tiny.language_model("bloom"), "add up to its residual stream"),
        (
            lambda: AutoModelForCausalLM.from_config(
                AutoConfig.for_model("mamba", hidden_size=8, num_hidden_layers=2)
            ),
            "add up",
        ),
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


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_replayed_rows_share_their_opening_and_read_as_they_do_alone(family):
    reader, opening, fed = tiny.inspector(tiny.language_model(family))._reader, list(range(30, 40)), []
    # One row has no padding, one has less than the opening is long, and one has more.
    contexts, answers = [opening + [7] * count for count in (14, 11, 1)], [[20, 21], [22, 23, 24], []]
    alone = [reader.replay([c], [a])[0] for c, a in zip(contexts, answers, strict=True)]
    reader.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: fed.append(ids[0].numel()))
    torch.testing.assert_close(
        reader.replay(contexts, answers, share_opening=True), alone, atol=1e-4, rtol=1e-4
    )
    assert fed == [10, 3 * 16]
