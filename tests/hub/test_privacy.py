"""Nothing of the user's data or disk is published unasked."""

import json
from pathlib import Path

import pytest
from transformers import pipeline

from i2_hf import InternalInspectorForCausalLM, collect_states, probe_path
from i2_hf.data.calibrated_math import PROMPT
from i2_hf.errors import SettingError
from i2_hf.sharing.privacy import check_prompt_is_public, without_local_paths
from i2_hf.storage.folder import SavedProbe
from tests import tiny

pytestmark = [pytest.mark.usefixtures("author"), pytest.mark.filterwarnings("ignore:.*has no Hub id")]
SECRET = "Walnut"


def uploaded(repo):
    return b"".join(repo.files().values()).decode(errors="replace")


def fitted(base_folder, rows, prompt=None, **arguments):
    model = InternalInspectorForCausalLM.from_base_model(base_folder, prompt=prompt)
    states = collect_states(model, rows, max_new_tokens=6)
    trainer = tiny.trainer(model, states, "probe", num_train_epochs=1, **arguments)
    trainer.train()
    trainer.save_model()
    return trainer


def chats():
    system = {"role": "system", "content": SECRET}
    return [
        {
            "messages": [system, {"role": "user", "content": row["question"]}],
            "response": "a" * (1 + n % 2),
            "correct": n % 2 == 0,
        }
        for n, row in enumerate(tiny.questions())
    ]


def test_a_logs_system_message_takes_the_users_say_so_on_every_route(hub, cli, base_folder):
    trainer = fitted(base_folder, chats(), hub_model_id="me/logged")
    for push in (
        trainer.push_to_hub,
        lambda: trainer.model.push_to_hub("me/logged", private=True),
        lambda: trainer.model.save_pretrained("copy", push_to_hub=True, repo_id="me/logged"),
        lambda: pipeline("text-generation", model="probe").push_to_hub("me/logged"),
    ):
        with pytest.raises(SettingError, match="publish_prompt=True"):
            push()
    assert "--publish-prompt" in cli("push", "--probe", "probe", "me/logged", status=1).err
    assert "me/logged" not in hub.repos

    trainer.push_to_hub(publish_prompt=True)
    cli("push", "--probe", "probe", "me/logged-too", "--publish-prompt")
    assert all(SECRET in uploaded(hub.repos[name]) for name in ("me/logged", "me/logged-too"))


def test_a_typed_system_message_needs_none(hub, base_folder):
    fitted(base_folder, chats(), {"system": SECRET}).model.push_to_hub("me/typed")
    assert SECRET in uploaded(hub.repos["me/typed"])


def test_examples_need_it_unless_they_are_built_in(hub):
    examples = [{"question": "Who?", "answer": SECRET}]
    with pytest.raises(SettingError, match="your examples"):
        tiny.inspector(text=True, prompt={"examples": examples}).push_to_hub("me/examples")
    tiny.inspector(text=True, prompt=PROMPT).push_to_hub("me/examples")
    assert PROMPT["system"] in uploaded(hub.repos["me/examples"])


def test_no_local_path_is_published(hub, trained, base_folder):
    trained.config.training |= {
        "data": [f"{SECRET}/train.jsonl", SECRET, f"~/{SECRET}/rows", "org/set:en", "calibrated-math"],
        "calibration_data": [f"~/{SECRET}/fresh.csv.gz", f"{SECRET}/my-test.log"],
        "writers": [f"/{SECRET}/a", rf"C:\{SECRET}\b", f"{SECRET}/c.gguf", "org/model"],
        "grader": f"entailment:/{SECRET}/nli",
    }
    trained.save_pretrained(Path(SECRET, "probe"))
    pipeline("text-generation", model=trained, tokenizer=trained.tokenizer).push_to_hub("me/local")
    repo = hub.repos["me/local"]
    assert not [words for words in (SECRET, base_folder.name, "pytest-") if words in uploaded(repo)]
    assert "seen_rows.json" not in repo.files()
    training = json.loads(repo.files()["config.json"])["training"]
    assert training["data"] == ["train.jsonl", "local data", "local data", "org/set:en", "calibrated-math"]
    assert training["writers"] == ["a", "b", "c.gguf", "org/model"]
    assert trained.config.base_model_name_or_path == str(base_folder)
    loaded = InternalInspectorForCausalLM.from_pretrained("me/local", base_model=base_folder)
    assert loaded.config.calibration == trained.config.calibration


@pytest.mark.parametrize("name", ["smollm2-360m-instruct", "smollm2-360m-grounding"])
def test_a_ready_made_probe_is_published_as_it_is(name):
    config = SavedProbe(probe_path(name)).config()
    check_prompt_is_public(config)
    assert without_local_paths(config).to_dict() == config.to_dict()


def test_a_private_push_to_a_public_repository_is_refused(hub, cli, trained, probe_folder):
    hub.add("me/public", {})
    assert "is public" in cli("push", "--probe", probe_folder, "me/public", "--private", status=1).err
    with pytest.raises(SettingError, match="is public"):
        trained.push_to_hub("me/public", private=True, revision="other")
    assert not hub.repos["me/public"].files()
    assert "other" not in hub.repos["me/public"].branches
