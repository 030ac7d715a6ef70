"""Put an answer back to the model, and ask whether it is true."""

from collections.abc import Sequence

import torch
from scipy.special import log_expit

from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Choose
from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.data.example import Example
from i2_hf.methods.adapters import FineTunedRanker, TuningExample
from i2_hf.methods.base import Splits
from i2_hf.methods.passes import check_fits, read_options
from i2_hf.methods.ranker import Ranker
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
    true, false = torch.stack(read_options(reader, requests, label)).unbind(1)
    return (true - false).double().numpy()


class SelfEvaluation(Ranker):
    """P(True) after worked examples (Kadavath et al. 2022)."""

    saved_attributes = ("scaling", "examples")

    def train(self, splits: Splits) -> None:
        """Three worked examples: a right answer between two wrong ones, the shortest there are."""
        rows = sorted(splits["train"].rows, key=lambda row: len(claim(row)))
        right, wrong = ([row for row in rows if row.correct is kind] for kind in (True, False))
        shown = [*wrong[:1], *right[:1], *wrong[1:2]]
        self.examples = [{"question": claim(row), "answer": VERDICTS[not row.correct]} for row in shown]

    def rank(self, rows: StateDataset) -> Floats:
        return verdict_log_odds(self.reader, verdict_requests(self.model, rows, self.examples), self.name)


class IndirectLogit(FineTunedRanker):
    """P(True) from a twin that is fine-tuned on the labels (Lin et al. 2022)."""

    def tuning_examples(self, rows: StateDataset) -> list[TuningExample]:
        return [
            TuningExample(request.prompt, [request.options[not right]])
            for request, right in zip(verdict_requests(self.model, rows), rows.correct.tolist(), strict=True)
        ]

    def rank(self, rows: StateDataset) -> Floats:
        rank: Floats = log_expit(verdict_log_odds(self.reader, verdict_requests(self.model, rows), self.name))
        return rank
