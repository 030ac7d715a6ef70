"""The one place that finds an answer, and its claims, among generated tokens.

A token is content when it holds some of the answer's text. That text starts after a thinking
section and ends at the first stop token or stop string. So a merged token such as ".\\n" is content
under the stop string "\\n", and no token of a stop string that spans several is.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from i2_hf.claims.claim import Claim, Completion
from i2_hf.claims.evidence import Evidence
from i2_hf.claims.kinds import KINDS
from i2_hf.claims.overlap import Vocabulary, terms
from i2_hf.claims.structured import Structure
from i2_hf.claims.thinking import answer_start, closing_marker, starts_marker
from i2_hf.claims.tool_calls import calls_tool
from i2_hf.data.example import Example

# A character takes at most four tokens. Past twice that, the bytes are no character at all.
_LONGEST_WAIT = 8
_MARKER_TOKENS = 32


@dataclass(frozen=True)
class Stops:
    """What ends an answer, and which `kinds` of part it has. Without a tokenizer, only `token_ids` count."""

    token_ids: frozenset[int]
    strings: tuple[str, ...] = ()
    tokenizer: Any = field(default=None, repr=False)
    kinds: tuple[str, ...] = ()
    evidence: Evidence | None = None
    structure: Structure | None = None

    def complete(self, prompt: list[int], tokens: Sequence[int]) -> Completion:
        """Locate the answer among the `tokens` that followed `prompt`."""
        return Transcript(self, prompt).read(tokens).completion()

    def with_parts(self, prompt: list[int], completion: Completion) -> Completion:
        """For a completion whose content is known already."""
        if not self.kinds:
            return completion
        found = replace(self, token_ids=frozenset()).complete(prompt, completion.tokens)
        shift = found.start - completion.start
        parts = (part._replace(start=part.start + shift, end=part.end + shift) for part in found.parts)
        return replace(completion, parts=tuple(parts))

    def text(self, completion: Completion) -> str:
        if self.tokenizer is None:
            return ""
        if self.structure:
            return Transcript(self, []).read(completion.content).answer
        text: str = self.tokenizer.decode(completion.content, skip_special_tokens=True)
        return text[: self.find_string(text)].strip()

    def thinking(self, completion: Completion) -> str:
        """What the model wrote before the answer's `text`, with its special tokens."""
        if not completion.start:
            return ""
        content: str = self.tokenizer.decode(completion.content)
        text: str = self.tokenizer.decode(completion.tokens[: completion.end])
        return text.removesuffix(content.lstrip())

    def with_calls(self, example: Example, completion: Completion) -> Example:
        """The token that starts a call may be a special one, which `text` leaves out."""
        if self.tokenizer is None:
            return example
        text = self.tokenizer.decode(completion.content, clean_up_tokenization_spaces=False)
        calls = self.structure.calls(text[: self.find_string(text)]) if self.structure else ()
        return replace(example, calls_tool=calls_tool(text), tool_calls=calls)

    def find_string(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self.strings if stop in text), default=None)


