"""The one thread that uses the model. It takes turns between a decoding step and a batch of replays."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

from i2_hf.backends.requests import Replay, Reply, Request, Write, replay_of
from i2_hf.data.example import Example
from i2_hf.inference.answering import Answerer
from i2_hf.inference.outputs import Answer, Sentence, sentences_of
from i2_hf.serving.engines import Engine, take_step
from i2_hf.serving.generation import Generation
from i2_hf.serving.http_errors import ApiError

logger = logging.getLogger(__name__)

BROKEN = "The model's thread has failed. Restart the server."
_REPLAY_TOKENS = 2_048  # The streams wait for this many at most, or for one longer answer.


class Query(NamedTuple):
    example: Example
    request: Request


class Update(NamedTuple):
    """What is new in an answer. Its last update has the whole `answer`."""

    number: int
    text: str
    sentences: list[Sentence]
    answer: Answer | None = None
    tokens: int = 0


@dataclass(eq=False)
class _Job:
    number: int
    example: Example
    request: Request
    streams: bool
    send: Callable[[Update | Exception], object]
    abandoned: bool = False
    text: str = ""  # as sent so far
    sentences: list[Sentence] = field(default_factory=list)

    def publish(
        self, text: str, sentences: list[Sentence], answer: Answer | None = None, tokens: int = 0
    ) -> None:
        """Send what is new in `text` and `sentences`, which are all so far."""
        if not text.startswith(self.text):  # What was sent turned out to be thinking, with no opening marker.
            self.text, self.sentences = "", []
        new_text, new_sentences = text[len(self.text) :], sentences[len(self.sentences) :]
        if new_text or new_sentences or answer:
            self.text, self.sentences = text, sentences
            self.send(Update(self.number, new_text, new_sentences, answer, tokens))

    def fail(self, error: Exception) -> None:
        self.abandoned = True
        self.send(error)


class Worker:
    """Without an `engine`, the answerer's own backend does each answer in one go."""

    def __init__(self, answerer: Answerer, engine: Engine | None) -> None:
        self.broken = False
        self._answerer, self._reader, self._engine = answerer, answerer.builder.reader, engine
        self._thread = Thread(target=self._run, name="i2-hf worker", daemon=True)
        self._inbox: SimpleQueue[list[_Job] | None] = SimpleQueue()
        self._open: set[_Job] = set()  # all whose caller is waiting
        self._keys = map(str, count())
        self._jobs: dict[str, _Job] = {}  # those in the engine
        self._generations: dict[str, Generation] = {}
        self._siblings: dict[str, list[_Job]] = {}  # they wait until the keyed job's prompt is cached
        self._batched: deque[_Job] = deque()  # those for the answerer's backend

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

        jobs = [_Job(number, *query, streams, send) for number, query in enumerate(queries)]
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

    async def answers(self, queries: Sequence[Query]) -> tuple[list[Answer], int]:
        """The answers in order, and the tokens of them all."""
        last = sorted([update async for update in self.updates(queries)], key=lambda update: update.number)
        return [update.answer for update in last if update.answer], sum(update.tokens for update in last)

    def _run(self) -> None:
        try:
            while self._receive():
                if self._engine:
                    self._decode(self._engine)
                if batch := self._next_batch():
                    self._run_batch(batch)
        except Exception:  # Even a reset failed, as after a fault of the device.
            logger.exception(BROKEN)
            self.broken = True
            for job in self._open.copy():
                job.fail(ApiError(503, BROKEN))

    def _receive(self) -> bool:
        """Take in new jobs, and wait for one if there is nothing to do. False once the worker is stopped."""
        while not self._inbox.empty() or not (self._jobs or self._batched):
            if (jobs := self._inbox.get()) is None:
                return False
            first, *others = jobs
            if self._engine and self._is_plain(first.request):
                self._siblings[self._add(self._engine, first)] = others
            else:
                self._batched += jobs
        return True

    def _is_plain(self, request: Request) -> bool:
        """An engine applies no settings of `generate`, and all its rows have the same rotary frequencies."""
        if not isinstance(request, Write) or request.settings:
            return False
        return self._reader.rope.regime(request.size) == 0

    def _add(self, engine: Engine, job: _Job) -> str:
        assert isinstance(job.request, Write)
        key = next(self._keys)
        self._jobs[key], self._generations[key] = job, Generation(job.request)
        engine.add(key, job.request)
        return key

    def _remove(self, engine: Engine, key: str) -> None:
        del self._jobs[key], self._generations[key]
        self._siblings.pop(key, None)
        engine.remove(key)

    def _decode(self, engine: Engine) -> None:
        for key in [key for key, job in self._jobs.items() if job.abandoned]:
            self._remove(engine, key)
        try:
            stepped = take_step(engine, self._generations) if self._jobs else []
        except Exception:
            # Written again one by one, only the guilty request fails, and the others' text is the same.
            logger.exception("The engine failed. Its requests are answered one by one.")
            for key, job in self._jobs.items():
                self._batched += [job, *self._siblings.pop(key, ())]
            self._jobs, self._generations, stepped = {}, {}, []
            engine.reset()
        for key in stepped:
            job, generation = self._jobs[key], self._generations[key]
            for sibling in self._siblings.pop(key, ()):
                self._add(engine, sibling)
            try:
                if generation.done:
                    self._remove(engine, key)
                    self._finish(job, self._reply(generation))
                elif job.streams and not generation.transcript.undecided:
                    self._publish_progress(job, generation)
            except Exception as error:
                job.fail(error)

    def _publish_progress(self, job: _Job, generation: Generation) -> None:
        answer = generation.completion()
        text, settled = generation.request.stops.text(answer), generation.settled(answer)
        sentences = job.sentences if text.startswith(job.text) else []
        if (new := (settled.sentences or ())[len(sentences) :]) and (trace := generation.trace(settled)):
            features = trace.pool(self._reader.spec.positions, new).rows(slice(1, None))
            scored = self._answerer.scorer.score_sentences(features)
            sentences = sentences + sentences_of(text, settled.offsets(text)[len(sentences) :], scored)
        job.publish(text, sentences)

    def _reply(self, generation: Generation) -> Reply:
        answer = generation.completion()
        if trace := generation.trace(answer):
            return Reply.pooled(answer, trace, self._reader.spec)
        self._release()
        return next(self._answerer.backend.run([replay_of(generation.request, answer)]))[0]

    def _next_batch(self) -> list[_Job]:
        """Replays go together, whoever asked for them. Anything else goes alone."""
        batch: list[_Job] = []
        room = _REPLAY_TOKENS
        while self._batched:
            job = self._batched[0]
            if not job.abandoned:
                room -= job.request.size if isinstance(job.request, Replay) else _REPLAY_TOKENS
                if batch and room < 0:
                    break
                batch.append(job)
            self._batched.popleft()
        return batch

    def _run_batch(self, batch: list[_Job]) -> None:
        self._release()
        left = dict(enumerate(batch))
        try:
            for replies in self._answerer.backend.run([job.request for job in batch]):
                for number, reply in replies.items():
                    self._finish(left[number], reply)
                    del left[number]
        except Exception as error:
            for job in left.values():
                if len(batch) == 1:
                    job.fail(error)
                else:
                    self._run_batch([job])

    def _finish(self, job: _Job, reply: Reply) -> None:
        answer = self._answerer.finish(job.example, job.request, reply)
        job.publish(answer.text, answer.sentences or [], answer, len(reply.completion.tokens))

    def _release(self) -> None:
        if self._engine:
            self._engine.release()
