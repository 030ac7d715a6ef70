import json
import re

import pytest
from huggingface_hub import ModelCard

from tests import tiny
from tests.hub.stand_in import TOKEN

PUBLISH = """
import json, pathlib, sys, i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_base_model("org/tiny")
states = i2_hf.collect_states(model, sys.argv[1], max_new_tokens=6)
args = i2_hf.InternalInspectorTrainingArguments("probe", hub_model_id="me/probe", num_train_epochs=2)
trainer = i2_hf.InternalInspectorTrainer(model, args, train_dataset=states["train"])
trainer.train()
pathlib.Path("probe/private-notes.txt").write_text("not for the Hub")
trainer.push_to_hub()
model.push_to_hub("me/secret", private=True)
other = i2_hf.calibrate(model, states["test"])
other.push_to_hub("me/probe", revision="recalibrated")
model.config.base_model_name_or_path = "org/gated"
model.config.base_model_revision = None
model.push_to_hub("me/for-gated")
print(json.dumps([m.answer("What is the capital of France?")[0].confidence for m in (model, other)]))
"""
LOAD = f"""
import json, i2_hf
from transformers import AutoModelForCausalLM

def confidence(name, **options):
    try:
        model = AutoModelForCausalLM.from_pretrained(name, **options)
    except OSError as error:
        return str(error)
    return model.answer("What is the capital of France?")[0].confidence

print(json.dumps({{
    "main": confidence("me/probe"),
    "branch": confidence("me/probe", revision="recalibrated"),
    "no such branch": confidence("me/probe", revision="other"),
    "private": confidence("me/secret"),
    "private, with a token": confidence("me/secret", token="{TOKEN}"),
    "gated": confidence("me/for-gated"),
    "gated, with a token": confidence("me/for-gated", token="{TOKEN}"),
}}))
"""


def last_line(done):
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def published(hub, user, base_folder, tmp_path_factory):
    """The confidences that the publisher got from the probe, and from its recalibrated branch."""
    files = {file.name: file.read_bytes() for file in base_folder.iterdir()}
    hub.add("org/tiny", files)
    hub.add("org/gated", files, gated=True)
    rows = tmp_path_factory.mktemp("data") / "rows.json"
    rows.write_text(json.dumps(tiny.questions()))
    confidences = json.loads(last_line(user(signed_in=True)("-c", PUBLISH, rows)))
    # The probe must keep to the base model's commit that it was trained on.
    hub.repos["org/tiny"].commit({"model.safetensors": b"a later upload"})
    return confidences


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


def test_the_cards_snippet_runs_as_pasted_and_then_offline(hub, user, published):
    card = hub.repos["me/probe"].files()["README.md"].decode()
    snippet, reader = re.search(r"```python\n(.*?)```", card, re.S)[1], user()
    for offline in ("0", "1"):
        printed = last_line(reader("-c", snippet, HF_HUB_OFFLINE=offline))
        assert float(printed.split()[-1]) == pytest.approx(published[0], abs=1e-5)


def test_remote_code_stands_in_for_the_import(user, published):
    code = """
from transformers import pipeline
pipe = pipeline("text-generation", model="me/probe", revision="recalibrated", trust_remote_code=True)
print(pipe([{"role": "user", "content": "What is the capital of France?"}])[0]["confidence"])
"""
    assert float(last_line(user()("-c", code))) == pytest.approx(published[1], abs=1e-5)


def test_revisions_private_probes_and_gated_base_models(user, published):
    found = json.loads(last_line(user()("-c", LOAD)))
    assert [found["main"], found["branch"]] == pytest.approx(published, abs=1e-6)
    assert found["main"] == found["private, with a token"] == found["gated, with a token"] != found["branch"]
    assert "not a valid git identifier" in found["no such branch"]
    assert "token" in found["private"]
    assert all(words in found["gated"] for words in ("gated", "org/gated"))


def test_push_needs_a_token_survives_a_failed_upload_and_keeps_the_users_card(hub, user, probe_folder):
    push = ("-m", "i2_hf", "push", "--probe", probe_folder, "me/by-command")
    assert "hf auth login" in user()(*push, status=1).stderr
    assert "me/by-command" not in hub.repos

    hub.add("me/by-command", {"README.md": b"---\nlicense: mit\n---\nMy own words."})
    hub.refuses_commits, author = True, user(signed_in=True)
    failed = author(*push, status=1)
    hub.refuses_commits = False
    assert "quota" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert hub.repos["me/by-command"].files().keys() == {"README.md"}

    assert "me/by-command/commit/" in author(*push).stdout
    files = hub.repos["me/by-command"].files()
    assert files["model.safetensors"] == (probe_folder / "model.safetensors").read_bytes()
    assert all(words in files["README.md"] for words in (b"license: mit", b"My own words.", b"## Results"))


def test_the_publishing_example(hub, user, probe_folder):
    done = user(signed_in=True)(tiny.PROJECT / "examples" / "publish.py", probe_folder, "me/example")
    assert 0 < float(last_line(done)) < 1
    assert hub.repos["me/example"].private
