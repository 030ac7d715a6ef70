"""Publish a probe: its weights, config, tokenizer and card in one commit, and nothing else."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import EntryNotFoundError

from i2_hf.report.card import CARD, write_card
from i2_hf.storage import write_probe


def check_token(token: str | bool | None) -> None:
    if not isinstance(token, str) and (token is False or get_token() is None):
        raise ValueError(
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
    tags: list[str] | None = None,
) -> Any:
    """What the user added to the card survives, whether on the Hub or in `local_folder`."""
    check_token(token)
    base = model.config.base_model_name_or_path
    if base is None or Path(base).is_absolute():
        warnings.warn(
            "This probe's base model has no Hub id, so others must load it with `base_model=`. "
            "If it has one, set `config.base_model_name_or_path` and push again.",
            stacklevel=3,
        )
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
    if revision not in (None, "main") and not str(revision).startswith("refs/pr/"):
        api.create_branch(repo_id, branch=str(revision), exist_ok=True)

    earlier = [local_folder / CARD] if local_folder else []
    try:
        earlier.insert(0, Path(api.hf_hub_download(repo_id, CARD, revision=revision)))
    except EntryNotFoundError as error:
        # The offline kind means that we could not look, and must not overwrite what may be there.
        if isinstance(error, FileNotFoundError):
            raise

    with tempfile.TemporaryDirectory() as staging:
        folder = Path(staging)
        write_probe(folder, model)
        write_card(folder, model.config.to_dict(), repo_id, earlier, tags or [])
        files = sorted(file for file in folder.rglob("*") if file.is_file())
        return api.create_commit(
            repo_id,
            [CommitOperationAdd(file.relative_to(folder).as_posix(), file) for file in files],
            commit_message=commit_message or "Upload confidence probe",
            commit_description=commit_description,
            revision=revision,
            create_pr=create_pr,
        )
