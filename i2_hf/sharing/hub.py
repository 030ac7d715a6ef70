"""Publish a probe: its weights, config, tokenizer and card in one commit, and nothing else."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCardData, get_token

from i2_hf.errors import OverwriteError, SettingError, StorageWarning
from i2_hf.report.card import CARD, write_card
from i2_hf.runtime.files import files_in
from i2_hf.sharing.saving import write_probe
from i2_hf.storage.layout import ADAPTER_CONFIG, CONFIG, WEIGHTS, own_files, read_settings

# `transformers` takes these too. A probe is one small file, and its card says the rest from its config.
_WITHOUT_EFFECT = {
    *("max_shard_size", "safe_serialization", "save_peft_format", "save_original_format", "state_dict"),
    *("model_name", "finetuned_from", "tasks", "dataset", "dataset_args"),
}


def check_token(token: str | bool | None) -> None:
    if not isinstance(token, str) and (token is False or get_token() is None):
        raise SettingError(
            "Uploading needs a Hugging Face token with write access. Run `hf auth login`, or set HF_TOKEN."
        )


def push(
    model: Any,
    repo_id: str,
    local_folder: Path | None,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    commit_description: str | None = None,
    create_pr: bool = False,
    tags: str | Sequence[str] | None = None,
    license: str | None = None,
    language: str | list[str] | None = None,
    dataset_tags: str | list[str] | None = None,
    **others: Any,
) -> Any:
    """What the user added to the card survives, whether on the Hub or in `local_folder`."""
    if unknown := others.keys() - _WITHOUT_EFFECT:
        raise TypeError(f"push_to_hub does not take {', '.join(sorted(unknown))}.")
    check_token(token)
    base = model.config.base_model_name_or_path
    if base is None or Path(base).is_absolute():
        warnings.warn(
            "This probe's base model has no Hub id, so others must load it with `base_model=`. "
            "If it has one, set `config.base_model_name_or_path` and push again.",
            StorageWarning,
            stacklevel=3,
        )
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
        api.create_branch(repo_id, branch=str(revision), exist_ok=True)

    there = api.list_repo_files(repo_id, revision=revision)
    fetched = {
        name: Path(api.hf_hub_download(repo_id, name, revision=revision))
        for name in (CARD, CONFIG)
        if name in there
    }
    config = read_settings(fetched[CONFIG]) if CONFIG in fetched else {}
    has_probe = config.get("model_type") == model.config.model_type
    if not has_probe and {CONFIG, WEIGHTS, ADAPTER_CONFIG} & set(there):
        raise OverwriteError(
            f"{repo_id} holds another model, which the probe would replace. Push to another repository."
        )

    with tempfile.TemporaryDirectory() as staging:
        folder = Path(staging)
        write_probe(folder, model)
        given = ModelCardData(license=license, language=language, datasets=dataset_tags)
        (folder / CARD).write_text(f"---\n{given.to_yaml()}\n---\n", encoding="utf-8")
        cards = [fetched.get(CARD), local_folder and local_folder / CARD, folder / CARD]
        tags = [*(model.model_tags or ()), *([tags] if isinstance(tags, str) else tags or ())]
        write_card(folder, model.config, repo_id, [card for card in cards if card], tags)
        new = files_in(folder)
        stale = set(own_files(there, config) if has_probe else ()) - set(new)
        return api.create_commit(
            repo_id,
            [*(CommitOperationAdd(name, folder / name) for name in new), *map(CommitOperationDelete, stale)],
            commit_message=commit_message or "Upload confidence probe",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
        )
