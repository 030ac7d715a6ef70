"""The delay that the gate adds, and how many good and bad sentences it stops on real RAG answers.

    python -m benchmarks.gate DATA/ragtruth_qa/test.jsonl --probe grounding

A stand-in upstream streams each labelled answer, a word at a time and at a steady pace, through
`serve --gate omit`. A sentence's delay runs from when its last word was written to when it arrived.
"""

import asyncio
import json
import random
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import typer
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from i2_hf.claims.overlap import Vocabulary
from i2_hf.claims.sentences import split_sentences
from i2_hf.cli.options import ModelOptions
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.serving import protocol
from i2_hf.serving.app import create_app
from i2_hf.serving.server import in_background
from i2_hf.serving.settings import GateSettings, Settings, UpstreamSettings

CHAT, RESAMPLES = "/v1/chat/completions", 2_000


class Outcome(NamedTuple):
    """Of one sentence."""

    question: str
    bad: bool
    stopped: bool
    unchecked: bool  # whether some of its answer had no confidence
    new_words: float  # the share that the passages lack, by which the rival stops it
    delay: float  # NaN if it was stopped
    is_first: bool


class Writer:
    """An upstream that writes `text`, and notes when each character of it left."""

    def __init__(self, words_per_second: float) -> None:
        self.app, self.text, self.times = FastAPI(), "", []
        self.pause = 1 / words_per_second
        self.app.post(CHAT)(lambda: StreamingResponse(self.events(), media_type="text/event-stream"))

    async def events(self) -> AsyncIterator[bytes]:
        self.times, began = [], time.perf_counter()
        for number, word in enumerate(re.findall(r"\s*\S+|\s+", self.text)):
            await asyncio.sleep(began + number * self.pause - time.perf_counter())
            self.times += [time.perf_counter()] * len(word)
            yield protocol.event({"choices": [{"index": 0, "delta": {"content": word}}]})
        yield protocol.event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        yield protocol.END_OF_STREAM


def through_the_gate(client: httpx.Client, writer: Writer, example: Example) -> list[Outcome]:
    writer.text = text = example.response
    body = {"messages": [{"role": "user", "content": example.question}], "context": example.context}
    arrived, held = [], []
    with client.stream("POST", CHAT, json=body | {"model": "writer", "stream": True}) as reply:
        for line in reply.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                [choice] = json.loads(line.removeprefix("data: "))["choices"]
                arrived += [(one["text"], time.perf_counter()) for one in choice.get("sentences", ())]
                held += choice.get("held_back", ())

    outcomes, passages = [], Vocabulary(example.context)
    unchecked = any(part["reason"] == "unchecked" for part in held)
    for start, end in split_sentences(text):
        stopped = not arrived or arrived[0][0] != text[start:end]
        delay = np.nan if stopped else arrived.pop(0)[1] - writer.times[end - 1]
        bad = any(start < high and low < end for low, high in example.bad_spans)
        new_words = passages.overlap(text[start:end]).absent_share
        outcomes.append(Outcome(example.identity, bad, stopped, unchecked, new_words, delay, not outcomes))
    return outcomes


def share(stopped: np.ndarray, among: np.ndarray, questions: np.ndarray) -> str:
    """With a 95% interval, from resampling the questions."""
    hits, counts = (np.bincount(questions, weights) for weights in (stopped & among, among))
    draws = np.random.default_rng(0).integers(len(counts), size=(RESAMPLES, len(counts)))
    low, high = np.percentile(hits[draws].sum(1) / counts[draws].sum(1).clip(1), [2.5, 97.5])
    total = counts.sum()
    return f"{hits.sum():.0f} of {total:.0f}, {hits.sum() / max(total, 1):.1%} [{low:.1%}, {high:.1%}]"


def report(outcomes: list[Outcome]) -> None:
    all_ = Outcome(*map(np.array, zip(*outcomes, strict=True)))
    questions = np.unique(all_.question, return_inverse=True)[1]
    rival = np.zeros(len(outcomes), bool)
    rival[np.argsort(-all_.new_words, kind="stable")[: all_.stopped.sum()]] = True
    print("| | Bad sentences stopped | Good sentences stopped |\n|---|---|---|")
    for name, stopped in (("The gate", all_.stopped), ("Word overlap, stopping as many", rival)):
        print(f"| {name} | {share(stopped, all_.bad, questions)} | {share(stopped, ~all_.bad, questions)} |")
    print(f"\n{(all_.stopped & all_.unchecked).sum()} were stopped in an answer that could not be checked.\n")
    print("| Delay | Median | 95th percentile |\n|---|---|---|")
    for name, delays in (("An answer's first sentence", all_.delay[all_.is_first]), ("Any", all_.delay)):
        median, slow = 1000 * np.nanpercentile(delays, [50, 95])
        print(f"| {name} | {median:,.0f} ms | {slow:,.0f} ms |")


def main(data: Path, probe: str = "grounding", answers: int = 200, words_per_second: float = 30) -> None:
    examples = [example for example in load_data(str(data), FOR_TESTING).examples if example.response]
    chosen = random.Random(0).sample(examples, min(answers, len(examples)))
    model, writer = ModelOptions().load_probe(probe), Writer(words_per_second)
    with in_background(writer.app) as upstream:
        settings = Settings(upstream=UpstreamSettings(upstream), gate=GateSettings("omit"))
        with (
            in_background(create_app(model, settings)) as url,
            httpx.Client(base_url=url, timeout=600, trust_env=False) as client,
        ):
            report([one for example in chosen for one in through_the_gate(client, writer, example)])


if __name__ == "__main__":
    typer.run(main)
