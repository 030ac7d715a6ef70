"""A turn with evidence gets the support probe's number, and any other the truth probe's."""

import pytest

from i2_hf import InternalInspectorForCausalLM
from i2_hf.serving import app, server
from i2_hf.serving.settings import UpstreamSettings
from tests import tiny
from tests.serving.harness import serving, text_of
from tests.serving.stand_in import completion, standing_in

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
WITH_PASSAGE = {"question": "Who?", "context": "Fgh jkf. Hjk ghj."}


def close(value):
    return pytest.approx(value, abs=5e-5)


@pytest.fixture
def grounding(sentence_probe_folder, trained):
    return InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder, trained.language_model)


def test_the_chat_model_writes_and_the_evidence_picks_the_probe(trained, grounding):
    plain, grounded = trained.answer(["Who?", WITH_PASSAGE], max_new_tokens=40)
    with serving(trained, grounding, max_context=512, max_new_tokens=40) as client:
        assert client.get("/v1/about").json()["targets"] == ["truth", "support"]
        first, second = client.choice(), client.choice(**WITH_PASSAGE)
        chunks, best = client.chunks(**WITH_PASSAGE), client.choice(**WITH_PASSAGE, samples=2)
    assert (first["target"], first["confidence"]) == ("truth", close(plain.confidence))
    assert second["message"]["content"] == text_of(chunks) == grounded.text
    for choice in (second, chunks[-1]["choices"][0]):
        assert choice["target"] == best["target"] == "support"
        assert [choice["confidence"]] == close(grounding.score(WITH_PASSAGE, grounded.text))


def test_the_proxy_and_score_pick_the_probe_too(trained, grounding):
    expected = [
        ("truth", close(trained.score("Who?", "Fgh.")[0])),
        ("support", close(grounding.score(WITH_PASSAGE, "Fgh.")[0])),
    ]
    with (
        standing_in() as upstream,
        serving(trained, grounding, upstream=UpstreamSettings(upstream.url)) as client,
    ):
        upstream.reply = completion({"content": "Fgh."})
        choices = [client.choice(), client.choice(**WITH_PASSAGE)]
        data = [row | {"response": "Fgh."} for row in ({"question": "Who?"}, WITH_PASSAGE)]
        rows = client.post("/v1/score", json={"data": data}).json()["data"]
    assert [(one["target"], one["confidence"]) for one in choices + rows] == expected * 2


def test_one_model_is_loaded_once(cli, probe_folder, sentence_probe_folder, tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr(app, "create_app", lambda chat, _, support: served.append((chat, support)))
    monkeypatch.setattr(server, "run", lambda *_: None)
    tiny.speaking_model(seed=1).save_pretrained(tmp_path)
    both = "serve", "--port", 0, "--probe", sentence_probe_folder, "--probe", probe_folder
    cli(*both)
    cli(*both, "--model", tmp_path)
    assert [chat.language_model is support.language_model for chat, support in served] == [True, False]
    assert [(chat.other_model, support.other_model) for chat, support in served][1] == (True, False)
    assert "one probe for truth and one for support" in cli(*both, "--probe", probe_folder, status=1).err
