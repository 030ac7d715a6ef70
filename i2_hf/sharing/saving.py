"""Write a probe's folder."""

import copy
import hashlib
import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save

from i2_hf.checking.reader import ADAPTER_DTYPE
from i2_hf.data.example import Row
from i2_hf.data.writing import write_rows
from i2_hf.errors import OverwriteError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.record import FORMAT_VERSION
from i2_hf.prompting.prompts import prompted_tokenizer
from i2_hf.report.card import CARD, write_card
from i2_hf.runtime.files import files_in, locked, replace_files, write_text
from i2_hf.sharing.tokenizer import tokenizer_checksum
from i2_hf.storage import layout
from i2_hf.storage.layout import CONFIG, LOADER, probe_files, read_settings
from i2_hf.storage.protection import check_folder

# The pipeline compares these with an assistant model's. They are the language model's, and are not saved.
BORROWED_FIELDS = ("vocab_size", "bos_token_id", "eos_token_id", "pad_token_id")
# Lets `trust_remote_code=True` stand in for `import i2_hf`. It holds no code of its own.
_LOADER_CODE = "from i2_hf import InternalInspectorConfig, InternalInspectorForCausalLM  # noqa: F401\n"
_AUTO_MAP = {
    "AutoConfig": f"{Path(LOADER).stem}.InternalInspectorConfig",
    "AutoModelForCausalLM": f"{Path(LOADER).stem}.InternalInspectorForCausalLM",
}


def save_probe(
    model: Any, folder: Path, graded_answers: Iterable[Row] | None = None, overwrite: bool = True
) -> Path:
    """Put the probe in place of any that is in `folder`. The user's files and part of the card stay."""
    folder = check_folder(folder)
    with tempfile.TemporaryDirectory() as name, locked(folder):
        staging = Path(name)
        if (folder / CONFIG).exists() and not overwrite:
            raise OverwriteError(
                f"Another run has saved a probe in {folder}. Choose another name, or pass --overwrite. "
                "The answers are in the cache."
            )
        write_probe(staging, model, model.config)
        seen = {"format_version": FORMAT_VERSION, **asdict(model.seen_rows)}
        (staging / layout.SEEN_ROWS).write_text(json.dumps(seen))
        write_card(staging, model.config, folder.name, [folder / CARD], model.model_tags or ())
        if graded_answers is not None:
            write_rows(staging / layout.GRADED_ANSWERS, graded_answers)
        old: set[str] = set()
        same_probe = read_settings(staging / CONFIG) == read_settings(folder / CONFIG)
        if (folder / LOADER).exists() and not same_probe:
            training = model.config.training or {}
            # The old probe's graded answers stay if they are the new one's data.
            old = {*probe_files(folder)} - {*training.get("data", ()), *training.get("calibration_data", ())}
        write_text(folder / LOADER, _LOADER_CODE)  # A run that finds it without a config resumes.
        # The config has the other files' checksums and goes last, so a half-saved probe never loads.
        replace_files(folder, staging, old, last=CONFIG)
    return folder


def write_probe(folder: Path, model: Any, config: InternalInspectorConfig) -> None:
    """Write the files that make a probe, and that may be published, into an empty folder."""
    config = copy.deepcopy(config)
    if not config.writer and model.tokenizer is not None:
        prompted_tokenizer(model.tokenizer, config.prompts).save_pretrained(folder)
    config.tokenizer_sha256 = {name: tokenizer_checksum(folder / name) for name in files_in(folder)}

    tensors = {f"probe.{name}": t.cpu().contiguous() for name, t in model.probe.state_dict().items()}
    adapter = model.checker.reader.adapter_state() if model.checker else model.saved_adapter
    tensors |= {f"adapter.{name}": t.detach().to("cpu", ADAPTER_DTYPE) for name, t in adapter.items()}
    weights = save(tensors, metadata={"format": "pt"})
    (folder / layout.WEIGHTS).write_bytes(weights)

    config.architectures, config.auto_map = [type(model).__name__], _AUTO_MAP
    config.format_version = FORMAT_VERSION
    config.weights_sha256, config.dtype = hashlib.sha256(weights).hexdigest(), None
    for name in (*BORROWED_FIELDS, "use_cache"):  # The Trainer sets the last on any model's config.
        config.__dict__.pop(name, None)
    config.to_json_file(folder / CONFIG)
    model.generation_config.to_json_file(folder / layout.GENERATION)
    (folder / LOADER).write_text(_LOADER_CODE)
