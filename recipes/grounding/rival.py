"""The entailment model that the checker is measured against."""

import re

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from i2_hf.checking.queries import Query

RIVAL = "facebook/bart-large-mnli"
_FRAGMENT = 3  # words
_FIELD = re.compile(r"(\S+) = (.*)")
_WORD = r"[^\W_]+"


class Rival:
    def __init__(self, device: str = "cpu", dtype: torch.dtype = torch.bfloat16) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(RIVAL)
        self.model = AutoModelForSequenceClassification.from_pretrained(RIVAL, dtype=dtype).to(device)

    @torch.inference_mode()
    def logits(self, evidence: str, queries: list[Query]) -> list[float]:
        """The log-odds of entailment, against neutral and contradiction together."""
        hypotheses = [hypothesis(query) for query in queries]
        inputs = self.tokenizer([evidence] * len(queries), hypotheses, padding=True, return_tensors="pt")
        logits = self.model(**inputs.to(self.model.device), use_cache=False).logits
        entailment = logits.double().softmax(-1)[:, self.model.config.label2id["entailment"]]
        return list(entailment.logit().tolist())


def hypothesis(query: Query) -> str:
    """A field is put as a sentence. A fragment such as "Yes." means nothing without its question."""
    if field := _FIELD.fullmatch(query.claim):
        return f"The {' '.join(re.findall(_WORD, field[1]))} is {field[2]}."
    if len(query.claim.split()) <= _FRAGMENT:
        return f"{query.question} {query.claim}".strip()
    return query.claim
