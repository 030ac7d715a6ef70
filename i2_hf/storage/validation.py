"""Find the damage in a saved probe that would change its confidence without a word."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, NotRequired

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from i2_hf.backends.identity import ModelRecord
from i2_hf.errors import FormatError
from i2_hf.inference.request_builder import main_prompt
from i2_hf.probe.calibration import check_method
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.record import Abstention, Calibration, Scaling, Training
from i2_hf.prompting.prompts import Prompt, Prompter, PromptSettings, base_template

# Only these parts count. The rest, such as padding, changes as a tokenizer is used and saved again.
_COUNTED = {
    "tokenizer.json": ("model", "added_tokens", "normalizer", "pre_tokenizer", "decoder"),
    "tokenizer_config.json": ("bos_token", "eos_token"),
}


@with_config(ConfigDict(strict=True, allow_inf_nan=False))
class _Records(TypedDict):
    format_version: int
    weights_sha256: str
    tokenizer_sha256: NotRequired[dict[str, str]]
    base_model_name_or_path: str | None
    base_model_revision: str | None
    base_model_kwargs: NotRequired[dict[Literal["subfolder", "variant", "gguf_file"], str] | None]
    language_model: ModelRecord
    prompts: dict[str, PromptSettings] | None
    training: Training | None
    calibration: Calibration | None
    abstention: Abstention | None


_RECORDS = TypeAdapter(_Records)


def check_records(saved: dict[str, Any]) -> None:
    """`saved` is what a `config.json` holds."""
    try:
        records = _RECORDS.validate_python(saved)
    except ValidationError as error:
        [first, *_] = error.errors()
        raise FormatError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    for settings in (records["prompts"] or {}).values():
        Prompt(**settings)
    calibration, threshold = records["calibration"] or {}, records["abstention"]
    for name, scaling in calibration.items():
        if not _rises(scaling):
            raise FormatError(f"calibration.{name} is no rising map to a probability")
    if records["training"] and not records["prompts"]:
        raise FormatError("it is trained, and its prompts are missing")
    if records["training"] and "probe" not in calibration:
        raise FormatError("it is trained, and its calibration is missing")
    if threshold and not all(0 <= threshold[key] <= 1 for key in ("confidence", "max_risk", "probability")):
        raise FormatError("abstention has a probability outside 0 to 1")


def _rises(scaling: Scaling) -> bool:
    check_method(scaling["method"])
    if scaling["method"] == "platt":
        return scaling["slope"] > 0
    x, y, weight = scaling["x"], scaling["y"], scaling["weight"]
    steps_rise = len(x) == len(y) > 0 and x == sorted(x) and y == sorted(y) and 0 <= y[0] <= y[-1] <= 1
    return scaling["slope"] > 0 and 0 <= weight <= 1 and steps_rise


def tokenizer_checksum(file: Path) -> str:
    content = file.read_bytes().replace(b"\r\n", b"\n")  # Git may change line endings.
    if file.name in _COUNTED:
        parts = json.loads(content)
        content = json.dumps([parts.get(key) for key in _COUNTED[file.name]], sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def check_tokenizer(tokenizer: Any, config: InternalInspectorConfig) -> None:
    """What can be told without a checksum, which format version 1 lacks."""
    if not tokenizer.get_vocab().keys() - {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens}:
        raise FormatError("its vocabulary is missing")
    if (prompt := main_prompt(config)) is None:
        return
    if not tokenizer.chat_template or base_template(tokenizer) == tokenizer.get_chat_template():
        raise FormatError("its chat template is missing, or is not the one that it was saved with")
    # The pipeline asks with the saved template, and `answer` with the config's prompt.
    saved, compiled = (
        tokenizer.apply_chat_template(
            [{"role": "user", "content": "?"}], chat_template=template, add_generation_prompt=True
        )
        for template in (tokenizer.get_chat_template(), Prompter(prompt, tokenizer).chat_template)
    )
    if saved != compiled:
        raise FormatError("its chat template does not ask as the prompt in its config does")
