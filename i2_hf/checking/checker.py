"""An answer's claims -> the features that the probe reads, whichever model wrote the answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch

from i2_hf.checking.queries import Check, Query
from i2_hf.checking.reader import ClaimReader
from i2_hf.claims.claim import Claim, Completion
from i2_hf.claims.overlap import Vocabulary
from i2_hf.features.trace import PART_STATISTICS, STATISTICS, Features, PooledAnswer
from i2_hf.probe.network import Probe


@dataclass(frozen=True)
class Checker:
    reader: ClaimReader
    probe: Probe

    def completion(self, checks: Sequence[Check], stopped: bool = True) -> Completion:
        """The claims in the reader's tokens. One that is wrong by rule has none, and so a confidence of 0."""
        vocabularies = {evidence: Vocabulary(evidence) for evidence in {check.evidence for check in checks}}
        tokens: list[int] = []
        parts: list[Claim] = []
        for claim, evidence, query in checks:
            start = len(tokens)
            tokens += () if claim.error else self.reader.claim_tokens(query.claim)
            overlap = vocabularies[evidence].overlap(query.claim)
            parts.append(claim._replace(start=start, end=len(tokens), overlap=overlap))
        return Completion(tokens, 0, len(tokens), stopped, tuple(parts))

    @torch.no_grad()
    def pool(self, checks: Sequence[Check], stopped: bool = True) -> PooledAnswer:
        """The whole answer's states are the mean of its claims'. There are no token statistics."""
        completion = self.completion(checks, stopped)
        states = torch.zeros(1 + len(checks), *self.probe.state_scaler.mean.shape)
        rows = [row for row, check in enumerate(checks) if not check.claim.error]
        for evidence, group in groupby(rows, lambda row: checks[row].evidence):
            same = list(group)
            found = self.features(evidence, [checks[row].query for row in same])
            states[[1 + row for row in same]] = found.states.cpu()
        states[0] = states.sum(0) / max(1, len(rows))
        statistics = torch.zeros(len(states), len(PART_STATISTICS))
        for row, claim in enumerate(completion.claims):
            statistics[row, STATISTICS.index("length")] = claim.end - claim.start
            statistics[row, len(STATISTICS) :] = torch.tensor(claim.overlap)
        return PooledAnswer(completion, Features(states, statistics))

    def features(self, evidence: str, queries: Sequence[Query]) -> Features:
        """Each claim's, from the window of the evidence that supports it best."""
        # The mean also stands where other probes have the prompt's states, by which they tell a topic.
        states = self.reader.read(evidence, queries)[:, :, [1, 0, 1], :, None]
        statistics = states.new_zeros(len(queries), len(PART_STATISTICS))
        if len(states) == 1:
            return Features(states[0], statistics)
        logits = torch.stack([self.probe(Features(window, statistics)).logits for window in states])
        return Features(states[logits.argmax(0), torch.arange(len(queries))], statistics)
