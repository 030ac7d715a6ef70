"""The server's throughput and memory, and the delay of `--upstream`. It needs Linux.

DATA is JSON Lines with a `question`, or with RAGTruth's `source_info`.
"""

import asyncio
import gc
import json
import os
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import torch
import typer
from transformers import AutoModelForCausalLM

import i2_hf
from benchmarks.serving_gguf import llama_server, write_gguf
from benchmarks.timing import spread
from i2_hf.backends.continuous import open_manager
from i2_hf.cli.options import ModelOptions
from i2_hf.data.example import Example
from i2_hf.inference.request_builder import main_prompt
from i2_hf.modeling import answerer_of
from i2_hf.serving.app import create_app
from i2_hf.serving.server import in_background
from i2_hf.serving.settings import Settings, UpstreamSettings

PROBE, CHAT, CALLERS = "smollm2-135m-instruct", "/v1/chat/completions", 16

app = typer.Typer(help=__doc__)


def read_questions(data: Path) -> Iterator[str]:
    """No question comes twice, since the second time its prompt would be cached."""
    with data.open() as file:
        rows = (row.get("source_info", row) for row in map(json.loads, file))
        yield from dict.fromkeys(f"{row.get('passages', '')}\n\n{row['question']}".strip() for row in rows)


@contextmanager
def serving(model: i2_hf.InternalInspectorForCausalLM, **settings: Any) -> Iterator[str]:
    with in_background(create_app(model, Settings(**settings))) as url:
        yield url


async def closed_loop(ask: Callable[[str], Awaitable[int]], questions: Sequence[str], callers: int) -> int:
    """Each caller asks its next question once it has an answer. Returns the tokens of all answers."""
    left = iter(questions)

    async def caller() -> int:
        return sum([await ask(question) for question in left])

    return sum(await asyncio.gather(*(caller() for _ in range(callers))))


async def call_server(url: str, questions: Sequence[str], callers: int, **fields: Any) -> int:
    async def ask(question: str) -> int:
        body = {"messages": [{"role": "user", "content": question}], **fields}
        reply = await client.post(CHAT, json=body | {"stream_options": {"include_usage": True}})
        last = reply.text.split("data: ")[-2] if fields.get("stream") else reply.text
        return json.loads(last)["usage"]["completion_tokens"]

    async with httpx.AsyncClient(base_url=url, timeout=600, trust_env=False, verify=False) as client:
        return await closed_loop(ask, questions, callers)


class BareEngine:
    """The engine of `transformers` on its own thread, with the server's settings. No probe, and no HTTP."""

    def __init__(self, model: i2_hf.InternalInspectorForCausalLM) -> None:
        bare = AutoModelForCausalLM.from_pretrained(model.config.base_model_name_or_path, dtype=model.dtype)
        self.builder, self.manager = answerer_of(model).builder, open_manager(bare, Settings.max_context)
        others = set(threading.enumerate())
        self.manager.start()
        [thread] = set(threading.enumerate()) - others
        self.clock = partial(time.clock_gettime, time.pthread_getcpuclockid(thread.ident))

    async def ask(self, question: str) -> int:
        request, done = self.builder.request(Example(question)), asyncio.Future()
        stops = list(request.stops.token_ids)
        self.manager.register_result_handler(question, done.set_result)
        self.manager.add_request(request.prompt, question, request.max_new_tokens, eos_token_id=stops)
        return sum(token not in stops for token in (await done).generated_tokens)


@app.command()
def throughput(data: Path, probe: str = PROBE, requests: int = 32, rounds: int = 3) -> None:
    """Tokens for each second of CPU time, on one core.

    The server and the bare engine get the same questions at the same moment, so a machine's drift hits both.
    """
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    model, questions = ModelOptions("float32", "cpu").load_probe(probe), read_questions(data)
    bare = BareEngine(model)

    def clocks() -> np.ndarray:
        """The server has all threads but the bare engine's and this one, which the callers use."""
        return np.array([time.process_time() - time.thread_time() - bare.clock(), bare.clock()])

    async def rates(url: str, count: int, callers: int, stream: bool = False) -> np.ndarray:
        asked, start = list(islice(questions, count)), clocks()
        ours, theirs = await asyncio.gather(
            call_server(url, asked, callers, stream=stream), closed_loop(bare.ask, asked, callers)
        )
        print(f"{callers} callers, {stream=}: {ours} and {theirs} tokens in {(clocks() - start).round(2)} s")
        return np.array([ours, theirs]) / (clocks() - start)

    with serving(model) as url:
        asyncio.run(rates(url, 2, 2))  # Warm up.
        loads = {"1 caller": (requests // 8, 1), "16 callers": (requests, CALLERS)}
        loads["16 streams"] = (requests, CALLERS, True)
        found = np.array([[asyncio.run(rates(url, *load)) for load in loads.values()] for _ in range(rounds)])
    bare.manager.stop()
    for name, (ours, theirs) in zip(loads, found.transpose(1, 2, 0), strict=True):
        print(f"{name}: {np.median(ours):.1f} tokens a second, {spread(ours / theirs)} of the bare engine")
    print(f"16 callers over one: {spread(found[:, 1, 0] / found[:, 0, 0])}")


@app.command()
def memory(data: Path, probe: str = PROBE, requests: int = 32, max_tokens: int = 3) -> None:
    """The whole process after so many requests, and up to ten times as many."""
    questions = read_questions(data)
    kinds = [{}, {"stream": True}, {"stream": True, "n": 2, "temperature": 1}, {"samples": 1}]

    async def mixed(url: str) -> None:
        shares = (list(islice(questions, requests // len(kinds))) for _ in kinds)
        call = partial(call_server, url, callers=CALLERS // len(kinds), max_tokens=max_tokens)
        await asyncio.gather(*(call(asked, **kind) for asked, kind in zip(shares, kinds, strict=True)))

    with serving(ModelOptions("float32", "cpu").load_probe(probe)) as url:
        for number in range(1, 11):
            asyncio.run(mixed(url))
            gc.collect()
            size, objects = psutil.Process().memory_info().rss / 1e6, len(gc.get_objects())
            print(f"{number * requests} requests: {size:,.0f} MB, {objects:,} Python objects", flush=True)


@app.command()
def upstream(data: Path, probe: str = PROBE, requests: int = 20, max_tokens: int = 24) -> None:
    """The same streamed requests to a 4-bit `llama-server`, by turns directly and through us."""
    model = ModelOptions("float32", "cpu").load_probe(probe)

    def times(client: httpx.Client, question: str) -> list[float]:
        """Seconds to the first token, to the last, and to the end of the stream."""
        messages = main_prompt(model.config).messages(Example(question))
        body = {"messages": messages, "temperature": 0, "max_tokens": max_tokens, "cache_prompt": False}
        start, arrivals = time.perf_counter(), []
        with client.stream("POST", CHAT, json=body | {"stream": True}) as reply:
            for line in filter(lambda line: line.startswith("data: {"), reply.iter_lines()):
                [choice] = json.loads(line.removeprefix("data: "))["choices"]
                assert choice.get("confidence", 0) is not None
                if choice["delta"].get("content"):
                    arrivals.append(time.perf_counter() - start)
        return [arrivals[0], arrivals[-1], time.perf_counter() - start]

    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model.config.base_model_name_or_path, path := Path(folder, "model.gguf"), "Q4_0")
        with llama_server(path) as direct, serving(model, upstream=UpstreamSettings(direct)) as through:
            settings = {"timeout": 600, "trust_env": False, "headers": {"Connection": "close"}}
            clients = [httpx.Client(base_url=url, **settings) for url in (direct, through)]
            times(clients[1], "Is this a warm-up?")
            found = []
            for number, question in enumerate(islice(read_questions(data), requests)):
                order = (-1) ** number
                found.append([times(client, question) for client in clients[::order]][::order])
    names = ("First token", "Last token", "Confidence")
    for name, (alone, ours) in zip(names, 1e3 * np.array(found).transpose(2, 1, 0), strict=True):
        low, middle, high = np.percentile(ours - alone, [25, 50, 75])
        print(f"{name}: {np.median(alone):.0f} ms directly, {middle:+.0f} ms ({low:+.0f} to {high:+.0f})")


if __name__ == "__main__":
    app()
