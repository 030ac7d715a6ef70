import math

import pytest
import torch
from torch import nn

from i2_hf import InternalInspectorConfig, InternalInspectorForCausalLM, register_encoder
from i2_hf.features.trace import STATISTICS, Features
from i2_hf.probe.losses import CombinedLoss
from tests import tiny


def loss_parts(kind, embeddings, labels):
    config = InternalInspectorConfig(
        contrastive_loss=kind, contrastive_weight=1.0, contrastive_temperature=1.0
    )
    return CombinedLoss(config)(embeddings.sum(1) * 0, embeddings, torch.tensor(labels))


@pytest.mark.parametrize(("kind", "expected"), [("paper", -1), ("supervised", math.log(math.e + 1) - 1)])
def test_the_loss_on_a_batch_worked_by_hand(kind, expected):
    # Two anchors, each at similarity 1 to its positive and 0 to the one negative.
    parts = loss_parts(kind, torch.tensor([[2.0, 0], [5, 0], [0, 3]]), [1, 1, 0])
    assert parts["contrastive"].item() == pytest.approx(expected)
    assert parts["cross_entropy"].item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("kind", ["paper", "supervised"])
@pytest.mark.parametrize("labels", [[1], [0, 1], [1, 1, 0], [1, 1, 1]])
def test_an_anchor_without_a_positive_or_a_negative_adds_nothing(kind, labels):
    embeddings = torch.randn(len(labels), 4, generator=torch.manual_seed(0), requires_grad=True)
    parts = loss_parts(kind, embeddings, labels)
    sum(parts.values()).backward()
    assert embeddings.grad.isfinite().all()
    assert parts["contrastive"].isfinite()
    assert (parts["contrastive"] != 0) == (labels == [1, 1, 0])


def test_the_default_probe_of_a_7b_model_is_under_20_mb():
    config = InternalInspectorConfig(language_model={"num_hidden_layers": 32, "hidden_size": 4096})
    tensors = InternalInspectorForCausalLM(config).state_dict().values()
    assert sum(tensor.nbytes for tensor in tensors) < 20e6


@pytest.mark.parametrize("preset", ["paper-cnn", "paper-transformer"])
def test_the_papers_presets_read_every_state_at_the_last_prompt_token(preset):
    model = tiny.inspector(preset=preset)
    assert model.config.state_shape == (1, 3, 3, 32)
    assert sum(isinstance(module, nn.Linear) for module in model.probe.head) == 3
    assert tiny.forced_confidence(model, [5, 6], [7]) == pytest.approx(
        tiny.forced_confidence(model, [5, 6], [8, 9])
    )


def test_a_researchers_own_encoder_and_loss(states, tmp_path):
    class Means(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.linear = nn.Linear(config.state_shape[-1], 5)

        def forward(self, states):
            return self.linear(states.mean((1, 2, 3)))

    def hinge(logits, embeddings, labels):
        return {"hinge": (1 - (2 * labels - 1) * logits).relu().mean()}

    register_encoder("means", Means)
    model = tiny.inspector(text=True, encoder="means")
    trainer = tiny.trainer(model, states, tmp_path, {"loss": hinge}, num_train_epochs=2)
    trainer.train()
    trainer.save_model()
    assert trainer.state.log_history[0]["hinge_loss"] > 0
    loaded = InternalInspectorForCausalLM.from_pretrained(tmp_path, base_model=model.language_model)
    assert loaded.answer("Why?") == model.answer("Why?")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "lstm"}, "register_encoder"),
        ({"preset": "best"}, "paper-cnn"),
        ({"layers": [3]}, "has 3 layers"),
        ({"positions": ["first"]}, "answer_last"),
        ({"state_types": []}, "feed_forward"),
        ({"dtype": "float16"}, "model_kwargs"),
        ({"contrastive_temperature": 0}, "above 0"),
        ({"prompt": {"template": "Q:"}}, "{question}"),
        ({"prompt": {"sytem": ""}}, "sytem"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        tiny.inspector(**settings)


def test_length_power_scales_what_the_mean_state_adds():
    model = tiny.inspector(length_power=0.5, token_statistics=False)

    def added(position, length):
        states = torch.zeros(2, 3, *model.config.state_shape[1:])
        states[1, position] = 1
        without, with_it = model.probe(Features(states, torch.full((2, len(STATISTICS)), length))).logits
        return (with_it - without).item()

    assert added(2, 32.0) == pytest.approx(2 * added(2, 8.0), rel=1e-3)
    assert added(2, 6_400.0) == added(2, 64.0)
    assert added(1, 32.0) == added(1, 8.0) != 0
