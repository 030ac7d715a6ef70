"""Publish a probe: its weights, config, tokenizer and card in one commit, and nothing else."""

import functools
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCardData, get_token

from i2_hf.errors import OverwriteError, SettingError, StorageWarning
from i2_hf.report.card import CARD, write_card
from i2_hf.runtime.files import files_in
from i2_hf.sharing.privacy import check_prompt_is_public, without_local_paths
from i2_hf.sharing.saving import write_probe
from i2_hf.storage.layout import ADAPTER_CONFIG, CONFIG, MODEL_TYPE, WEIGHTS, own_files, read_settings


def push(
    model: Any,
    repo_id: str,
    *,
    publish_prompt: bool = False,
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
    max_shard_size: int | str | None = None,  # as in the method that this overrides; a probe is one file
) -> Any:
    """What the user added to the card survives, whether on the Hub or in the probe's folder."""
    if not isinstance(token, str) and (token is False or get_token() is None):
        raise SettingError("Uploading needs a token with write access. Run `hf auth login`, or set HF_TOKEN.")
    if not publish_prompt:
        check_prompt_is_public(model.config)
    config = without_local_paths(model.config)
    if config.base_model_name_or_path is None:
        warnings.warn(
            "This probe's base model has no Hub id, so the upload must be loaded with `base_model=`. "
            "If it has one, set `config.base_model_name_or_path` and push again.",
            StorageWarning,
            stacklevel=3,
        )
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if private and api.model_info(repo_id).private is False:
        raise SettingError(
            f"{repo_id} exists and is public. Make it private on the Hub, or choose another name."
        )
    if revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
        api.create_branch(repo_id, branch=str(revision), exist_ok=True)

    there = api.list_repo_files(repo_id, revision=revision)
    fetched = {
        name: Path(api.hf_hub_download(repo_id, name, revision=revision))
        for name in (CARD, CONFIG)
        if name in there
    }
    old_config = read_settings(fetched[CONFIG]) if CONFIG in fetched else {}
    has_probe = old_config.get("model_type") == config.model_type
    if not has_probe and {CONFIG, WEIGHTS, ADAPTER_CONFIG} & set(there):
        raise OverwriteError(
            f"{repo_id} holds another model, which the probe would replace. Push to another repository."
        )

    with tempfile.TemporaryDirectory() as staging:
        folder = Path(staging)
        write_probe(folder, model, config)
        given = ModelCardData(license=license, language=language, datasets=dataset_tags)
        (folder / CARD).write_text(f"---\n{given.to_yaml()}\n---\n", encoding="utf-8")
        cards = [fetched.get(CARD), model.name_or_path and Path(model.name_or_path, CARD), folder / CARD]
        tags = [*(model.model_tags or ()), *([tags] if isinstance(tags, str) else tags or ())]
        write_card(folder, config, repo_id, [card for card in cards if card], tags)
        new = files_in(folder)
        stale = set(own_files(there, old_config) if has_probe else ()) - set(new)
        return api.create_commit(
            repo_id,
            [*(CommitOperationAdd(name, folder / name) for name in new), *map(CommitOperationDelete, stale)],
            commit_message=commit_message or "Upload confidence probe",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
        )


def patch_pipeline_push() -> None:
    """A pipeline's own `push_to_hub` uploads all that a probe saves, so it defers to the probe's."""
    upload = transformers.Pipeline.push_to_hub

    @functools.wraps(upload)
    def push_to_hub(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.model.config.model_type == MODEL_TYPE:
            return self.model.push_to_hub(*args, **kwargs)
        return upload(self, *args, **kwargs)

    transformers.TextGenerationPipeline.push_to_hub = push_to_hub
