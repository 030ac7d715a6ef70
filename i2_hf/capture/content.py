"""The one definition of which generated tokens are the answer.

A token is content when it holds some of the answer's text. That text starts after a thinking
section and ends at the first stop token or stop string. So a merged token such as ".\\n" is content
under the stop string "\\n", and no token of a stop string that spans several is.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

THINKING_OPENS, THINKING_CLOSES = "<think>", "</think>"


@dataclass(frozen=True, slots=True)
class Completion:
    """What followed a prompt: `tokens[start:end]` is the answer's content."""

    tokens: list[int]
    start: int
    end: int
    stopped: bool  # False when the length limit cut it off

    @property
    def content(self) -> list[int]:
        return self.tokens[self.start : self.end]

    def context(self, prompt: list[int]) -> list[int]:
        return prompt + self.tokens[: self.start]


@dataclass(frozen=True)
class Stops:
    """What ends an answer. Without a tokenizer, only `token_ids` can."""

    token_ids: frozenset[int]
    strings: tuple[str, ...] = ()
    tokenizer: Any = field(default=None, repr=False)

    def reached(self, tokens: list[int]) -> bool:
        """Whether decoding ends with the last of `tokens`."""
        if tokens[-1] in self.token_ids:
            return True
        return bool(self.strings) and self._find_string(self._decode(tokens)) is not None

    def complete(self, prompt: list[int], tokens: list[int]) -> Completion:
        """Locate the answer among the `tokens` that followed `prompt`."""
        end = next((i for i, token in enumerate(tokens) if token in self.token_ids), len(tokens))
        stopped, tokens = end < len(tokens), tokens[:end]
        if self.tokenizer is None:
            return Completion(tokens, 0, end, stopped)

        text = self._decode(tokens)
        if (cut := self._find_string(text)) is not None:
            text, stopped = text[:cut].rstrip(), True
            end = self._tokens_holding(tokens, text)
        if THINKING_CLOSES in text:
            answer = text.partition(THINKING_CLOSES)[2].lstrip()
            up_to_first_letter = text[: len(text) - len(answer) + 1]
            start = self._tokens_holding(tokens, up_to_first_letter) - 1 if answer else end
        else:
            opened = (self._decode(prompt[-8:]).rstrip().endswith(THINKING_OPENS)) or (
                text.lstrip().startswith(THINKING_OPENS)
            )
            start = end if opened or not text.strip() else 0
        return Completion(tokens[:end], start, end, stopped)

    def may_be_stopping(self, completion: Completion) -> bool:
        """Whether the text so far ends with whitespace or with the start of a stop string."""
        text = self._decode(completion.tokens) if self.strings else ""
        starts = (stop[:n] for stop in self.strings for n in range(1, len(stop)))
        return text[-1:].isspace() or text.endswith(tuple(starts))

    def text(self, completion: Completion) -> str:
        text: str = self.tokenizer.decode(completion.content, skip_special_tokens=True)
        return text[: self._find_string(text)].rpartition(THINKING_CLOSES)[2].strip()

    def _decode(self, tokens: list[int]) -> str:
        text: str = self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return text

    def _find_string(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self.strings if stop in text), default=None)

    def _tokens_holding(self, tokens: list[int], text: str) -> int:
        """How many of `tokens` it takes to spell `text`, which their decoding starts with."""
        counts = range(len(tokens))
        return bisect_left(counts, True, key=lambda n: self._decode(tokens[:n]).startswith(text))
