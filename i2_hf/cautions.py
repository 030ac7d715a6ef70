"""Warnings that a confidence may not mean what it says. Each is given once for a model."""

import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

from i2_hf.configuration import InternalInspectorConfig
from i2_hf.data.example import Example
from i2_hf.data.prompts import Prompt
from i2_hf.probe.familiarity import looks_unfamiliar

_RECENT_ROWS = 32
UNFAMILIAR = (
    "These inputs are unlike the probe's training data, so its confidence may be off and any risk "
    "guarantee lapses. Run `i2-hf calibrate` on a hundred or more labelled rows of this kind."
)


class Cautions:
    def __init__(self, config: InternalInspectorConfig) -> None:
        self.config = config
        self._given: set[str] = set()
        self._recent: deque[int] = deque(maxlen=_RECENT_ROWS)

    def untrained(self) -> None:
        if self.config.training is None:
            self._once(
                "This probe is untrained, so its confidence means nothing yet. Train it with "
                "InternalInspectorTrainer or `i2-hf fit`."
            )

    def supplied_answers(self, examples: Sequence[Example]) -> None:
        if self.config.positions == ["prompt"] and any(e.response is not None for e in examples):
            self._once(
                "This probe reads only the prompt's states, so it cannot see a supplied answer. "
                "Train one whose `positions` include the answer."
            )

    def examples(self, examples: Sequence[Example]) -> None:
        self.supplied_answers(examples)
        for example in examples:
            if self.config.prompts and example.task not in self.config.prompts:
                self._once(
                    f"This probe was trained on {' and '.join(self.config.prompts)} questions, not "
                    f"{example.task} ones, and is not calibrated for them."
                )
            if example.has_system:
                self.prompt(example.history[0]["content"])

    def prompt(self, text: str) -> None:
        """`text` is a rendered prompt, which should hold the instruction of a trained one."""
        prompts = [Prompt(**saved) for saved in (self.config.prompts or {}).values()]
        if not prompts or (self.config.training or {}).get("own_system_messages"):
            return
        if not any(_letters(prompt.system) in _letters(text) for prompt in prompts):
            self._once(
                "This input lacks the instruction that the probe was trained with "
                f"({prompts[0].system!r}), so the confidence may be off. Pass chat messages "
                "without a system message, with the probe's own tokenizer, or use `.answer()`."
            )

    def decoding(self, settings: dict[str, Any]) -> None:
        if self.config.training and (settings.get("do_sample") or (settings.get("num_beams") or 1) > 1):
            self._once(
                "This probe was calibrated on greedy answers. Under sampling or beam search its "
                "confidence may be off."
            )

    def novelty(self, levels: list[int]) -> None:
        """Calls bring a row or two each, so the latest ones are judged together."""
        self._recent.extend(levels)
        if looks_unfamiliar(levels) or looks_unfamiliar(list(self._recent)):
            self._once(UNFAMILIAR)

    def _once(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            warnings.warn(message, stacklevel=4)


def _letters(text: str) -> str:
    """Decoding can change spacing and case, so texts are compared without them."""
    return "".join(filter(str.isalnum, text.casefold()))
