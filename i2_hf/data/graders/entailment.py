"""Grade long answers with a natural-language-inference model."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


class Entailment:
    """An answer is right when, as a reply to its question, it entails a reference."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name).eval()
        labels = {label.lower(): index for index, label in self.model.config.id2label.items()}
        found = [index for label, index in labels.items() if label.startswith("entail")]
        if not found:
            raise ValueError(
                f"{name} is not an NLI model: none of its labels ({', '.join(labels)}) is "
                "'entailment'. Try facebook/bart-large-mnli."
            )
        self.entailment = found[0]

    @torch.no_grad()
    def __call__(self, answer: str, references: Sequence[str], question: str = "") -> bool:
        premise = f"{question} {answer}".strip()
        for reference in references:
            hypothesis = f"{question} {reference}".strip()
            inputs = self.tokenizer(premise, hypothesis, truncation=True, return_tensors="pt")
            if self.model(**inputs).logits[0].argmax() == self.entailment:
                return True
        return False
