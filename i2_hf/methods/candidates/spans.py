"""Candidates for an extractive question: the spans of its passage that the model finds likeliest."""

import heapq
import math
import re
from typing import NamedTuple

import torch
from torch import Tensor

from i2_hf.backends.reader import StateReader
from i2_hf.methods.passes import PrefilledPrompts
from i2_hf.prompting.prompts import Prompter

FIRST_TOKENS, LONGEST, KEPT = 10, 19, 5
# Scripts that are written without spaces have a boundary at every character.
_JOINING = r"[^\W\u0e00-\u0e7f\u3040-\u9fff]"
_START = re.compile(rf"(?<!{_JOINING})[\w$£€]|(?!{_JOINING})\w")
_END = re.compile(rf"(?<=[\w%)])(?!(?<={_JOINING}){_JOINING})")
_MOST_CHARACTERS = 16 * LONGEST
_AT_ONCE = 16
# Most runs are out of the race after a few tokens, so they are read in rounds of these lengths.
_REACHES = (2, 6, LONGEST)


class _Run(NamedTuple):
    """The tokens that follow one place in the passage."""

    start: int
    tokens: list[int]
    ceiling: float  # the log-probability of those read so far, which no longer span can pass


@torch.no_grad()
def find_spans(reader: StateReader, prompter: Prompter, prompt: list[int], passage: str) -> dict[str, float]:
    """Up to `KEPT` spans of whole words, each with its log-probability as the whole answer."""
    prefilled, best = PrefilledPrompts(reader, [prompt]), dict[str, float]()
    runs = _likeliest_starts(prompter, passage, prefilled.next_logprobs[0])
    for reach in _REACHES:
        waiting, runs = sorted(runs, key=lambda run: -run.ceiling), []
        while batch := [run for run in waiting[:_AT_ONCE] if run.ceiling > _to_beat(best)]:
            del waiting[:_AT_ONCE]
            read = prefilled.logprobs([0] * len(batch), [run.tokens[:reach] for run in batch])
            for run, logprobs in zip(batch, read, strict=True):
                known = run.tokens[: reach + 1]
                so_far = logprobs[range(len(known)), known].cumsum(0).tolist()
                for length in range(1, len(known[:reach]) + 1):
                    if text := _whole_words(prompter, known[:length], passage, run.start):
                        score = so_far[length - 1] + float(logprobs[length, prompter.end_token])
                        best[text] = max(score, best.get(text, score))
                if len(known) > reach:
                    runs.append(run._replace(ceiling=so_far[-1]))
    return dict(heapq.nlargest(KEPT, best.items(), key=lambda item: item[1]))


def _likeliest_starts(prompter: Prompter, passage: str, first_logprobs: Tensor) -> list[_Run]:
    runs = []
    for start in _START.finditer(passage):
        tokens = prompter.encode_reply(passage[start.start() :][:_MOST_CHARACTERS])[:-1][:LONGEST]
        runs.append(_Run(start.start(), tokens, float(first_logprobs[tokens[0]])))
    firsts = {run.tokens[0]: run.ceiling for run in runs}
    likeliest = heapq.nlargest(FIRST_TOKENS, firsts, key=firsts.__getitem__)
    return [run for run in runs if run.tokens[0] in likeliest]


def _to_beat(best: dict[str, float]) -> float:
    return heapq.nlargest(KEPT, best.values())[-1] if len(best) >= KEPT else -math.inf


def _whole_words(prompter: Prompter, tokens: list[int], passage: str, start: int) -> str | None:
    text: str = prompter.tokenizer.decode(tokens, clean_up_tokenization_spaces=False).strip()
    return text if passage.startswith(text, start) and _END.match(passage, start + len(text)) else None
