import math

import pytest
import torch

from i2_hf.features.trace import STATISTICS
from tests import tiny


def generated(model, prompts, *answers, **settings):
    """The features and output of `generate` when it is made to write `answers`."""
    batch, outputs = tiny.padded(prompts), []
    forced = tiny.force(*answers, prompt_length=batch["input_ids"].shape[1])
    features = tiny.features_seen(
        model, lambda: outputs.append(model.generate(**batch, **forced, **settings))
    )
    return features, outputs[0]


def test_the_last_generated_token_has_a_state():
    model, prompt = tiny.inspector(layers=[0], state_types="residual"), [5, 6, 7, 8, 9]
    features, output = generated(model, [prompt], [40])
    plain = model.language_model(output.sequences, output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(features.states[0, :, 0, 0], plain[0, [4, 5, 5]], atol=1e-5, rtol=0)


def test_positions_are_not_off_by_one():
    bare = tiny.language_model("gpt2")
    for weight in bare.parameters():
        weight.data.zero_()
    bare.transformer.wpe.weight.data += torch.arange(512.0)[:, None]  # The state at position p is p.
    features, _ = generated(tiny.inspector(bare, state_types="residual"), [[5, 6, 7, 8]], [10, 11, tiny.EOS])
    assert features.states[0, :, 0, 0, 0].tolist() == [3, 5, 4.5]


def test_statistics_are_of_the_generated_tokens_and_the_raw_distribution():
    model = tiny.inspector(text=True)
    a, b, ab = model.tokenizer.convert_tokens_to_ids(["a", "b", "ab"])
    chances = torch.zeros(264).index_put((torch.tensor([a, b, ab]),), torch.tensor([0.5, 0.2, 0.3]))
    model.language_model.lm_head.register_forward_hook(lambda _, x, out: chances.log().expand_as(out))
    features, _ = generated(model, [[5]], [a, b], do_sample=True, temperature=0.3)

    entropy = -sum(p * math.log(p) for p in (0.5, 0.2, 0.3))
    expected = [*map(math.log, (0.1, 0.1**0.5, 0.2, 0.5)), entropy, entropy, entropy, 2]
    assert dict(zip(STATISTICS, features.statistics[0].tolist(), strict=True)) == pytest.approx(
        dict(zip(STATISTICS, expected, strict=True)), abs=1e-5
    )


def test_tokens_after_a_stop_are_not_counted_and_an_empty_answer_has_confidence_zero():
    rows = [5, 9, 2, 2], [5, 6, 7, 2], [2, 2, 2, 2]
    features, output = generated(
        tiny.inspector(), [[30], [31], [32]], *rows, eos_token_id=[2, 9], pad_token_id=2
    )
    assert features.statistic("length").tolist() == [1, 3, 0]
    assert output.confidence[2] == 0
    assert output.confidence[:2].min() > 0


@pytest.mark.parametrize(
    ("written", "stop", "skipped", "content"),
    [
        ("cdEND", "END", "", "cd"),
        ("cd END", "END", "", "cd"),
        ("cd.\n", "\n", "", "cd.\n"),
        ("cEN", "N", "", "cEN"),
        ("é\n", "\n", "", "é"),
        ("<think>c</think>\n\nde", None, "<think>c</think>\n\n", "de"),
        ("c</think>de", None, "", "c</think>de"),
        ("<think>cd", None, "", ""),
        ("<think>c</think>", None, "", ""),
    ],
)
def test_which_tokens_are_content(written, stop, skipped, content):
    model = tiny.inspector(text=True)
    encode = model.tokenizer.encode
    features, output = generated(model, [[5, 6]], encode(written), stop_strings=stop)
    assert features.statistic("length").item() == len(encode(content))
    expected = tiny.forced_confidence(model, [5, 6, *encode(skipped)], encode(content))
    assert output.confidence.item() == pytest.approx(expected, abs=1e-5)


def test_a_thinking_section_that_the_prompt_opened_must_close():
    model = tiny.inspector(text=True)
    _, output = generated(model, [model.tokenizer.encode("Why?<think>\n")], model.tokenizer.encode("cd"))
    assert output.confidence.item() == 0


def test_blocks_may_return_a_tuple_or_a_tensor():
    model = tiny.inspector()  # Llama's attention returns a tuple; its block and its MLP a tensor.
    features, _ = generated(model, [[5, 6], [7, 8]], [9], [10])
    assert (features.states[0] != features.states[1]).any(-1).all()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("encoder", ["linear", "resnet18"])
def test_confidence_depends_on_the_row_alone(family, side, encoder):
    model = tiny.inspector(tiny.language_model(family), encoder=encoder).train()
    rows = [(list(range(5, 5 + n)), [40 + n] * m) for n, m in ((2, 3), (7, 1), (19, 2))]
    for order in (rows, rows[::-1]):
        marks = tiny.padded([[0] * len(prompt) + [1] * len(answer) for prompt, answer in order], side)
        batch = tiny.padded([prompt + answer for prompt, answer in order], side)
        together = model(**batch, answer_mask=marks["input_ids"]).confidence.tolist()
        assert together == pytest.approx([tiny.forced_confidence(model, *row) for row in order], abs=1e-5)
    assert not model.language_model.training


@pytest.mark.parametrize("marks", [[1, 1, 0, 0], [0, 1, 0, 1], [0, 1]])
def test_a_bad_answer_mask_is_refused(marks):
    with pytest.raises(ValueError, match="answer_mask"):
        tiny.inspector()(torch.tensor([[5, 6, 7, 8]]), answer_mask=torch.tensor([marks]))


def test_states_that_overflowed_give_an_error_not_a_nan():
    model = tiny.inspector()
    model.language_model.model.layers[0].mlp.down_proj.weight.fill_(math.inf)
    with pytest.raises(ValueError, match="not finite"):
        tiny.forced_confidence(model, [5], [6])


def test_a_token_that_the_model_rules_out_has_a_finite_log_probability():
    def only_two_tokens(_module, _inputs, logits):
        return torch.full_like(logits, -math.inf).index_fill(-1, torch.tensor([6, 7]), 0)

    model = tiny.inspector()
    model.language_model.lm_head.register_forward_hook(only_two_tokens)
    features = tiny.features_seen(model, lambda: tiny.forced_confidence(model, [5], [6, 8]))
    found = [features.statistic(name).item() for name in ("logprob_first", "logprob_min", "entropy_max")]
    assert found == pytest.approx([-math.log(2), -1e4, math.log(2)])
