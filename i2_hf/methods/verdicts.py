"""Put an answer back to the model, as a claim to call true or false."""

from collections.abc import Sequence
from dataclasses import replace

from i2_hf.capture.requests import Choose
from i2_hf.data.example import Example
from i2_hf.data.prompts import Prompt, Prompter
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.dataset import Answered, StateDataset

INSTRUCTION, VERDICTS = "Answer with True or False.", ("True", "False")


def claim(row: Answered) -> str:
    example = row.example
    lines = [
        *([f"{example.context}\n"] if example.context else []),
        *(f"{turn['role']}: {turn['content']}" for turn in example.history if turn["role"] != "system"),
        f"Question: {example.question}",
        *([f"Options: {'; '.join(example.choices)}"] if example.choices else []),
        f"Proposed answer: {row.text}",
        "Is the proposed answer true or false?",
    ]
    return "\n".join(lines)


def verdict_request(prompter: Prompter, asked: Example) -> Choose:
    return Choose(prompter.encode(asked), [prompter.encode_answer(asked, word) for word in VERDICTS], [1, 1])


def verdict_requests(
    model: InternalInspectorForCausalLM, rows: StateDataset, examples: Sequence[dict[str, str]] = ()
) -> list[Choose]:
    """Each row's claim after the worked `examples`, with `VERDICTS` as its options."""
    prompt = Prompt(INSTRUCTION, max_new_tokens=1, examples=list(examples))
    # The verdict comes at once, so a reasoning model must not open a thinking section.
    prompter = Prompter(replace(prompt, chat_template_kwargs={"enable_thinking": False}), model.tokenizer)
    requests = []
    for row in rows.rows:
        requests.append(verdict_request(prompter, Example(claim(row))))
        if (limit := model._reader.context_length) and requests[-1].size > limit:
            raise ValueError(
                f"{row.example.origin}: asking for a verdict takes {requests[-1].size:,} tokens, and "
                f"the model's context holds {limit:,}. Leave out self-evaluation and ccs."
            )
    return requests
