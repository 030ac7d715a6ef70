"""Every answer leaves through the gate. Once it has a mode, only what has passed its check gets out."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from i2_hf.claims.fields import Field
from i2_hf.claims.sentences import Sentence
from i2_hf.claims.thinking import answer_start, has_thinking
from i2_hf.claims.tool_calls import calls_tool
from i2_hf.inference.outputs import Answer
from i2_hf.probe.caveats import NO_CLAIM, Caveat, Voids
from i2_hf.serving.protocol import HeldBack, Json
from i2_hf.serving.recorder import Recorder
from i2_hf.serving.settings import GateSettings
from i2_hf.serving.turn_log import Turn
from i2_hf.serving.worker import Update

_RETRY_TEMPERATURE = 0.7  # in place of 0, which would give the same answer again
_JSON_START = re.compile(r'\A\s*[\[{]|[\[{]\s*("|\Z)')
_HELD_BACK = Caveat(
    "There is no confidence for the whole answer, as the gate held back some or all of it.",
    "held_back",
    Voids.CONFIDENCE,
)
_RETRIED = Caveat(
    "This answer replaces one that the gate held back, so no risk guarantee covers it.", "retried"
)


@dataclass(frozen=True)
class Gate:
    settings: GateSettings | None
    recorder: Recorder
    is_flagged: Callable[[Answer], bool]

    @property
    def by_sentence(self) -> bool:
        """In the other modes, nothing may leave before the whole answer has passed."""
        return self.settings is not None and self.settings.mode == "omit"

    async def updates(
        self, turn: Turn, attempt: Callable[[int], AsyncIterator[Update]]
    ) -> AsyncIterator[Update]:
        """`attempt` writes all choices. It gets the number of the attempts before it."""
        if self.settings and not self.by_sentence:
            async for update in self._all_or_nothing(self.settings, turn, attempt):
                yield update
            return
        sieves: dict[int, _Sieve] = defaultdict(lambda: _Sieve(self.is_flagged))
        async for update in attempt(0):
            passed = sieves[update.number].sift(update) if self.settings else update
            if update.answer:
                self.recorder.add(turn, update, passed.held_back or ())
            if passed.answer or passed.text or passed.sentences:
                yield passed

    async def _all_or_nothing(
        self, settings: GateSettings, turn: Turn, attempt: Callable[[int], AsyncIterator[Update]]
    ) -> AsyncIterator[Update]:
        held: dict[int, list[HeldBack]] = {}  # for each choice that is still open
        for tried in range(settings.attempts):
            async for update in attempt(tried):
                if update.answer is None or (tried and update.number not in held):
                    continue
                answer, before = update.answer, held.pop(update.number, [])
                if tried:
                    answer = replace(answer, certified=False, warnings=(*answer.warnings, _RETRIED))
                update = update._replace(text=answer.text, sentences=answer.sentences or [], answer=answer)
                passed = _Sieve(self.is_flagged).sift(update)
                # Sentences that may each be true can still be no right answer to the question.
                is_doubted = answer.target == "truth" and answer.sentences and self.is_flagged(answer)
                if is_doubted and answer.confidence is not None and not passed.held_back:
                    passed = passed._replace(
                        held_back=[HeldBack("answer", 0, None, answer.confidence, "flagged")]
                    )
                self.recorder.add(turn, update, passed.held_back or ())
                if not passed.held_back:
                    yield passed._replace(held_back=before)
                    continue
                reason = min(one.reason for one in passed.held_back)
                held[update.number] = [*before, HeldBack("answer", 0, None, answer.confidence, reason)]
                if tried == settings.attempts - 1:
                    message = replace(_without_numbers(answer), text=settings.message, truncated=False)
                    last = Update(update.number, message.text, [], message, held_back=held[update.number])
                    # A client that expects JSON parses any content that is no refusal.
                    yield last._replace(is_refusal="response_format" in turn.prompt)
            if not held:
                return


def retried(body: Json, tried: int) -> Json:
    """The settings of a request that change, so that another attempt gives another answer."""
    changes: Json = {"temperature": _RETRY_TEMPERATURE} if body.get("temperature") == 0 else {}
    if isinstance(body.get("seed"), int):
        changes["seed"] = body["seed"] + tried
    return changes


@dataclass
class _Sieve:
    """Takes the updates of one answer, and gives what may leave."""

    is_flagged: Callable[[Answer], bool]
    written: str = ""
    decided: int = 0  # in characters of `written`
    waiting: list[Sentence] = field(default_factory=list)
    gap: str | None = None  # what stood before the sentences that were just left out
    sent: str = ""
    kept: list[Sentence] = field(default_factory=list)  # with offsets into `sent`
    held: list[HeldBack] = field(default_factory=list)

    def sift(self, update: Update) -> Update:
        characters, sentences = len(self.sent), len(self.kept)
        self.written += update.text
        self.waiting += update.sentences
        start = answer_start(self.written, has_thinking(self.written)) or 0
        if self.written[:start].strip():  # Nobody has checked the thinking.
            self.decided = max(self.decided, start)
        while self.waiting and not self._is_structured(start, self.waiting[0].end):
            self._decide(self.waiting.pop(0))
        passed = self._finish(update, update.answer) if update.answer else update
        return passed._replace(text=self.sent[characters:], sentences=self.kept[sentences:])

    def _is_structured(self, start: int, end: int) -> bool:
        """JSON, or a call that is written as text, must not leave in part."""
        text = self.written[start:end]
        return calls_tool(text) or bool(_JSON_START.search(text))

    def _decide(self, sentence: Sentence) -> None:
        gap = self._gap_until(sentence.start)
        self.decided = sentence.end
        if sentence.flagged:
            self.gap = gap
            self._hold("sentence", sentence.confidence)
        else:
            start = len(self.sent) + len(gap)
            self.kept.append(replace(sentence, start=start, end=start + len(sentence.text)))
            self.sent += gap + sentence.text

    def _gap_until(self, end: int) -> str:
        """The spacing and markup before `end`. Around a sentence that was left out, one spacing stays."""
        before, after, self.gap = self.gap, self.written[self.decided : end], None
        if before is None:
            return after
        if before.strip() and after.strip():
            return before + after
        gap = max(before, after, key=lambda one: (len(one.strip()), one.count("\n")))
        return gap if self.sent else gap.lstrip()

    def _finish(self, update: Update, answer: Answer) -> Update:
        if (answer.sentences or NO_CLAIM in answer.warnings) and not self.waiting:
            is_whole = self.gap is None
            ending = self._gap_until(len(self.written))
            self.sent += ending if is_whole else ending.rstrip()
        elif self.written[self.decided :].strip() or (answer.confidence is None and not update.calls):
            self._decide_rest(answer)
        fields = [] if self.held else answer.fields
        calls, results = [], []
        judged = answer.tool_calls if len(answer.tool_calls) == len(update.calls) else []
        for call, result in zip_longest(update.calls, judged):
            if result and result.confidence is not None and not result.flagged:
                calls.append(call)
                results.append(result)
            else:
                self._hold("tool_call", result.confidence if result else None, call["function"]["name"])
        answer = _without_numbers(answer) if self.held else answer
        answer = replace(answer, text=self.sent, fields=fields, tool_calls=results)
        return Update(update.number, "", [], answer, calls=calls, held_back=self.held)

    def _decide_rest(self, answer: Answer) -> None:
        """What has not been checked sentence by sentence stands or falls together."""
        parts: list[Sentence | Field] = [*self.waiting, *answer.fields]
        if answer.confidence is None or any(part.confidence is None for part in parts):
            self._hold("answer", None)
        elif any(part.flagged for part in parts) if parts else self.is_flagged(answer):
            self._hold("answer", answer.confidence)
        else:
            for sentence in self.waiting:
                self._decide(sentence)
            self.sent += self._gap_until(len(self.written))

    def _hold(self, kind: str, confidence: float | None, name: str | None = None) -> None:
        reason = "unchecked" if confidence is None else "flagged"
        self.held.append(HeldBack(kind, len(self.sent), name, confidence, reason))


def _without_numbers(answer: Answer) -> Answer:
    """Built anew, so that no field of it quotes what was held back."""
    sentences: list[Sentence] | None = None if answer.sentences is None else []
    warnings = (*(caveat for caveat in answer.warnings if caveat.code != "invalid"), _HELD_BACK)
    return Answer("", None, answer.abstained, None, answer.truncated, sentences, warnings, answer.target)
