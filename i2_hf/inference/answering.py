"""Examples -> answers with their confidence, by any backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from i2_hf.backends.requests import Backend, Replay, Reply, Request
from i2_hf.backends.sampling import Sampling
from i2_hf.claims.transcript import Completion
from i2_hf.data.example import Example
from i2_hf.errors import SettingError
from i2_hf.inference.outputs import Answer, answer_at
from i2_hf.inference.request_builder import RequestBuilder, samplings
from i2_hf.probe.calibration import apply_scaling
from i2_hf.probe.drift import SELECTED, UNFAMILIAR, DriftMonitor
from i2_hf.probe.familiarity import looks_unfamiliar
from i2_hf.probe.scorer import Scorer

# An answer this sure has too little to gain from samples. Asking it first costs the others a second
# prefill, which pays where this share of the probe's held-out answers was so sure.
SURE, _SURE_SHARE = 0.9, 0.25


@dataclass(frozen=True)
class Answerer:
    builder: RequestBuilder
    backend: Backend
    scorer: Scorer
    drift: DriftMonitor

    def answer(self, examples: Sequence[Example], samples: int = 0, seed: int = 0) -> list[Answer]:
        """With `samples`, each is the most confident of the greedy answer and that many sampled ones."""
        if isinstance(samples, bool) or not isinstance(samples, int) or samples < 0:
            raise SettingError(f"samples is a whole number of at least 0, got {samples!r}.")
        drawn = [self.samplings(example, samples, seed) for example in examples]
        if samples and self._often_sure():
            first = self._run(examples, [[None]] * len(examples))
            doubtful = [own * self.needs_samples(answer) for own, [answer] in zip(drawn, first, strict=True)]
            found = [a + b for a, b in zip(first, self._run(examples, doubtful), strict=True)]
        else:
            found = self._run(examples, [[None, *own] for own in drawn])
        answers = list(map(best_of, found))
        self.drift.warn(message for answer in answers for message in answer.warnings)
        return answers

    def needs_samples(self, greedy: Answer) -> bool:
        return greedy.confidence < SURE or not self._often_sure()

    def samplings(self, example: Example, count: int, seed: int = 0) -> list[Sampling]:
        """For the best of several answers. One that was supplied stays as it is."""
        training = self.scorer.config.training
        temperature = (training and training.get("temperatures", [0])[-1]) or 1.0
        return samplings(example, temperature, count, seed) if example.response is None else []

    def finish(self, example: Example, request: Request, reply: Reply) -> Answer:
        """One reply as an answer. Its warnings are its own, whatever else has been asked."""
        return self._finish({0: (example, request)}, {0: reply})[0][0]

    def forecast(self, examples: Sequence[Example]) -> list[float]:
        if (scaling := self.scorer.scaling("forecast")) is None:
            raise SettingError("A forecast needs a trained probe, and answers without a thinking section.")
        self.drift.warn(message for example in examples for message in self.drift.check_example(example))
        nothing = Completion([], 0, 0, True, () if self.scorer.config.sentences else None)
        chances: dict[int, float] = {}
        for batch in self.backend.run([Replay(self.builder.request(e).prompt, nothing) for e in examples]):
            logits = self.scorer.forecast_logits(reply.features for reply in batch.values())
            chances |= zip(batch, apply_scaling(scaling, logits).tolist(), strict=True)
        return [chances[row] for row in range(len(examples))]

    def _run(
        self, examples: Sequence[Example], wanted: Sequence[Sequence[Sampling | None]]
    ) -> list[list[Answer]]:
        """For each example, an answer for each of its `wanted`."""
        rows = zip(examples, wanted, strict=True)
        asked = dict(enumerate((e, request) for e, own in rows for request in self.builder.requests(e, own)))
        answers: dict[int, Answer] = {}
        levels: list[int] = []
        for batch in self.backend.run([request for _, request in asked.values()]):
            finished, novelty = self._finish(asked, batch)
            answers |= finished
            levels += novelty
        self.drift.warn(self.drift.check_novelty(levels))
        in_order = (answers[index] for index in asked)
        return [[next(in_order) for _ in own] for own in wanted]

    def _finish(
        self, asked: Mapping[int, tuple[Example, Request]], replies: Mapping[int, Reply]
    ) -> tuple[dict[int, Answer], list[int]]:
        """The answers by their index, and the novelty of those that are not empty."""
        scored, drift, answers = self.scorer.score(r.features for r in replies.values()), self.drift, {}
        for row, (index, (completion, _)) in enumerate(replies.items()):
            example, request = asked[index]
            sampling = None if isinstance(request, Replay) else request.sampling
            warnings = (
                *drift.check_probe(),
                *drift.check_example(example),
                *drift.check_decoding(sampling.temperature if sampling else 0),
                *drift.check_answer(len(completion.content)),
                *[UNFAMILIAR] * bool(completion.content and looks_unfamiliar([scored.novelty[row]])),
            )
            answer = answer_at(scored, row, self.builder.text(example, request, completion), completion)
            answers[index] = replace(answer, warnings=warnings)
        return answers, scored.novelty[~scored.empty].tolist()

    def _often_sure(self) -> bool:
        results = self.scorer.config.results
        return bool(results and results["reliability"]["rows"][-1] >= _SURE_SHARE * results["n"])


def best_of(answers: Sequence[Answer]) -> Answer:
    """The first of the most confident."""
    best = max(answers, key=lambda answer: answer.confidence)
    return replace(best, warnings=(*best.warnings, SELECTED)) if len(answers) > 1 else best
