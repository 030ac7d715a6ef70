"""Where a model's files are: in a folder, or in a repository on the Hub at some revision."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from huggingface_hub import constants, is_offline_mode
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from transformers.utils import cached_file, find_adapter_config_file

# Options that say how to reach the Hub, and so hold for a probe and for its base model alike.
ACCESS_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
LOCATION_OPTIONS = ("revision", "subfolder", "variant", "gguf_file")


@dataclass(frozen=True)
class Checkpoint:
    """A name, with the arguments of `from_pretrained` that say which of its files are meant."""

    name: str
    revision: str | None = None
    subfolder: str = ""
    variant: str | None = None
    gguf_file: str | None = None

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any]) -> Self:
        return cls(name, **{key: options[key] for key in LOCATION_OPTIONS if options.get(key)})

    @classmethod
    def recorded_in(cls, config: Any) -> Self | None:
        """The base model that a probe's `config` names."""
        location = getattr(config, "base_model_kwargs", None) or {}
        location = location | {"revision": config.base_model_revision}
        return cls.of(config.base_model_name_or_path, location) if config.base_model_name_or_path else None

    @property
    def location(self) -> dict[str, str]:
        return {key: value for key in LOCATION_OPTIONS if (value := getattr(self, key))}

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    @property
    def is_missing(self) -> bool:
        """Whether it is no folder, and cannot be a Hub id either."""
        try:
            validate_repo_id(self.name)
        except ValueError:
            return not self.is_local
        return False

    def flattened(self) -> Self:
        """A local subfolder as a folder by itself, since not every loader of `transformers` takes one."""
        if not self.is_local:
            return self
        return replace(self, name=str(Path(self.name, self.subfolder)), subfolder="")

    def find(self, filename: str, access: Mapping[str, Any]) -> Path | None:
        """None if it has no such file. A Hub that refuses, or cannot be reached, is an error."""
        if self.is_local or self.is_missing:
            file = Path(self.name, self.subfolder, filename)
            return file if file.is_file() else None
        try:
            found = cached_file(
                self.name, filename, revision=self.revision, subfolder=self.subfolder, **access
            )
        except OSError as error:
            offline = is_offline_mode() or access.get("local_files_only")
            # A mirror's 404 lacks the Hub's error code, and so comes as a failure to connect.
            unavailable = isinstance(error.__cause__, LocalEntryNotFoundError)
            if error.__cause__ is None or (unavailable and (offline or http_status(error) == 404)):
                return None
            raise
        return Path(found) if found else None

    def adapter_base(self, access: Mapping[str, Any]) -> Self | None:
        """The model that it is an adapter for, if it is one and holds no model of its own."""
        file = find_adapter_config_file(
            self.flattened().name, revision=self.revision, subfolder=self.flattened().subfolder, **access
        )
        if file is None or (self.is_local and self.find("config.json", access)):
            return None
        settings = json.loads(Path(file).read_bytes())
        return type(self)(settings["base_model_name_or_path"], settings.get("revision"))

    def pinned(self, filename: str, access: Mapping[str, Any]) -> Self:
        """As it can be found again, from any folder and after later commits. It has a file `filename`."""
        if self.is_local:
            return replace(self, name=str(Path(self.name).resolve()), revision=None)
        commit = re.search(r"snapshots[/\\]([0-9a-f]{40})", str(self.find(filename, access)))
        return replace(self, revision=commit[1]) if commit else self


def access_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in ACCESS_OPTIONS if options.get(key) is not None}


def http_status(error: BaseException | None) -> int | None:
    """Of the Hub's reply that led to `error`, if one did."""
    while error is not None and not isinstance(error, HfHubHTTPError):
        error = error.__cause__
    return None if error is None else error.response.status_code


def checkpoints_on_disk(name: str) -> Iterator[tuple[Checkpoint, Path]]:
    """Each revision and subfolder of `name` that a model may have been loaded from, with its folder."""
    if Checkpoint(name).is_missing:  # a folder that is gone
        return
    if Path(name).is_dir():
        roots: dict[str | None, Path] = {None: Path(name)}
    else:
        repository = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
        snapshots = sorted(repository.glob("snapshots/*"), key=lambda one: -one.stat().st_mtime)
        roots = {snapshot.name: snapshot for snapshot in snapshots}
    for revision, root in roots.items():
        configs = (config for depth in range(3) for config in root.glob("*/" * depth + "config.json"))
        for folder in (config.parent for config in configs):
            yield Checkpoint(name, revision, "/".join(folder.relative_to(root).parts)), folder
