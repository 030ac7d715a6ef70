"""Find the damage in a saved tokenizer that would change a confidence without a word."""

import hashlib
import json
from pathlib import Path
from typing import Any

from i2_hf.errors import FormatError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.prompting.prompts import Prompter, base_template, main_prompt

# Only these parts count. The rest, such as padding, changes as a tokenizer is used and saved again.
_COUNTED = {
    "tokenizer.json": ("model", "added_tokens", "normalizer", "pre_tokenizer", "decoder"),
    "tokenizer_config.json": ("bos_token", "eos_token"),
}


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
    if (prompt := main_prompt(config.prompts)) is None:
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
