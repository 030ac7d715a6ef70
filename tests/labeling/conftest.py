import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

from tests import tiny
from tests.labeling.judge_stand_in import serving


@pytest.fixture
def judge(monkeypatch):
    for name in ("I2_HF_JUDGE_KEY", "OPENAI_API_KEY", "I2_HF_JUDGE_MODEL", "I2_HF_JUDGE_PARALLEL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    with serving() as stand_in:
        yield stand_in


@pytest.fixture(scope="session")
def nli_folder(tmp_path_factory):
    """A random NLI model that reads 128 bytes at a time."""
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 4, "vocab_size": 264}
    labels = dict(enumerate(["contradiction", "entailment"]))
    config = AutoConfig.for_model(
        "bert", **sizes, max_position_embeddings=128, initializer_range=0.7, id2label=labels
    )
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("nli")
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder
