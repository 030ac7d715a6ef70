"""Keep users' text text: "</s>" in a question or an answer must not become the token that ends a turn."""

import re
from collections.abc import Iterable
from typing import Any

from i2_hf.claims.thinking import MARKERS

# A noncharacter, which no text holds. Tokenizing stops at it and starts again, and it is never fed.
_BREAK = "\ufdd0"


class Escaper:
    """A tokenizer's control tokens are its special ones, and the added ones that its template writes."""

    def __init__(self, tokenizer: Any, chat_template: str) -> None:
        self.tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {}).values()
        control = {t.content for t in added if t.special or t.content in chat_template}
        control = {token for token in control | set(tokenizer.all_special_tokens) if len(token.strip()) > 1}
        thinking = "".join([*MARKERS, *MARKERS.values()])
        self._in_questions = _first_letter_of(control)
        self._in_answers = _first_letter_of(token for token in control if token not in thinking)

    def escape(self, text: str, by_model: bool = False) -> str:
        """A text `by_model` keeps its thinking markers."""
        return (self._in_answers if by_model else self._in_questions).sub(rf"\g<0>{_BREAK}", text)

    def tokenize(self, escaped: str, after: str = "") -> list[int]:
        """The tokens of `escaped`, where it follows the text `after`."""
        first, *rest = escaped.split(_BREAK)
        start = self._continuing(after.rpartition(_BREAK)[2], first) if after else self._ids(first)
        return start + [token for piece in rest for token in self._continuing("\n", piece)]

    def _continuing(self, before: str, text: str) -> list[int]:
        """Tokenizers spell the start of a text differently from its middle."""
        alone, joined = self._ids(before), self._ids(before + text)
        return joined[len(alone) :] if joined[: len(alone)] == alone else self._ids(text)

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        return ids


def _first_letter_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"(?={'|'.join(map(re.escape, tokens)) or '(?!)'}).", re.S)
