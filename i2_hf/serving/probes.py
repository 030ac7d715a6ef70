"""The server's probes: which one judges a turn, and its pass over an answer that it did not see written."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Literal

from i2_hf.claims.evidence import find_evidence
from i2_hf.claims.sentences import Sentence, split_sentences
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.inference.outputs import Answer
from i2_hf.probe.caveats import Caveat, Voids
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
    """How far a draft has been passed on and checked, in characters."""

    characters: int = 0
    checked_until: int = 0
    sentences_until: int = 0
    early: bool = False  # whether to check before the end

    def new(self, sentences: Iterable[Sentence]) -> list[Sentence]:
        return [sentence for sentence in sentences if sentence.end > self.sentences_until]


@dataclass(frozen=True)
class Probes:
    parsers: Mapping[Literal["truth", "support"], RequestParser]  # one for each probe, by its target
    worker: Worker
    checking: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))  # a checker's thread

    @property
    def writer(self) -> RequestParser:
        """That of the probe whose model writes."""
        return self.parsers.get("truth") or self.parsers["support"]

    @property
    def has_checker(self) -> bool:
        """Beside the probe that writes."""
        return len(self.parsers) > 1 and self.parsers["support"].assessor.checker is not None

    def choose(
        self, row: Json, reply: object = None, origin: str = "The request"
    ) -> tuple[RequestParser, Example]:
        example = self.writer.example(row, reply, origin)
        # A call's evidence is the conversation, and only a checker reads that.
        if len(self.parsers) > 1 and ((self.has_checker and example.tool_calls) or find_evidence(example)):
            return self.parsers["support"], self.parsers["support"].example(row, reply, origin)
        return self.writer, example

    def is_flagged(self, answer: Answer) -> bool:
        """By the rule that flags a sentence."""
        if self.parsers[answer.target].assessor.scorer.config.abstention:
            return answer.abstained
        return (answer.confidence or 0) < FLAGGED_BELOW

    async def answers(self, chosen: Sequence[tuple[RequestParser, Example]]) -> list[Answer]:
        """Work is handed to a thread in small pieces, so that it ends when its caller hangs up."""
        replayed = [(parser, example) for parser, example in chosen if not parser.assessor.checker]
        queries = [await asyncio.to_thread(parser.replay, example) for parser, example in replayed]
        found = iter(await self.worker.answers(queries) if queries else ())
        answers = []
        for parser, example in chosen:
            if parser.assessor.checker:
                check = self.checking.submit(parser.assessor.check, example, example.response or "")
                answers.append(await asyncio.wrap_future(check))
            else:
                answers.append(next(found))
        return answers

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
        told: dict[int, _Told] = defaultdict(lambda: _Told(early=early))
        while streams and not (await asyncio.wait([task], timeout=_LOOK_SECONDS))[0]:
            for number, draft in list(drafts.items()):
                update = await self._news(turn, number, draft, told[number])
                if update.text or update.sentences:
                    yield update
        await task
        for last in await self.finished(turn, drafts):
            text = last.text[told[last.number].characters :]
            yield last._replace(text=text, sentences=told[last.number].new(last.sentences))

    async def _news(self, turn: Turn, number: int, draft: Draft, told: _Told) -> Update:
        text = draft.text.rstrip("\ufffd")  # That may be half a character.
        update = Update(number, text[told.characters :])
        told.characters = len(text)
        if told.early and update.text and (ended := list(split_sentences(text, told.checked_until, False))):
            told.checked_until = ended[-1][1]
            answer = await self._read(turn, Draft(text, finished=True, problem=draft.problem))
            told.early = answer.sentences is not None
            sentences = [one for one in told.new(answer.sentences or ()) if one.end <= told.checked_until]
            told.sentences_until = sentences[-1].end if sentences else told.sentences_until
            return update._replace(sentences=sentences)
        return update

    async def _read(self, turn: Turn, draft: Draft) -> Answer:
        """Whatever goes wrong here, there is an answer."""
        parser, text = self.writer, draft.text
        message = {"role": "assistant", "content": text, "tool_calls": list(draft.calls.values())}
        problem = draft.problem or (None if draft.finished else "The reply ended before the answer did.")
        try:
            parser, example = await asyncio.to_thread(self.choose, turn.prompt, message)
            if not (text or draft.calls):
                raise DataError("The reply has no text.")
            if not problem:
                example = replace(example, temperature=turn.temperature, truncated=draft.truncated)
                return (await self.answers([(parser, example)]))[0]
        except Exception as error:
            if not problem:
                return parser.assessor.unscored(text, _no_confidence(str(api_error(error)), "failed"))
        return parser.assessor.unscored(text, _no_confidence(problem, "incomplete"))


def _no_confidence(reason: str, code: str) -> Caveat:
    return Caveat(f"There is no confidence. {reason}", code, Voids.PARTS)
