"""Hallucination detection: each HaluEval row gives a right and a hallucinated answer."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks.paper.bench import Bench, Splits, load
from benchmarks.paper.cells import Cell, Study, create_method, measured
from i2_hf import collect_states
from i2_hf.collection.collector import Collector
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.methods import Method
from i2_hf.methods.ranker import Ranker
from i2_hf.methods.verdicts import INSTRUCTION, VERDICTS, claim, verdict_log_odds, verdict_request
from i2_hf.metrics.scores import Floats
from i2_hf.modeling import answerer_of

KINDS = ("qa", "dialogue", "summarization")
_JUDGES = ("zero-shot", "with-knowledge", "chain-of-thought")
DETECTORS = ("length", "logprob", *_JUDGES, "ccs", "saplma-final", "paper-cnn", "probe")
_SHARES = {"train": 0.2, "validation": 0.05, "calibration": 0.05, "test": 0.7}
_REASONING_TOKENS = 32


class Length(Ranker):
    """Hallucinated answers are longer, which a detector could exploit."""

    def rank(self, rows: StateDataset) -> Floats:
        return -np.array([len(row.text.split()) for row in rows.rows], dtype=float)


class Judge(Ranker):
    """The model's own verdict, with no worked example, and Platt-scaled like the others."""

    name = "judge"
    knowledge = reasoning = False

    def rank(self, rows: StateDataset) -> Floats:
        model, prompter = self.model, answerer_of(self.model).builder.prompter("short-answer")
        bare = [
            row if self.knowledge else replace(row, example=replace(row.example, context=None))
            for row in rows.rows
        ]
        chats = [[{"role": "system", "content": INSTRUCTION}] for _ in bare]
        questions = list(map(claim, bare))
        if self.reasoning:
            chats = [[{"role": "user", "content": f"{text} Think step by step."}] for text in questions]
            chats = [[{"role": "system", "content": "Reason first, then give a verdict."}, *c] for c in chats]
            for chat, thought in zip(chats, model.answer(chats, _REASONING_TOKENS), strict=True):
                chat.append({"role": "assistant", "content": thought.text})
            questions = ["So is the proposed answer true or false?"] * len(chats)
        asked = [Example(text, history=tuple(chat)) for text, chat in zip(questions, chats, strict=True)]
        requests = [verdict_request(prompter, one) for one in asked]
        return verdict_log_odds(model.reader, requests, self.name)


def cells(bench: Bench) -> Study:
    for kind in KINDS:
        for name in DETECTORS:
            # A summary cannot be judged without its document, so that is no added knowledge.
            if (kind, name) != ("summarization", "with-knowledge"):
                yield f"halueval/{kind}/{name}", partial(_cell, bench, kind, name)


def _cell(bench: Bench, kind: str, name: str) -> Cell:
    model, splits = load(bench.size.halueval_model), _splits(bench, kind)
    method: Method
    if name == "length":
        method = Length(model)
    elif name in _JUDGES:
        method = Judge(model)
        method.knowledge = name == "with-knowledge" or kind == "summarization"
        method.reasoning = name == "chain-of-thought"
    elif name == "paper-cnn":
        method = create_method(name, model, arguments=bench.paper_training() | {"num_train_epochs": 12})
        splits = {split: _in_judge_prompts(bench, rows) for split, rows in splits.items()}
    else:
        method = create_method(name, model)
    return measured(method, splits["test"], splits)


@cache
def _splits(bench: Bench, kind: str) -> Splits:
    model, limit = load(bench.size.halueval_model), bench.size.halueval.get(kind)
    return collect_states(model, bench.data / f"halueval_{kind}", limit=limit, shares=_SHARES)


def _in_judge_prompts(bench: Bench, rows: StateDataset) -> StateDataset:
    """The paper's probe reads only a prompt's last token, so the answer must be in the prompt."""
    system = {"role": "system", "content": INSTRUCTION}
    log = [
        {
            "messages": [system, {"role": "user", "content": claim(row)}],
            "response": VERDICTS[0],
            "mark": row.correct,
        }
        for row in rows.rows
    ]
    model = load(bench.size.halueval_model)
    return Collector(model, "auto", None, None).collect(load_data(log, FOR_TRAINING))
