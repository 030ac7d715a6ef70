"""One way to call vLLM from a thread of ours, for its asynchronous engine and for its `LLM` class."""

import asyncio
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

_WAIT_SECONDS = 0.002  # A server's new request waits this long at most.
_STEPS_PER_EXCHANGE = 8  # An exchange blocks the `LLM` class for a step, and its outputs queue up meanwhile.


class Tokens(NamedTuple):
    key: str
    tokens: Sequence[int]
    finished: bool
    error: Exception | None = None


Traces = list[bytes | None]


class Client(Protocol):
    config: Any  # the `VllmConfig`

    def submit(self, key: str, prompt: list[int], options: dict[str, Any]) -> None:
        """`options` are those of `SamplingParams`, with a `grammar`."""

    def abort(self, key: str, drop: bool) -> None:
        """With `drop`, the workers also free its sums."""

    def exchange(self, *arguments: Any) -> None:
        """Start `Recorder.exchange`. Its result comes among the `events`."""

    def events(self) -> Iterator[Tokens | Traces]:
        """What is new, which may be nothing. It raises once the engine has failed."""

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Each worker's result."""


class AsyncClient:
    """For an `EngineClient` whose event `loop` runs in another thread."""

    def __init__(self, engine: Any, loop: asyncio.AbstractEventLoop) -> None:
        self.config, self._engine, self._loop = engine.vllm_config, engine, loop
        self._events: SimpleQueue[Tokens | Traces | BaseException] = SimpleQueue()
        self._tasks: dict[str, asyncio.Task[Any]] = {}

    def submit(self, key: str, prompt: list[int], options: dict[str, Any]) -> None:
        self._start(self._generate(key, prompt, options))

    def abort(self, key: str, drop: bool) -> None:
        self._start(self._abort(key, drop))

    def exchange(self, *arguments: Any) -> None:
        self._start(self._exchange(arguments))

    def events(self) -> Iterator[Tokens | Traces]:
        with suppress(Empty):
            for _ in range(max(1, self._events.qsize())):
                if isinstance(event := self._events.get(timeout=_WAIT_SECONDS), BaseException):
                    raise event
                yield event

    def call(self, method: str, *arguments: Any) -> list[Any]:
        results: list[Any] = self._start(self._engine.collective_rpc(method, args=arguments)).result()
        return results

    def _start(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        def report(done: Future[Any]) -> None:
            if not done.cancelled() and (error := done.exception()):
                self._events.put(error)

        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(report)
        return future

    async def _generate(self, key: str, prompt: list[int], options: dict[str, Any]) -> None:
        task = asyncio.current_task()
        assert task
        self._tasks[key] = task
        try:
            async for output in self._engine.generate(_input(prompt), _params(**options), key):
                self._events.put(Tokens(key, output.outputs[0].token_ids, output.finished))
        except Exception as error:
            if self._engine.errored:
                raise
            self._events.put(Tokens(key, (), True, error))
        finally:
            del self._tasks[key]

    async def _abort(self, key: str, drop: bool) -> None:
        # An abort misses a request that is still on its way in, whose sums would then outlive the drop.
        while task := self._tasks.get(key):
            await self._engine.abort(key)
            await asyncio.wait([task], timeout=0.1)
        if drop:
            await self._engine.collective_rpc("i2_hf_drop", args=(key,))

    async def _exchange(self, arguments: tuple[Any, ...]) -> None:
        self._events.put((await self._engine.collective_rpc("i2_hf_exchange", args=arguments))[0])


class OfflineClient:
    def __init__(self, llm: Any) -> None:
        self._engine = llm.llm_engine
        self.config = self._engine.vllm_config
        self._exchange: tuple[Any, ...] | None = None

    def submit(self, key: str, prompt: list[int], options: dict[str, Any]) -> None:
        self._engine.add_request(key, _input(prompt), _params(**options))

    def abort(self, key: str, drop: bool) -> None:
        self._engine.abort_request([key])
        if drop:
            self.call("i2_hf_drop", key)

    def exchange(self, *arguments: Any) -> None:
        self._exchange = arguments

    def events(self) -> Iterator[Tokens | Traces]:
        for _ in range(_STEPS_PER_EXCHANGE):
            for output in self._engine.step() if self._engine.has_unfinished_requests() else ():
                yield Tokens(output.request_id, output.outputs[0].token_ids, output.finished)
        if arguments := self._exchange:
            self._exchange = None
            yield self.call("i2_hf_exchange", *arguments)[0]

    def call(self, method: str, *arguments: Any) -> list[Any]:
        results: list[Any] = self._engine.collective_rpc(method, args=arguments)
        return results


def _input(prompt: list[int]) -> Any:
    from vllm.inputs import tokens_input

    return tokens_input(prompt)


def _params(grammar: str | None = None, **options: Any) -> Any:
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    structure = StructuredOutputsParams(grammar=grammar) if grammar else None
    return SamplingParams(
        **options, structured_outputs=structure, detokenize=False, output_kind=RequestOutputKind.DELTA
    )
