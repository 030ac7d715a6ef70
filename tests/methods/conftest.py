import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, T5Config, T5ForConditionalGeneration

from i2_hf import InternalInspectorForCausalLM, collect_states
from tests import tiny


@pytest.fixture(scope="session")
def model(base_folder):
    model = InternalInspectorForCausalLM.from_base_model(base_folder, prompt={"max_new_tokens": 6})
    model.language_model.config.max_position_embeddings = 1024  # Room for three worked examples.
    return model


@pytest.fixture(scope="session")
def few(states):
    return {name: rows[: 40 if name == "train" else 12] for name, rows in states.items()}


@pytest.fixture(scope="session")
def quiz_states(model):
    shares = {"train": 0.4, "validation": 0.2, "calibration": 0.2, "test": 0.2}
    return collect_states(model, tiny.quiz(), shares=shares)


@pytest.fixture(scope="session")
def nli_folder(tmp_path_factory):
    """Makes a tiny NLI model that gives every pair the same label. Without one, its verdicts vary."""

    def make(label=None):
        torch.manual_seed(0)
        folder, labels = tmp_path_factory.mktemp("nli"), ["contradiction", "entailment"]
        shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        model = BertForSequenceClassification(
            BertConfig(
                vocab_size=264,
                initializer_range=0.02 if label else 0.7,
                id2label=dict(enumerate(labels)),
                **shape,
            )
        )
        if label:
            model.classifier.bias.data = 9.0 * torch.eye(2)[labels.index(label)]
        model.save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def translator_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    torch.manual_seed(0)
    shape = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=264, decoder_start_token_id=tiny.PAD, eos_token_id=tiny.EOS, **shape)
    model = T5ForConditionalGeneration(config)
    letters = tiny.tokenizer().convert_tokens_to_ids(list("cdefgh"))
    model.generation_config.suppress_tokens = [i for i in range(264) if i not in letters]
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder
