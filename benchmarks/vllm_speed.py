"""Throughput and time to the first token of `i2-hf serve --engine vllm`, against a bare `vllm serve`.

Both servers stay up on the same random weights, and take turns. Flags after `--` go to both engines.
"""

import asyncio
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Annotated, Literal

import openai
import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from benchmarks.servers import free_port, wait_until_healthy
from benchmarks.timing import spread
from i2_hf import InternalInspectorForCausalLM, probe_path
from i2_hf.storage.folder import SavedProbe

SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {"8b": ((4096, 14336, 32, 32, 8), 128_256), "tiny": ((64, 128, 4, 2, 2), 49_152)}
START_SECONDS = 900


@contextmanager
def running(program: str, *arguments: object) -> Iterator[str]:
    """A server of this environment, on a free port of loopback. Gives its address once it is healthy."""
    port = free_port()
    command = [Path(sys.executable).with_name(program), "serve", *arguments]
    command += ["--host", "127.0.0.1", "--port", port]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(list(map(str, command)), stdout=sys.__stderr__) as process:
        try:
            wait_until_healthy(process, program, url, START_SECONDS)
            yield url
        finally:
            process.terminate()


def save_random(folder: Path, shape: str) -> None:
    """A model, and a probe for sentences. That borrows a trained probe's record, so that it scores them."""
    trained = SavedProbe(probe_path("smollm2-360m-grounding")).config()
    sizes, vocabulary = SHAPES[shape]
    config = LlamaConfig(**dict(zip(SIZES, sizes, strict=True)), vocab_size=vocabulary)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder / "model")
    AutoTokenizer.from_pretrained(trained.base_model_name_or_path).save_pretrained(folder / "model")
    model = InternalInspectorForCausalLM.from_base_model(folder / "model", sentences=True)
    model.config.update({name: getattr(trained, name) for name in ("training", "calibration", "prompts")})
    model.save_pretrained(folder / "probe")


async def measure(url: str, passages: Sequence[str], callers: int, tokens: int) -> tuple[float, float]:
    """Tokens a second, and the median seconds to the first token."""
    left, waits, written = iter(passages), [], []

    async def call(client: openai.AsyncOpenAI) -> None:
        for passage in left:
            messages = [{"role": "system", "content": passage}, {"role": "user", "content": passage[-20:]}]
            began, first = time.perf_counter(), None
            async for chunk in await client.chat.completions.create(
                model="model",
                messages=messages,
                temperature=0,
                max_tokens=tokens,
                stream=True,
                stream_options={"include_usage": True},
            ):
                if first is None and chunk.choices and chunk.choices[0].delta.content:
                    first = time.perf_counter()
                if chunk.usage:
                    written.append(chunk.usage.completion_tokens)
            waits.append((first or time.perf_counter()) - began)

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        start = time.perf_counter()
        await asyncio.gather(*(call(client) for _ in range(callers)))
        return sum(written) / (time.perf_counter() - start), median(waits)


def main(
    flags: Annotated[list[str] | None, typer.Argument()] = None,
    shape: Literal["8b", "tiny"] = "8b",
    callers: int = 64,
    tokens: int = 256,
    rounds: int = 6,
) -> None:
    shared = ["--max-model-len", "2048", "--gpu-memory-utilization", "0.4", *(flags or ())]
    draw, results = random.Random(0), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_random(folder, shape)
        ours = ["--engine", "vllm", "--probe", folder / "probe", "--max-queue", callers * 2]
        with (
            running("vllm", folder / "model", "--served-model-name", "model", *shared) as bare,
            running("i2-hf", *ours, *shared) as probed,
        ):
            for number in range(rounds + 1):
                numbers = (draw.sample(range(1000), 100) for _ in range(4 * callers))
                passages = [f"Passage: {' '.join(map(str, some))}" for some in numbers]
                order = (bare, probed) if number % 2 else (probed, bare)
                results.append({url: asyncio.run(measure(url, passages, callers, tokens)) for url in order})
    warm = results[1:]
    print("Throughput, ours / bare:", spread([one[probed][0] / one[bare][0] for one in warm]))
    print("Time to the first token, bare / ours:", spread([one[bare][1] / one[probed][1] for one in warm]))


if __name__ == "__main__":
    typer.run(main)
