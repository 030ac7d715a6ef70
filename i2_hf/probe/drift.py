"""Notice use that departs from what a probe was made for, so that its confidence may be off."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator

from i2_hf.data.example import Example
from i2_hf.errors import DriftWarning, UntrainedWarning
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.probe.familiarity import looks_unfamiliar

_RECENT_ROWS = 32
_TEMPERATURE_MARGIN = 0.05
_LONGEST_QUESTION = 120  # characters; a longer one may hold its passage
UNTRAINED = (
    "This probe is untrained, so its confidence means nothing yet. Train it with "
    "InternalInspectorTrainer or `i2-hf fit`."
)
UNFAMILIAR = (
    "These inputs are unlike the probe's training data, so its confidence may be off and any risk "
    "guarantee lapses. Run `i2-hf calibrate` on a hundred or more labelled rows of this kind."
)
SELECTED = (
    "This is the most confident of several answers, so its confidence is too high on average, "
    "and a certified threshold does not cover it."
)
_PROXIES = {
    "agreement": "that the model's own samples agree with the answer",
    "verdict": "that a judge model accepts the answer",
    "support": "that an NLI model finds the answer in the passages",
}


class DriftMonitor:
    """Each check gives its warnings as text, for one request. `warn` gives each once for a model."""

    def __init__(self, config: InternalInspectorConfig) -> None:
        self.config = config
        self._given: set[str] = set()
        self._recent: deque[int] = deque(maxlen=_RECENT_ROWS)

    def check_probe(self) -> Iterator[str]:
        if (training := self.config.training) is None:
            yield UNTRAINED
        elif not training.get("real_labels", True):
            yield (
                f"This probe saw no real label: its confidence is the chance {_PROXIES[training['target']]}, "
                "not that it is true. `i2-hf calibrate` on labelled rows changes that."
            )

    def check_example(self, example: Example) -> Iterator[str]:
        config = self.config
        if config.positions == ["prompt"] and example.response is not None:
            yield (
                "This probe reads only the prompt's states, so it cannot see a supplied answer. "
                "Train one whose `positions` include the answer."
            )
        if config.prompts and example.task not in config.prompts:
            yield (
                f"This probe was trained on {' and '.join(config.prompts)} questions, not "
                f"{example.task} ones, and is not calibrated for them."
            )
        supplied = example.context or example.history or len(example.question) > _LONGEST_QUESTION
        if config.training and config.training.get("target") == "support" and not supplied:
            yield (
                "This probe checks an answer against its passages, and this question has none, so even a "
                "true answer gets a low confidence. Pass them as `context`."
            )
        known = self._system_messages() if example.has_system else []
        if known and _letters(example.history[0]["content"]) not in map(_letters, known):
            yield _other_instruction(known[0])

    def check_prompt(self, text: str) -> Iterator[str]:
        """`text` is a rendered prompt, which should hold a system message that the probe knows."""
        known = self._system_messages()
        if known and not any(_letters(system) in _letters(text) for system in known):
            yield _other_instruction(known[0])

    def check_decoding(self, temperature: float, beams: int = 1) -> Iterator[str]:
        if (training := self.config.training) is None:
            return
        highest = training.get("temperatures", [0])[-1]
        # A probe that reads other models' answers was made for no decoding in particular.
        if training.get("writers") or (beams == 1 and temperature <= highest * (1 + _TEMPERATURE_MARGIN)):
            return
        yield (
            f"This probe was calibrated at temperatures up to {highest:g}. Above that, or under beam "
            "search, its confidence may be off."
            if highest
            else "This probe was calibrated on greedy answers. Under sampling or beam search its "
            "confidence may be off. `i2-hf fit --temperature` trains one for sampled answers."
        )

    def check_answer(self, tokens: int) -> Iterator[str]:
        training, prompts = self.config.training, (self.config.prompts or {}).values()
        if training is None or self.config.sentences:
            return
        # Format version 1 has no record of the lengths, but the model's own answers kept to the limit.
        limit = None if training["marks"] else max((own["max_new_tokens"] for own in prompts), default=None)
        if (longest := training.get("longest_answer", limit)) and tokens > max(2 * longest, longest + 16):
            yield (
                f"This answer is far longer than the {longest:,} tokens that the probe was trained on, so "
                "its one confidence means little. Use a probe for sentences, such as smollm2-360m-grounding."
            )

    def check_novelty(self, levels: list[int]) -> Iterator[str]:
        """Calls bring a row or two each, so the latest ones are judged together."""
        self._recent.extend(levels)
        if looks_unfamiliar(levels) or looks_unfamiliar(list(self._recent)):
            yield UNFAMILIAR

    def warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._given:
                self._given.add(message)
                warnings.warn(message, UntrainedWarning if message == UNTRAINED else DriftWarning, 4)

    def _system_messages(self) -> list[str]:
        """Those that the probe was trained with; none if any will do."""
        training, prompts = self.config.training, (self.config.prompts or {}).values()
        own = training.get("system_messages") if training and training.get("own_system_messages") else []
        return [] if own is None else [*(prompt["system"] for prompt in prompts), *own]


def _other_instruction(trained: str) -> str:
    if not trained:
        return "This probe was trained without a system message, so with one the confidence may be off."
    return (
        f"This input lacks the instruction that the probe was trained with ({trained[:200]!r}), so "
        "the confidence may be off. Pass chat messages without a system message, with the probe's own "
        "tokenizer, or use `.answer()`."
    )


def _letters(text: str) -> str:
    """Decoding can change spacing and case, so texts are compared without them."""
    return "".join(filter(str.isalnum, text.casefold()))
