"""Give a confidence to an answer that the probe did not see being written, in a pass of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from i2_hf.claims.evidence import find_evidence
from i2_hf.claims.sentences import split_sentences
from i2_hf.data import tools
from i2_hf.errors import DataError
from i2_hf.inference.outputs import Answer
from i2_hf.probe.caveats import TOOL_CALL, Caveat, Voids
from i2_hf.probe.scorer import FLAGGED_BELOW
from i2_hf.serving.http_errors import api_error
from i2_hf.serving.protocol import Json
from i2_hf.serving.request_parser import RequestParser
from i2_hf.serving.turn_log import Turn
from i2_hf.serving.worker import Update, Worker

_LOOK_SECONDS = 0.02  # between two looks at a draft that grows


@dataclass
class Draft:
    """What has been written of one choice."""

    written: str = ""
    calls: dict[int, Json] = field(default_factory=dict)  # as OpenAI's, by their index
    finished: bool = False
    truncated: bool = False
    problem: str | None = None  # why it can have no confidence

    @property
    def text(self) -> str:
        """The two halves of a surrogate pair may have come apart."""
        return self.written.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass
class _Told:
    characters: int = 0
    sentences: int = 0
    checked_until: int = 0


@dataclass(frozen=True)
class Checker:
    parsers: Mapping[Literal["truth", "support"], RequestParser]  # one for each probe, by its target
    worker: Worker

    @property
    def writer(self) -> RequestParser:
        """That of the probe whose model writes."""
        return self.parsers.get("truth") or self.parsers["support"]

    def parser_for(self, row: Json, origin: str = "The request") -> RequestParser:
        if len(self.parsers) > 1 and find_evidence(self.writer.example(row, origin)):
            return self.parsers["support"]
        return self.writer

    def is_flagged(self, answer: Answer) -> bool:
        """By the rule that flags a sentence."""
        if self.parsers[answer.target].config.abstention:
            return answer.abstained
        return (answer.confidence or 0) < FLAGGED_BELOW

    async def finished(self, turn: Turn, drafts: Mapping[int, Draft]) -> list[Update]:
        answers = await asyncio.gather(*(self._read(turn, draft) for draft in drafts.values()))
        return [
            Update(number, answer.text, answer.sentences or [], answer, calls=list(draft.calls.values()))
            for (number, draft), answer in zip(drafts.items(), answers, strict=True)
        ]

    async def follow(
        self, turn: Turn, drafts: Mapping[int, Draft], writing: Awaitable[None], streams: bool, early: bool
    ) -> AsyncIterator[Update]:
        """While `writing` fills the `drafts`. With `early`, a sentence is checked as soon as it has ended."""
        task = asyncio.ensure_future(writing)
        if caller := asyncio.current_task():
            caller.add_done_callback(lambda _: task.cancel())
        told: dict[int, _Told] = {}
        while streams and not (await asyncio.wait([task], timeout=_LOOK_SECONDS))[0]:
            for number, draft in list(drafts.items()):
                update = await self._news(turn, number, draft, told.setdefault(number, _Told()), early)
                if update.text or update.sentences:
                    yield update
        await task
        for last in await self.finished(turn, drafts):
            own = told.get(last.number, _Told())
            yield last._replace(text=last.text[own.characters :], sentences=last.sentences[own.sentences :])

    async def _news(self, turn: Turn, number: int, draft: Draft, told: _Told, early: bool) -> Update:
        text = draft.text.rstrip("\ufffd")  # That may be half a character.
        update = Update(number, text[told.characters :])
        told.characters = len(text)
        if early and update.text and (ended := list(split_sentences(text, told.checked_until, False))):
            told.checked_until = ended[-1][1]
            answer = await self._read(turn, Draft(text, finished=True, problem=draft.problem))
            sentences = [one for one in answer.sentences or [] if one.end <= told.checked_until]
            update = update._replace(sentences=sentences[told.sentences :])
            told.sentences += len(update.sentences)
        return update

    async def _read(self, turn: Turn, draft: Draft) -> Answer:
        """Whatever goes wrong here, there is an answer."""
        parser, text = self.writer, draft.text
        problem = draft.problem or (None if draft.finished else "The reply ended before the answer did.")
        try:
            parser = await asyncio.to_thread(self.parser_for, turn.prompt)
            if problem:
                return parser.answerer.assessor.unscored(text, _no_confidence(problem, "incomplete"))
            if draft.calls and not text:
                return parser.answerer.assessor.unscored(text, TOOL_CALL)
            if not text:
                raise DataError("The reply has no text.")
            example = await asyncio.to_thread(parser.example, turn.prompt)
            if example.response is not None:
                raise DataError("The reply continues the assistant's own turn.")
            calls = tools.calls({"tool_calls": list(draft.calls.values())})
            example = replace(
                example, temperature=turn.temperature, truncated=draft.truncated, tool_calls=calls
            )
            return (await self.worker.answers([await asyncio.to_thread(parser.replay, example, text)]))[0]
        except Exception as error:
            return parser.answerer.assessor.unscored(text, _no_confidence(str(api_error(error)), "failed"))


def _no_confidence(reason: str, code: str) -> Caveat:
    return Caveat(f"There is no confidence. {reason}", code, Voids.PARTS)
