"""The judge against llama.cpp's own server. Its model is tiny and random, so a grammar makes it readable."""

import shutil

import pytest

from i2_hf.data.example import Example
from i2_hf.errors import DataWarning, SettingError
from i2_hf.labeling.base import Label, Response
from i2_hf.labeling.sources import find_labeler, label_responses
from tests import tiny

KEY = "sk-not-a-real-key"

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not installed")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    pytest.importorskip("gguf")
    from benchmarks.serving_gguf import llama_server, write_gguf

    folder = tmp_path_factory.mktemp("judge")
    tiny.language_model(max_position_embeddings=1024).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    write_gguf(str(folder), folder / "tiny.gguf")
    options = ["--grammar", 'root ::= "Incorrect."', "--ctx-size", "2048", "--parallel", "2"]
    with llama_server(folder / "tiny.gguf", "--api-key", KEY, *options) as address:
        yield address


def test_it_gives_verdicts_and_refuses_a_long_row_and_a_wrong_key(url, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("I2_HF_JUDGE_MODEL", raising=False)
    monkeypatch.setenv("I2_HF_JUDGE_KEY", KEY)
    judge = find_labeler(f"judge:{url}")
    responses = [Response(Example("Who?"), text) for text in ("Austen", "Twain", "Woolf", "and on " * 300)]
    with pytest.warns(DataWarning, match="1 of 4 answers.*context size"):
        assert label_responses(judge, responses, tmp_path) == [*[Label(0, "judge")] * 3, None]
    assert judge.name == "judge:tiny.gguf"

    monkeypatch.setenv("I2_HF_JUDGE_KEY", "another")
    with pytest.raises(SettingError, match="wants a valid key"):
        label_responses(find_labeler(f"judge:{url}"), responses, tmp_path)
