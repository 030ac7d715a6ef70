"""The one definition of which generated tokens are the answer, and which are each of its sentences.

A token is content when it holds some of the answer's text. That text starts after a thinking
section and ends at the first stop token or stop string. So a merged token such as ".\\n" is content
under the stop string "\\n", and no token of a stop string that spans several is.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from i2_hf.claims.sentences import Overlap, Vocabulary, locate, split_sentences
from i2_hf.claims.thinking import answer_start, opens_thinking
from i2_hf.data.example import Span

# A character takes at most four tokens. Past twice that, the bytes are no character at all.
_LONGEST_WAIT = 8
_MARKER_TOKENS = 32


class TokenSpan(NamedTuple):
    """A sentence: the tokens `start:end` of an answer's content."""

    start: int
    end: int
    text: str
    overlap: Overlap


@dataclass(frozen=True, slots=True)
class Completion:
    """What followed a prompt: `tokens[start:end]` is the answer's content."""

    tokens: list[int]
    start: int
    end: int
    stopped: bool  # False when the length limit cut it off
    sentences: tuple[TokenSpan, ...] | None = None  # None where the answer is only scored whole

    @property
    def content(self) -> list[int]:
        return self.tokens[self.start : self.end]

    def context(self, prompt: list[int]) -> list[int]:
        return prompt + self.tokens[: self.start]

    def offsets(self, text: str) -> list[Span]:
        """Where the sentences stand in `text`, which is the answer as it is shown."""
        return locate([sentence.text for sentence in self.sentences or ()], text, answer_start(text) or 0)


@dataclass(frozen=True)
class Stops:
    """What ends an answer, and whether its sentences end too. Without a tokenizer, only `token_ids` can."""

    token_ids: frozenset[int]
    strings: tuple[str, ...] = ()
    tokenizer: Any = field(default=None, repr=False)
    sentences: bool = False

    def complete(self, prompt: list[int], tokens: Sequence[int]) -> Completion:
        """Locate the answer among the `tokens` that followed `prompt`."""
        return Transcript(self, prompt).read(tokens).completion()

    def with_sentences(self, prompt: list[int], completion: Completion) -> Completion:
        """For a completion whose content is known already."""
        if not self.sentences:
            return completion
        found = replace(self, token_ids=frozenset()).complete(prompt, completion.tokens)
        shift = found.start - completion.start
        spans = (s._replace(start=s.start + shift, end=s.end + shift) for s in found.sentences or ())
        return replace(completion, sentences=tuple(spans))

    def text(self, completion: Completion) -> str:
        text: str = self.tokenizer.decode(completion.content, skip_special_tokens=True)
        text = text[: self.find_string(text)]
        return text[answer_start(text) or 0 :].strip()

    def find_string(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self.strings if stop in text), default=None)


class Transcript:
    """An answer while it is written. Each token is decoded once, so the work is linear in the answer."""

    def __init__(self, stops: Stops, prompt: list[int]) -> None:
        self.stops, self.prompt = stops, prompt
        self.tokens: list[int] = []  # up to the stop token, or through the stop string
        self.stopped = False
        self._text = ""
        self._starts: list[int] = []  # of each token's text; the tokens of one character share theirs
        self._ends: list[int] = []
        self._anchor = 0  # the first token that is decoded along, since spacing depends on it
        self._settled: list[TokenSpan] = []
        self._settled_text: Span = (0, 0)

    def read(self, tokens: Sequence[int]) -> "Transcript":
        """Take those of `tokens`, which are all so far, that are new."""
        for token in tokens[len(self.tokens) :]:
            self.append(token)
        return self

    def append(self, token: int) -> None:
        self.stopped = self.stopped or token in self.stops.token_ids
        if self.stopped:
            return
        self.tokens.append(token)
        if self.stops.tokenizer is None:
            return
        piece, waiting = self._undecoded(), len(self.tokens) - len(self._ends)
        self.stopped = self.stops.find_string(self._text[-self._longest_stop :] + piece) is not None
        if self.stopped or not piece.endswith("\ufffd") or waiting >= _LONGEST_WAIT:
            # A token without text, such as a lone "▁", anchors no spacing.
            self._anchor = len(self._ends) if piece else self._anchor
            self._starts += [len(self._text)] * waiting
            self._text += piece
            self._ends += [len(self._text)] * waiting

    @property
    def undecided(self) -> bool:
        """Whether the text so far ends in half a character, or in what may become a stop string."""
        starts = tuple(stop[:n] for stop in self.stops.strings for n in range(1, len(stop)))
        may_stop = bool(self.stops.strings) and (self._text[-1:].isspace() or self._text.endswith(starts))
        return not self.stopped and (may_stop or len(self._ends) < len(self.tokens))

    @property
    def answer(self) -> str:
        """The answer's text so far."""
        text = self._text[: self.stops.find_string(self._text)]
        start = answer_start(text, self._opened)
        return "" if start is None else text[start:].strip()

    @property
    def settled(self) -> int:
        """How many of the last `completion`'s sentences cannot change any more."""
        return len(self._settled)

    def completion(self) -> Completion:
        """The answer, if it ended here."""
        end = len(self.tokens)
        if self.stops.tokenizer is None:
            return Completion(list(self.tokens), 0, end, self.stopped)
        text, waiting = self._text, end - len(self._ends)
        starts, ends = self._starts, self._ends
        if waiting:
            text += self._undecoded()
            starts, ends = starts + [len(self._text)] * waiting, ends + [len(text)] * waiting
        if (cut := self.stops.find_string(text)) is not None:
            text = text[:cut].rstrip()
            end = bisect_left(starts, len(text))

        first = answer_start(text, self._opened)
        if first is None or first == len(text):
            return Completion(self.tokens[:end], end, end, self.stopped, () if self.stops.sentences else None)
        # Leading white space is content too, unless it parts the answer from the thinking.
        start = bisect_right(ends, first) if text[:first].strip() else 0
        if not self.stops.sentences:
            return Completion(self.tokens[:end], start, end, self.stopped)

        def token_span(begin: int, until: int) -> TokenSpan:
            own = text[begin:until]
            tokens = bisect_right(ends, begin) - start, bisect_left(starts, until) - start
            return TokenSpan(*tokens, own, self._vocabulary.overlap(own))

        if self._settled_text[0] != first:
            self._settled, self._settled_text = [], (first, first)
        certain = text if cut is not None else self._text[: len(self._text) - self._longest_stop]
        for begin, until in split_sentences(certain, self._settled_text[1], finished=False):
            self._settled.append(token_span(begin, until))
            self._settled_text = (first, until)
        rest = (token_span(*span) for span in split_sentences(text, self._settled_text[1]))
        return Completion(self.tokens[:end], start, end, self.stopped, (*self._settled, *rest))

    @cached_property
    def _opened(self) -> bool:
        return opens_thinking(self._decode(self.prompt[-_MARKER_TOKENS:]))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._decode(self.prompt))

    @cached_property
    def _longest_stop(self) -> int:
        return max(map(len, self.stops.strings), default=0)

    def _undecoded(self) -> str:
        known = self._decode(self.tokens[self._anchor : len(self._ends)])
        return self._decode(self.tokens[self._anchor :])[len(known) :]

    def _decode(self, tokens: list[int]) -> str:
        text: str = self.stops.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return text
