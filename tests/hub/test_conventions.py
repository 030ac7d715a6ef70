"""What works for a model of `transformers` on the Hub works for a probe, and for its base model."""

import pytest
import torch
from huggingface_hub import ModelCard
from peft import LoraConfig, get_peft_model

from i2_hf import InternalInspectorForCausalLM
from i2_hf.errors import OverwriteError
from tests import tiny
from tests.hub.stand_in import files_of

pytestmark = [pytest.mark.usefixtures("author"), pytest.mark.filterwarnings("ignore:.*has no Hub id")]
new, load = InternalInspectorForCausalLM.from_base_model, InternalInspectorForCausalLM.from_pretrained


@pytest.mark.parametrize("kind", ["subfolder", "revision", "adapter"])
def test_the_base_model_comes_back(hub, base_folder, tmp_path, kind):
    hub.add("org/base", files_of(base_folder))
    expected, name, options = tiny.speaking_model(seed=1), "org/base", {kind: "other"}
    if kind == "adapter":
        expected = get_peft_model(tiny.speaking_model(), LoraConfig(init_lora_weights=False))
        expected.peft_config["default"].base_model_name_or_path = name
        expected.save_pretrained(tmp_path, save_embedding_layers=False)
        name, options = "org/adapter", {}
        hub.add(name, files_of(tmp_path))
    else:
        expected.save_pretrained(tmp_path)
        if kind == "subfolder":
            hub.repos[name].commit(files_of(tmp_path, "other/"))
        else:
            hub.repos[name].commit(files_of(base_folder) | files_of(tmp_path), "other")

    new(name, model_kwargs=options).push_to_hub(f"me/{kind}")
    model, ids = load(f"me/{kind}"), torch.tensor([[5, 6]])
    torch.testing.assert_close(model(ids).logits, expected(ids).logits)
    assert model.tokenizer.chat_template


@pytest.mark.parametrize("part", ["tokenizer", "chat_template"])
def test_a_failing_hub_is_an_error_and_not_a_model_without_that_part(hub, base_folder, monkeypatch, part):
    monkeypatch.setattr("time.sleep", lambda _: None)  # The client waits between its tries.
    hub.add("org/failing", files_of(base_folder), unavailable=part)
    with pytest.raises(OSError, match=r"connect|503"):
        new("org/failing")


def test_a_file_that_a_mirror_lacks_is_missing_and_no_error(hub, base_folder):
    files = {name: content for name, content in files_of(base_folder).items() if not name.endswith(".jinja")}
    hub.add("org/mirrored", files, mirrored=True)
    assert new("org/mirrored").tokenizer.chat_template is None


def test_every_argument_of_push_to_hub_counts(hub, trained):
    trained.add_model_tags("added")
    words = {"commit_message": "Subject", "commit_description": "Body", "create_pr": True}
    trained.push_to_hub("me/all", tags="given", license="mit", max_shard_size="1GB", **words)
    repo = hub.repos["me/all"]
    assert repo.last_commit == {"summary": "Subject", "description": "Body", "query": "create_pr=1"}
    card = ModelCard(repo.files()["README.md"].decode()).data
    assert {"i2-hf", "added", "given"} <= set(card.tags)
    assert card.license == "mit"

    trained.save_pretrained("saved", push_to_hub=True, repo_id="me/saved", private=True)
    assert hub.repos["me/saved"].private
    with pytest.raises(TypeError, match="privat"):
        trained.push_to_hub("me/typo", privat=True)


def test_a_push_replaces_an_old_probe_whole_and_never_a_model(hub, trained, probe_folder, base_folder):
    hub.add("me/old", files_of(probe_folder) | {"vocab.json": b"{}", "notes.txt": b"Mine."})
    trained.push_to_hub("me/old")
    assert hub.repos["me/old"].files().keys() & {"vocab.json", "notes.txt"} == {"notes.txt"}
    hub.add("me/model", files_of(base_folder))
    with pytest.raises(OverwriteError, match="holds another model"):
        trained.push_to_hub("me/model")
    assert hub.repos["me/model"].files() == files_of(base_folder)
