import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification

from tests import tiny


@pytest.fixture(scope="session")
def nli_folder(tmp_path_factory):
    """Makes a tiny NLI model that gives every pair the same label."""

    def make(label):
        folder, labels = tmp_path_factory.mktemp("nli"), ["contradiction", "entailment"]
        shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        model = BertForSequenceClassification(
            BertConfig(vocab_size=264, id2label=dict(enumerate(labels)), **shape)
        )
        model.classifier.bias.data = 9.0 * torch.eye(2)[labels.index(label)]
        model.save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)
        return str(folder)

    return make
