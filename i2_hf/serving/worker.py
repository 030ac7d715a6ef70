"""The one thread that uses the model. It takes turns between a decoding step and a batch of replays."""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

from i2_hf.backends.decoding import Decoder
from i2_hf.backends.requests import Replay, Request, Write
from i2_hf.claims.sentences import Sentence
from i2_hf.data.example import Example
from i2_hf.features.accumulator import Accumulator
from i2_hf.features.trace import PooledAnswer
from i2_hf.inference.answering import Answerer
from i2_hf.inference.outputs import Answer
from i2_hf.inference.streaming import AnswerStream
from i2_hf.serving.http_errors import ApiError
from i2_hf.serving.protocol import HeldBack, Json

logger = logging.getLogger(__name__)

BROKEN = "The model's thread has failed. Restart the server."
_REPLAY_TOKENS = 2_048  # The streams wait for this many at most, or for one longer answer.


class Query(NamedTuple):
    example: Example
    request: Request
    answerer: Answerer  # of the probe that it is for


class Update(NamedTuple):
    """What is new in an answer. Its last update has the whole `answer`."""

    number: int
    text: str
    sentences: Sequence[Sentence] = ()
    answer: Answer | None = None
    tokens: int = 0
    thinking: str = ""  # all that the model wrote before the answer's text
    calls: Sequence[Json] = ()  # as OpenAI's
    held_back: Sequence[HeldBack] | None = None  # None without a gate
    is_refusal: bool = False


@dataclass(eq=False)
class _Job:
    number: int
    example: Example
    request: Request
    answerer: Answerer
    stream: AnswerStream | None
    send: Callable[[Update | Exception], object]
    siblings: list["_Job"] = field(default_factory=list)  # they wait until this one's prompt is cached
    abandoned: bool = False

    def fail(self, error: Exception) -> None:
        self.abandoned = True
        self.send(error)


