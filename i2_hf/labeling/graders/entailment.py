"""A natural-language-inference model: does one text follow from another?"""

import hashlib
from collections.abc import Mapping, Sequence

from i2_hf.errors import SettingError
from i2_hf.runtime import processes

# In tokens. NLI models learn from short texts, so a longer window would help none of them.
_LONGEST_WINDOW = 512
_BATCH_WINDOWS = 16

_Tokens = Mapping[str, list[int]]  # one pair of texts, encoded


class Entailment:
    """As a grader: an answer is right when, as a reply to its question, it entails a reference."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        if not name:
            raise SettingError("Name an NLI model, as in entailment:facebook/bart-large-mnli.")
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForSequenceClassification.from_pretrained(name).eval().requires_grad_(False)
        labels = {label.lower(): index for index, label in self.model.config.id2label.items()}
        found = [index for label, index in labels.items() if label.startswith("entail")]
        if not found:
            raise SettingError(
                f"{name} is not an NLI model: none of its labels ({', '.join(labels)}) is "
                "'entailment'. Try facebook/bart-large-mnli."
            )
        self.entailment = found[0]
        # A folder keeps its name when its model is trained again, so some of each weight counts too.
        some = [weight.flatten()[:16].tolist() for weight in self.model.parameters()]
        self.identity = hashlib.sha256(repr([name, self.entailment, some]).encode()).hexdigest()
        self.model.to(processes.device())

    def __call__(self, answer: str, references: Sequence[str], question: str = "") -> bool:
        premise = f"{question} {answer}".strip()
        return any(self.entails([(premise, f"{question} {reference}".strip()) for reference in references]))

    def entails(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """For each premise and hypothesis, whether entailment is the likeliest label. Long ones are cut."""
        encoded = [self.tokenizer(*pair, truncation=True, max_length=self._window) for pair in pairs]
        return [chances.index(max(chances)) == self.entailment for chances in self._chances(encoded)]

    def support(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        """For each premise and claim, the chance that the claim follows; None if it is too long to ask.

        A long premise is read in windows that overlap, and the best one counts.
        """
        windows = [self._windows(*pair) for pair in pairs]
        chances = iter(self._chances([window for of_pair in windows for window in of_pair]))
        return [max((next(chances)[self.entailment] for _ in of_pair), default=None) for of_pair in windows]

    @property
    def _window(self) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", _LONGEST_WINDOW)
        return int(min(_LONGEST_WINDOW, self.tokenizer.model_max_length, positions))

    def _windows(self, premise: str, claim: str) -> list[_Tokens]:
        if len(self.tokenizer.tokenize(claim, split_special_tokens=True)) > self._window // 2:
            return []
        encoded = self.tokenizer(
            premise,
            claim,
            truncation="only_first",
            max_length=self._window,
            stride=self._window // 4,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )
        del encoded["overflow_to_sample_mapping"]
        return [dict(zip(encoded, window, strict=True)) for window in zip(*encoded.values(), strict=True)]

    def _chances(self, inputs: Sequence[_Tokens]) -> list[list[float]]:
        """Of each label, for each input. Those of like length share a batch."""
        order = sorted(range(len(inputs)), key=lambda row: len(inputs[row]["input_ids"]))
        found: dict[int, list[float]] = {}
        for start in range(0, len(order), _BATCH_WINDOWS):
            rows = order[start : start + _BATCH_WINDOWS]
            batch = self.tokenizer.pad([inputs[r] for r in rows], padding_side="right", return_tensors="pt")
            logits = self.model(**batch.to(self.model.device)).logits
            found |= zip(rows, logits.float().softmax(-1).tolist(), strict=True)
        return [found[row] for row in range(len(inputs))]
