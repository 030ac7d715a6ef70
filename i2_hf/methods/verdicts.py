"""Put an answer back to the model, and ask what it makes of it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose
from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import DataError
from i2_hf.features.trace import Trace
from i2_hf.methods.passes import read_options
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.prompting.prompts import Prompt, Prompter

INSTRUCTION, VERDICTS = "Answer with True or False.", ("True", "False")


def claim(row: Answered, query: str = "Is the proposed answer true or false?") -> str:
    example = row.example
    lines = [
        *([f"{example.context}\n"] if example.context else []),
        *(f"{turn['role']}: {turn['content']}" for turn in example.history if turn["role"] != "system"),
        f"Question: {example.question}",
        *([f"Options: {'; '.join(example.choices)}"] if example.choices else []),
        f"Proposed answer: {row.text}",
        query,
    ]
    return "\n".join(lines)


def judge_prompter(
    model: InternalInspectorForCausalLM, instruction: str, examples: Sequence[dict[str, str]]
) -> Prompter:
    # The reply comes at once, so a reasoning model must not open a thinking section.
    prompt = Prompt(instruction, 1, examples=list(examples), chat_template_kwargs={"enable_thinking": False})
    return Prompter(prompt, model.tokenizer)


def verdict_request(prompter: Prompter, asked: Example) -> Choose:
    return Choose(prompter.encode(asked), [prompter.encode_answer(asked, word) for word in VERDICTS], [1, 1])


def verdict_requests(
    model: InternalInspectorForCausalLM, rows: StateDataset, examples: Sequence[dict[str, str]] = ()
) -> list[Choose]:
    """Each row's claim after the worked `examples`, with `VERDICTS` as its options."""
    prompter = judge_prompter(model, INSTRUCTION, examples)
    requests = [verdict_request(prompter, Example(claim(row))) for row in rows.rows]
    for row, request in zip(rows.rows, requests, strict=True):
        check_fits(model, row.example, request.size, "asking for a verdict")
    return requests


def verdict_log_odds(reader: StateReader, requests: Sequence[Choose], label: str) -> Floats:
    """Of "True" against "False"."""

    def log_odds(_request: Choose, traces: list[Trace]) -> Tensor:
        true, false = traces
        return true.logprobs.sum() - false.logprobs.sum()

    return torch.stack(read_options(reader, requests, log_odds, label)).double().numpy()


def check_fits(model: InternalInspectorForCausalLM, example: Example, tokens: int, what: str) -> None:
    if (limit := model.reader.context_length) and tokens > limit:
        raise DataError(
            f"{example.origin}: {what} takes {tokens:,} tokens, and the model's context holds "
            f"{limit:,}. Shorten the row, or leave out the methods that do so."
        )