class Worker:
    """Without a `decoder`, a query's own backend does each answer in one go."""

    def __init__(self, decoder: Decoder | None) -> None:
        self.broken = False
        self._decoder = decoder
        self._thread = Thread(target=self._run, name="i2-hf worker", daemon=True)
        self._inbox: SimpleQueue[list[_Job] | None] = SimpleQueue()
        self._open: set[_Job] = set()  # all whose caller is waiting
        self._keys = map(str, count())
        self._decoding: dict[str, tuple[_Job, Accumulator]] = {}
        self._batched: deque[_Job] = deque()  # those for their answerer's backend

    @property
    def load(self) -> int:
        """The answers that are waiting or under way."""
        return len(self._open)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._inbox.put(None)
        self._thread.join()
        self._release()

    async def updates(self, queries: Sequence[Query], streams: bool = False) -> AsyncIterator[Update]:
        """For replays, or for answers to one prompt, until each is whole."""
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[Update | Exception]()

        def send(update: Update | Exception) -> None:
            loop.call_soon_threadsafe(queue.put_nowait, update)

        def abandon(*_: object) -> None:
            self._open.difference_update(jobs)
            for job in jobs:
                job.abandoned = True

        jobs = [
            _Job(n, *query, AnswerStream(query.answerer.assessor, query.example) if streams else None, send)
            for n, query in enumerate(queries)
        ]
        # Nobody closes this generator when its task is cancelled while sending.
        if task := asyncio.current_task():
            task.add_done_callback(abandon)
        self._open.update(jobs)
        try:
            if self.broken:
                raise ApiError(503, BROKEN)
            self._inbox.put(jobs)
            while not self._open.isdisjoint(jobs):
                if isinstance(update := await queue.get(), Exception):
                    raise update
                if update.answer:
                    self._open.discard(jobs[update.number])
                yield update
        finally:
            abandon()

    async def finished(self, queries: Sequence[Query]) -> list[Update]:
        """Each query's last update, in order."""
        return sorted([update async for update in self.updates(queries)], key=lambda update: update.number)

    async def answers(self, queries: Sequence[Query]) -> list[Answer]:
        return [update.answer for update in await self.finished(queries) if update.answer]

    def _run(self) -> None:
        try:
            while self._receive():
                if self._decoder:
                    self._decode(self._decoder)
                if batch := self._next_batch():
                    self._run_batch(batch)
        except Exception:  # Even a reset failed, as after a fault of the device.
            logger.exception(BROKEN)
            self.broken = True
            for job in self._open.copy():
                job.fail(ApiError(503, BROKEN))

    def _receive(self) -> bool:
        """Take in new jobs, and wait for one if there is nothing to do. False once the worker is stopped."""
        while not self._inbox.empty() or not (self._decoding or self._batched):
            if (jobs := self._inbox.get()) is None:
                return False
            first, *others = jobs
            if self._decoder and isinstance(first.request, Write) and self._decoder.takes(first.request):
                first.siblings = others
                self._add(self._decoder, first)
            else:
                self._batched += jobs
        return True

    def _add(self, decoder: Decoder, job: _Job) -> None:
        assert isinstance(job.request, Write)
        key = next(self._keys)
        self._decoding[key] = job, decoder.add(key, job.request)

    def _decode(self, decoder: Decoder) -> None:
        for key in [key for key, (job, _) in self._decoding.items() if job.abandoned]:
            del self._decoding[key]
            decoder.remove(key)
        try:
            stepped = decoder.step()
        except Exception:
            # Written again one by one, only the guilty request fails, and the others' text is the same.
            logger.exception("The engine failed. Its requests are answered one by one.")
            for job, _ in self._decoding.values():
                self._batched += [job, *job.siblings]
            self._decoding, stepped = {}, []
            decoder.reset()
        for key in stepped:
            job, accumulator = self._decoding[key]
            while job.siblings:
                self._add(decoder, job.siblings.pop(0))
            try:
                if accumulator.done:
                    del self._decoding[key]
                    self._finish(job, self._pooled(job, accumulator))
                elif job.stream and (progress := job.stream.at_once(accumulator)):
                    job.send(Update(job.number, progress[0], progress.sentences))
            except Exception as error:
                job.fail(error)

    def _pooled(self, job: _Job, accumulator: Accumulator) -> PooledAnswer:
        answer = accumulator.completion()
        trace = accumulator.trace(answer)
        if trace is None or any(part.prompt for part in answer.parts):
            self._release()
        return job.answerer.builder.reader.pool([job.request.prompt], [(answer, trace)])[0]

    def _next_batch(self) -> list[_Job]:
        """A probe's replays go together, whoever asked for them. Anything else goes alone."""
        batch: list[_Job] = []
        room = _REPLAY_TOKENS
        while self._batched:
            job = self._batched[0]
            if not job.abandoned:
                room -= job.request.size if isinstance(job.request, Replay) else _REPLAY_TOKENS
                if batch and (room < 0 or job.answerer is not batch[0].answerer):
                    break
                batch.append(job)
            self._batched.popleft()
        return batch

    def _run_batch(self, batch: list[_Job]) -> None:
        self._release()
        left = dict(enumerate(batch))
        try:
            for answers in batch[0].answerer.backend.run([job.request for job in batch]):
                for number, pooled in answers.items():
                    self._finish(left[number], pooled)
                    del left[number]
        except Exception as error:
            for job in left.values():
                if len(batch) == 1:
                    job.fail(error)
                else:
                    self._run_batch([job])

    def _finish(self, job: _Job, pooled: PooledAnswer) -> None:
        answerer, completion = job.answerer, pooled.completion
        reply = answerer.reply(job.example, job.request, pooled)
        [answer] = answerer.assessor.answers([reply])
        rest = job.stream.rest(answer) if job.stream else None
        text, sentences = (answer.text, answer.sentences or []) if rest is None else (rest[0], rest.sentences)
        thinking = answerer.builder.stops.thinking(completion)
        calls = [
            {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": call._asdict()}
            for call in reply.example.tool_calls
        ]
        job.send(Update(job.number, text, sentences, answer, len(completion.tokens), thinking, calls))

    def _release(self) -> None:
        if self._decoder:
            self._decoder.release()
