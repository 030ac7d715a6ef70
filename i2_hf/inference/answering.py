"""Examples -> answers with their confidence, by any backend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from i2_hf.backends.requests import Backend, Replay, Request
from i2_hf.backends.sampling import Sampling
from i2_hf.claims.claim import whole
from i2_hf.data.example import Example
from i2_hf.errors import SettingError
from i2_hf.features.trace import PooledAnswer
from i2_hf.inference.assessor import Assessor, Reply
from i2_hf.inference.best_of import best_of
from i2_hf.inference.outputs import Answer
from i2_hf.inference.request_builder import RequestBuilder, samplings
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.caveats import Voids, voided


@dataclass(frozen=True)
class Answerer:
    builder: RequestBuilder
    backend: Backend
    assessor: Assessor

    def answer(self, examples: Sequence[Example], samples: int = 0, seed: int = 0) -> list[Answer]:
        """With `samples`, each is the best of the greedy answer and that many sampled ones."""
        if isinstance(samples, bool) or not isinstance(samples, int) or samples < 0:
            raise SettingError(f"samples is a whole number of at least 0, got {samples!r}.")
        groups = [self.builder.requests(e, [None, *self.samplings(e, samples, seed)]) for e in examples]
        asked = [
            (example, request) for example, group in zip(examples, groups, strict=True) for request in group
        ]
        found: dict[int, Answer] = {}
        for batch in self.backend.run([request for _, request in asked]):
            replies = [self.reply(*asked[index], pooled) for index, pooled in batch.items()]
            found |= zip(batch, self.assessor.answers(replies), strict=True)
        in_order = (found[index] for index in range(len(asked)))
        answers = [best_of([next(in_order) for _ in group], self.assessor.scorer)[1] for group in groups]
        self.assessor.warn(answers)
        return answers

    def samplings(self, example: Example, count: int, seed: int = 0) -> list[Sampling]:
        """For the best of several answers. One that was supplied stays as it is."""
        training = self.assessor.scorer.config.training
        temperature = (training and training["temperatures"][-1]) or 1.0
        return samplings(example, temperature, count, seed) if example.response is None else []

    def reply(self, example: Example, request: Request, pooled: PooledAnswer) -> Reply:
        example, text = self.builder.reply(example, request, pooled.completion)
        if not isinstance(request, Replay) and request.sampling:
            example = replace(example, temperature=request.sampling.temperature)
        return Reply(example, text, pooled)

    def forecast(self, examples: Sequence[Example]) -> list[float | None]:
        scorer = self.assessor.scorer
        if (scaling := scorer.scaling("forecast")) is None:
            raise SettingError(
                "A forecast needs a trained probe that is no checker, and answers without thinking."
            )
        chances: dict[int, float] = {}
        for batch in self.backend.run([Replay(self.builder.request(e).prompt, whole([])) for e in examples]):
            logits = scorer.forecast_logits(pooled.features for pooled in batch.values())
            chances |= zip(batch, apply_scaling(scaling, logits).tolist(), strict=True)
        found = [list(self.assessor.prompt_caveats(example)) for example in examples]
        self.assessor.warn_of(caveat for caveats in found for caveat in caveats)
        return [
            None if voided(caveats) >= Voids.CONFIDENCE else chances[row] for row, caveats in enumerate(found)
        ]
