"""Candidates for an extractive question: the spans of its passage that the model finds likeliest."""

import heapq
import re
from collections import defaultdict

import torch

from i2_hf.capture.reader import StateReader
from i2_hf.data.prompts import Prompter
from i2_hf.methods.endings import FedPrompts

FIRST_TOKENS, LONGEST, KEPT = 10, 19, 5
# Scripts that are written without spaces have a boundary at every character.
_JOINING = r"[^\W\u0e00-\u0e7f\u3040-\u9fff]"
_START = re.compile(rf"(?<!{_JOINING})[\w$£€]|(?!{_JOINING})\w")
_END = re.compile(rf"(?<=[\w%)])(?!(?<={_JOINING}){_JOINING})")
_MOST_CHARACTERS = 16 * LONGEST
_AT_ONCE = 16


@torch.no_grad()
def find_spans(reader: StateReader, prompter: Prompter, prompt: list[int], passage: str) -> dict[str, float]:
    """Up to `KEPT` spans of whole words, each with its log-probability as the whole answer."""
    by_first_token: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
    for start in _START.finditer(passage):
        tokens = prompter.encode_reply(passage[start.start() :][:_MOST_CHARACTERS])[:-1][:LONGEST]
        by_first_token[tokens[0]].append((start.start(), tokens))

    fed = FedPrompts(reader, [prompt])
    first = dict(zip(by_first_token, fed.next_logprobs[0, list(by_first_token)].tolist(), strict=True))
    best: dict[str, float] = {}
    for token in heapq.nlargest(FIRST_TOKENS, first, key=first.__getitem__):
        # No span is likelier than its first token.
        if len(best) == KEPT and first[token] <= min(best.values()):
            break
        for at in range(0, len(by_first_token[token]), _AT_ONCE):
            starts, runs = zip(*by_first_token[token][at : at + _AT_ONCE], strict=True)
            for start, run, logprobs in zip(starts, runs, fed.logprobs([0] * len(runs), runs), strict=True):
                so_far = logprobs[range(len(run)), run].cumsum(0)
                ended = so_far + logprobs[1 : len(run) + 1, prompter.end_token]
                for length, score in enumerate(ended.tolist(), 1):
                    text = prompter.tokenizer.decode(run[:length], clean_up_tokenization_spaces=False).strip()
                    if text and passage.startswith(text, start) and _END.match(passage, start + len(text)):
                        best[text] = max(score, best.get(text, score))
        best = dict(heapq.nlargest(KEPT, best.items(), key=lambda item: item[1]))
    return best
