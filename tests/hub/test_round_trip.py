import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants
from transformers import AutoModelForCausalLM

import i2_hf
from tests import tiny
from tests.hub.stand_in import TOKEN, files_of

QUESTION = "What is the capital of France?"
pytestmark = pytest.mark.filterwarnings("ignore:These inputs are unlike", "ignore:.*has no Hub id")


def confidence(name, **options):
    return AutoModelForCausalLM.from_pretrained(name, **options).answer(QUESTION)[0].confidence


@pytest.fixture(scope="module")
def published(hub, new_user, base_folder):
    """The confidences that the publisher got from the probe, and from its recalibrated branch."""
    hub.add("org/tiny", files_of(base_folder))
    hub.add("org/gated", files_of(base_folder), gated=True)
    with new_user(signed_in=True):
        model = i2_hf.InternalInspectorForCausalLM.from_base_model("org/tiny")
        states = i2_hf.collect_states(model, tiny.questions(), max_new_tokens=6)
        trainer = tiny.trainer(model, states, "probe", hub_model_id="me/probe", num_train_epochs=2)
        trainer.train()
        Path("probe/private-notes.txt").write_text("not for the Hub")
        trainer.push_to_hub()
        model.push_to_hub("me/secret", private=True)
        with pytest.warns(UserWarning, match="rough calibration"):
            other = i2_hf.calibrate(model, states["test"])
        other.push_to_hub("me/probe", revision="recalibrated")
        model.config.base_model_name_or_path, model.config.base_model_revision = "org/gated", None
        model.push_to_hub("me/for-gated")
    # The probe must keep to the base model's commit that it was trained on.
    hub.repos["org/tiny"].commit({"model.safetensors": b"a later upload"})
    return [probe.answer(QUESTION)[0].confidence for probe in (model, other)]


def test_only_the_probe_is_uploaded(hub, published):
    files = hub.repos["me/probe"].files()
    assert files.keys() == hub.repos["me/secret"].files().keys()
    assert files.keys() == {
        "README.md",
        "auto_i2_hf.py",
        "chat_template.jinja",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "reliability.png",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    assert not any(words in content for content in files.values() for words in (b"What is item", b"pytest-"))
    card = ModelCard(files["README.md"].decode()).data
    assert (card.base_model, card.library_name, card.pipeline_tag) == (
        "org/tiny",
        "transformers",
        "text-generation",
    )
    assert {result.metric_type for result in card.eval_results} == {"auroc", "ece", "accuracy", "brier"}


def test_the_cards_snippet_runs_as_pasted_and_then_offline(hub, published, reader, capsys):
    card = hub.repos["me/probe"].files()["README.md"].decode()
    for offline in (False, True):
        constants.HF_HUB_OFFLINE = offline  # `reader` puts it back.
        exec(re.search(r"```python\n(.*?)```", card, re.S)[1], {})
        assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(published[0], abs=1e-5)


def test_remote_code_stands_in_for_the_import(hub, published, tmp_path):
    code = f"""
from transformers import pipeline
pipe = pipeline("text-generation", model="me/probe", revision="recalibrated", trust_remote_code=True)
print(pipe([{{"role": "user", "content": {QUESTION!r}}}])[0]["confidence"])
"""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=inherited | own)
    assert float(printed.split()[-1]) == pytest.approx(published[1], abs=1e-5)


def test_revisions_private_probes_and_gated_base_models(published, reader):
    found = [confidence("me/probe"), confidence("me/probe", revision="recalibrated")]
    assert found == pytest.approx(published, abs=1e-6)
    assert found[0] != found[1]
    with pytest.raises(OSError, match="not a valid git identifier"):
        confidence("me/probe", revision="other")
    for name, words in {"me/secret": "token", "me/for-gated": "(?s)gated.*org/gated"}.items():
        with pytest.raises(OSError, match=words):
            confidence(name)
        assert confidence(name, token=TOKEN) == found[0]


def test_push_needs_a_token(hub, reader, cli, probe_folder):
    assert "hf auth login" in cli("push", "--probe", probe_folder, "me/unsigned", status=1).err
    assert "me/unsigned" not in hub.repos


def test_push_survives_a_failed_upload_and_keeps_the_users_card(hub, author, cli, probe_folder):
    push = ("push", "--probe", probe_folder, "me/by-command")
    hub.add("me/by-command", {"README.md": b"---\nlicense: mit\n---\nMy own words."})
    hub.refuses_commits = True
    failed = cli(*push, status=1)
    hub.refuses_commits = False
    assert "quota" in failed.err
    assert hub.repos["me/by-command"].files().keys() == {"README.md"}

    assert "me/by-command/commit/" in cli(*push).out
    files = hub.repos["me/by-command"].files()
    assert files["model.safetensors"] == (probe_folder / "model.safetensors").read_bytes()
    assert all(words in files["README.md"] for words in (b"license: mit", b"My own words.", b"## Results"))


def test_the_publishing_example(hub, published, author, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["publish.py", "me/probe", "me/example"])
    runpy.run_path(str(tiny.PROJECT / "examples" / "publish.py"))
    assert 0 < float(capsys.readouterr().out.split()[-1]) < 1
    assert hub.repos["me/example"].private
