"""LM-Polygraph's side of polygraph.py. It runs in that package's environment, and imports nothing of ours.

It reads a list of chats from each line of its input, and writes a line of results for it.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Any

import torch
from lm_polygraph import WhiteboxModel, estimators, stat_calculators
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

NLI_MODEL = "facebook/bart-large-mnli"


def load_nli() -> SimpleNamespace:
    """Its own loaders take only DeBERTa, so this has the attributes of theirs."""
    model = AutoModelForSequenceClassification.from_pretrained(NLI_MODEL)
    model.config.label2id = {label.upper(): index for label, index in model.config.label2id.items()}
    tokenizer = AutoTokenizer.from_pretrained(NLI_MODEL)
    return SimpleNamespace(deberta=model, deberta_tokenizer=tokenizer, batch_size=10, device="cpu")


def serve(name: str, dtype: str, new_tokens: int, samples: int) -> Iterator[dict[str, Any]]:
    language_model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = WhiteboxModel(language_model, tokenizer, name, instruct=True)
    # By default it would also collect the attention maps, which none of these estimators reads.
    answering = stat_calculators.GreedyProbsCalculator(output_attentions=False)
    sampling = [
        stat_calculators.SamplingGenerationCalculator(samples),
        stat_calculators.SemanticMatrixCalculator(load_nli()),
        stat_calculators.SemanticClassesCalculator(),
    ]
    further = {
        "Sequence probability": ([], estimators.MaximumSequenceProbability()),
        "P(True)": ([stat_calculators.PromptCalculator()], estimators.PTrue()),
        "Semantic entropy": (sampling, estimators.SemanticEntropy()),
    }
    yield {}  # Ready.
    for chats in map(json.loads, sys.stdin):
        torch.manual_seed(0)
        start = time.perf_counter()
        stats = answering({}, chats, model, new_tokens)
        stats["input_texts"] = [chat[-1]["content"] for chat in chats]
        results, to_answer = {}, time.perf_counter() - start
        for label, (calculators, estimator) in further.items():
            start = time.perf_counter()
            for calculator in calculators:
                stats |= calculator(stats, chats, model, new_tokens)
            scores, seconds = (-estimator(stats)).tolist(), to_answer + time.perf_counter() - start
            results[label] = {"texts": stats["greedy_texts"], "scores": scores, "seconds": seconds}
        yield results


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        for reply in serve(**json.loads(sys.argv[1])):
            print(json.dumps(reply), file=sys.__stdout__, flush=True)
