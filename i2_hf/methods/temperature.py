"""Temperature scaling (Guo et al. 2017): one number divides the logits before the softmax."""

import numpy as np
import torch
from torch import Tensor

from i2_hf.backends.batching import gather, pad_left
from i2_hf.backends.requests import Choose
from i2_hf.collection.dataset import StateDataset
from i2_hf.methods.base import Splits, held_out
from i2_hf.methods.passes import builder_of, read_options
from i2_hf.methods.ranker import Unscaled
from i2_hf.metrics.scores import Floats

_TEMPERATURES = torch.logspace(-1.5, 1, 41)


class TemperatureScaling(Unscaled):
    """The softmax is over each token's vocabulary, or over the options where one was chosen."""

    saved_attributes = ("temperatures",)

    def train(self, splits: Splits) -> None:
        """The temperatures under which the held-out rows' labels are likeliest."""
        rows = held_out(splits)
        self.temperatures = {"tokens": 1.0, "options": 1.0}
        tried = dict.fromkeys(self.temperatures, _TEMPERATURES)
        for kind, (indices, logprobs) in self._logprobs(rows, tried).items():
            chance = logprobs.exp().clamp(1e-6, 1 - 1e-6)
            likelihood = torch.where(torch.tensor(rows.correct[indices, None]), chance, 1 - chance)
            self.temperatures[kind] = float(_TEMPERATURES[likelihood.log().sum(0).argmax()])

    def rank(self, rows: StateDataset) -> Floats:
        temperatures = {kind: torch.tensor([value]) for kind, value in self.temperatures.items()}
        rank = np.empty(len(rows))
        for indices, logprobs in self._logprobs(rows, temperatures).values():
            rank[indices] = logprobs[:, 0]
        return rank

    def _logprobs(
        self, rows: StateDataset, temperatures: dict[str, Tensor]
    ) -> dict[str, tuple[list[int], Tensor]]:
        """By kind of softmax: the row numbers, and their log-probabilities (rows, temperatures)."""
        builder = builder_of(self.model, rows)
        requests = [builder.request(row.example) for row in rows.rows]
        chosen = {i: request for i, request in enumerate(requests) if isinstance(request, Choose)}
        written = [i for i in range(len(rows)) if i not in chosen]
        answers = [rows.rows[i].completion.content for i in written]
        texts = [requests[i].prompt + rows.rows[i].completion.tokens for i in written]

        @torch.no_grad()
        def over_tokens(batch: list[int]) -> list[Tensor]:
            steps = max(len(answers[i]) for i in batch) + 1
            _, output = builder.reader.run(*pad_left([texts[i] for i in batch]), steps, use_cache=False)
            return [
                _tempered(logits[-len(answers[i]) - 1 : -1].float(), answers[i], temperatures["tokens"])
                for i, logits in zip(batch, output.logits, strict=True)
            ]

        budget = builder.reader.limits.pass_tokens if builder.reader.may_pad else 1
        over_written = gather(over_tokens, list(map(len, texts)), budget, self.name)
        sums = read_options(builder.reader, list(chosen.values()), self.name)
        scores = [one / torch.tensor(r.characters) for one, r in zip(sums, chosen.values(), strict=True)]
        over_chosen = [(one / temperatures["options"][:, None]).log_softmax(1).amax(1) for one in scores]
        found = {"options": (list(chosen), over_chosen), "tokens": (written, over_written)}
        return {kind: (indices, torch.stack(values)) for kind, (indices, values) in found.items() if indices}


def _tempered(logits: Tensor, tokens: list[int], temperatures: Tensor) -> Tensor:
    """The log-probability of `tokens` under `logits` (tokens, vocabulary), at each temperature."""
    chosen = torch.tensor(tokens, device=logits.device)[:, None]
    sums = [(logits / t).log_softmax(1).gather(1, chosen).sum() for t in temperatures.tolist()]
    return torch.stack(sums).cpu()
