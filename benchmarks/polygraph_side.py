"""LM-Polygraph's side of polygraph.py. It runs in that package's environment, and imports nothing of ours.

It reads a list of chats from each line of its input, and writes a line of results for it.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lm_polygraph import WhiteboxModel, estimators, stat_calculators
from lm_polygraph.stat_calculators.extract_claims import Claim
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

NLI_MODEL = "facebook/bart-large-mnli"


def load_nli() -> SimpleNamespace:
    """Its own loaders take only DeBERTa, so this has the attributes of theirs."""
    model = AutoModelForSequenceClassification.from_pretrained(NLI_MODEL)
    model.config.label2id = {label.upper(): index for label, index in model.config.label2id.items()}
    tokenizer = AutoTokenizer.from_pretrained(NLI_MODEL)
    return SimpleNamespace(deberta=model, deberta_tokenizer=tokenizer, batch_size=10, device="cpu")


def sentences_as_claims(stats: dict[str, Any], _: Any, model: WhiteboxModel, __: int) -> dict[str, Any]:
    """Its own extractor calls a hosted model, so here each sentence is one claim."""
    claims = []
    for tokens in stats["greedy_tokens"]:
        pieces = [model.tokenizer.decode([token], skip_special_tokens=True) for token in tokens]
        ends = [n + 1 for n, piece in enumerate(pieces[:-2]) if piece.endswith((".", "!", "?", "\n"))]
        spans = pairwise([0, *ends, max(1, len(pieces) - (not pieces[-1]))])
        claims.append([Claim("", "".join(pieces[a:b]), list(range(a, b))) for a, b in spans])
    return {"claims": claims}


def serve(name: str, dtype: str, new_tokens: int, samples: int) -> Iterator[dict[str, Any]]:
    language_model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = WhiteboxModel(language_model, tokenizer, name, instruct=True)
    # By default it would also collect the attention maps, which none of these estimators reads.
    answering = stat_calculators.GreedyProbsCalculator(output_attentions=False)
    further = {
        "Sequence probability": ([], estimators.MaximumSequenceProbability()),
        "Mean token entropy": ([stat_calculators.EntropyCalculator()], estimators.MeanTokenEntropy()),
        "Claim probability": ([sentences_as_claims], estimators.MaximumClaimProbability()),
        "P(True)": ([stat_calculators.PromptCalculator()], estimators.PTrue()),
    }
    if samples:
        sampling = [
            stat_calculators.SamplingGenerationCalculator(samples),
            stat_calculators.SemanticMatrixCalculator(load_nli()),
            stat_calculators.SemanticClassesCalculator(),
        ]
        further["Semantic entropy"] = (sampling, estimators.SemanticEntropy())
    yield {}  # Ready.
    for chats in map(json.loads, sys.stdin):
        torch.manual_seed(0)
        start = time.process_time()
        stats = answering({}, chats, model, new_tokens)
        stats["input_texts"] = [chat[-1]["content"] for chat in chats]
        scores, seconds, to_answer = {}, {}, time.process_time() - start
        for label, (calculators, estimator) in further.items():
            start = time.process_time()
            for calculator in calculators:
                stats |= calculator(stats, chats, model, new_tokens)
            # An answer is as doubtful as its worst claim.
            scores[label] = [-float(np.max(own)) for own in estimator(stats)]
            seconds[label] = to_answer + time.process_time() - start
        yield {"texts": stats["greedy_texts"], "scores": scores, "seconds": seconds}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        for reply in serve(**json.loads(sys.argv[1])):
            print(json.dumps(reply), file=sys.__stdout__, flush=True)