class Transcript:
    """An answer while it is written. Each token is decoded once, so the work is linear in the answer."""

    def __init__(self, stops: Stops, prompt: list[int]) -> None:
        self.stops, self.prompt = stops, prompt
        self.tokens: list[int] = []  # up to the stop token, or through the stop string
        self.stopped = False
        self.settled: list[Claim] = []  # the parts of the last `completion` that cannot change any more
        self._settled_until: dict[str, int] = {}  # in characters, for each kind
        self._text = ""
        self._starts: list[int] = []  # of each token's text; the tokens of one character share theirs
        self._ends: list[int] = []
        self._anchor = 0  # the first token that is decoded along, since spacing depends on it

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
        if self.stopped or not piece.endswith("\ufffd"):
            self._settle(piece, waiting)
        elif waiting >= _LONGEST_WAIT and piece == (before := self._undecoded(-1)) + self._decode([token]):
            self._settle(before, waiting - 1)  # The last token may start a character.

    @property
    def undecided(self) -> bool:
        """Whether the text so far ends in half a character, or may become a stop string or a marker."""
        starts = tuple(stop[:n] for stop in self.stops.strings for n in range(1, len(stop)))
        may_stop = bool(self.stops.strings) and (self._text[-1:].isspace() or self._text.endswith(starts))
        is_split = len(self._ends) < len(self.tokens)
        structure = self.stops.structure
        may_call = structure is not None and structure.may_open_call(self._text)
        return not self.stopped and (may_stop or may_call or is_split or starts_marker(self._text))

    @property
    def answer(self) -> str:
        """The answer's text so far, without special tokens."""
        text = self._text[: self.stops.find_string(self._text)]
        if (start := answer_start(text, self._opened)) is None:
            return ""
        if self.stops.structure:
            text = text[: self.stops.structure.text_end(text, start)]
        for token, begin, until in reversed([*zip(self.tokens, self._starts, self._ends, strict=False)]):
            if token in self._special_ids and begin >= start:
                text = text[:begin] + text[until:]
        return text[start:].strip()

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
            return Completion(self.tokens[:end], end, end, self.stopped)
        # Leading white space is content too, unless it parts the answer from the thinking.
        start = bisect_right(ends, first) if text[:first].strip() else 0

        def claim(kind: str, begin: int, until: int) -> Claim:
            tokens = bisect_right(ends, begin) - start, bisect_left(starts, until) - start
            return self._with_overlap(Claim(kind, *tokens, text[begin:until]))

        certain = text if cut is not None else self._text[: len(self._text) - self._longest_stop]
        kinds, values = self.stops.kinds, []
        if (structure := self.stops.structure) and kinds:
            # What breaks a rule has no tokens.
            for found in structure.claims(text, first):
                spanned = claim(found.kind, found.start, found.start if found.error else found.end)
                end_token = spanned.start if found.error else spanned.end
                values.append(found._replace(start=spanned.start, end=end_token, overlap=spanned.overlap))
            text = text[: structure.text_end(text, first)]
            certain, kinds = certain[: len(text)], () if structure.schema is not None else kinds
        unsettled = []
        for kind in kinds:
            find = KINDS[kind].find
            for begin, until in find(certain, self._settled_until.get(kind, first), False):
                self.settled.append(claim(kind, begin, until))
                self._settled_until[kind] = until
            unsettled += [
                claim(kind, *span) for span in find(text, self._settled_until.get(kind, first), True)
            ]
        return Completion(self.tokens[:end], start, end, self.stopped, (*self.settled, *unsettled, *values))

    def _settle(self, piece: str, tokens: int) -> None:
        # A token without text, such as a lone "▁", anchors no spacing.
        self._anchor = len(self._ends) if piece else self._anchor
        self._starts += [len(self._text)] * tokens
        self._text += piece
        self._ends += [len(self._text)] * tokens

    def _with_overlap(self, claim: Claim) -> Claim:
        evidence = self.stops.evidence
        if evidence and not evidence.hearsay.isdisjoint(terms(claim.text)):
            return claim._replace(overlap=evidence.vocabulary.overlap(claim.text), prompt=evidence.prompt)
        return claim._replace(overlap=self._vocabulary.overlap(claim.text))

    @cached_property
    def _opened(self) -> bool:
        return bool(closing_marker(self._decode(self.prompt[-_MARKER_TOKENS:])))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._decode(self.prompt))

    @cached_property
    def _special_ids(self) -> set[int]:
        added = getattr(self.stops.tokenizer, "added_tokens_decoder", {})
        return {number for number, token in added.items() if token.special}

    @cached_property
    def _longest_stop(self) -> int:
        return max(map(len, self.stops.strings), default=0)

    def _undecoded(self, end: int | None = None) -> str:
        known = self._decode(self.tokens[self._anchor : len(self._ends)])
        return self._decode(self.tokens[self._anchor : end])[len(known) :]

    def _decode(self, tokens: list[int]) -> str:
        text: str = self.stops.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return text
