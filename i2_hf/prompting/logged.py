"""Tell from a log how its questions were asked."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from i2_hf.data.example import Example
from i2_hf.prompting.prompts import PromptSettings


def logged_settings(
    examples: Sequence[Example], tokenizer: Any, usual_tokens: int, most_tokens: int | None
) -> PromptSettings:
    """The system message that most rows share, and a length limit that their responses would have met.

    `usual_tokens` is the default limit, and the new one stays within `most_tokens`.
    """
    settings = PromptSettings()
    if lengths := sorted(len(tokenizer.tokenize(e.response)) for e in examples if e.response is not None):
        room = lengths[-1] * 3 // 2
        settings["max_new_tokens"] = max(usual_tokens, min(room, most_tokens or room))
        if lengths[len(lengths) // 2] > usual_tokens:
            settings["system"] = ""  # Nobody asked for these in a few words.
    systems = Counter(e.history[0]["content"] for e in examples if e.has_system)
    for system, count in systems.most_common(1):
        if count > len(examples) / 2:
            settings["system"] = system
    return settings
