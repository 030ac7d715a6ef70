"""Features -> `Answer`, for every route: whether there is a number, whether it is certified, and why not."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from i2_hf.checking.checker import Checker
from i2_hf.checking.queries import find_checks
from i2_hf.claims.claim import CALL, FIELD, SENTENCE, Claim, Completion, Scored
from i2_hf.claims.evidence import find_evidence
from i2_hf.claims.fields import answer_fields
from i2_hf.claims.kinds import KINDS
from i2_hf.claims.refusals import claims_nothing
from i2_hf.claims.thinking import final_answer
from i2_hf.claims.tool_calls import call_claims, calls_tool
from i2_hf.data.example import Example, Span
from i2_hf.features.trace import PooledAnswer
from i2_hf.inference.outputs import Answer
from i2_hf.probe import caveats
from i2_hf.probe.caveats import Caveat, Voids, voided
from i2_hf.probe.configuration import feature_spec, judged_kinds
from i2_hf.probe.familiarity import FAR_OUT, looks_unfamiliar
from i2_hf.probe.record import prompt_hash
from i2_hf.probe.scorer import ClaimScores, Confidences, Scorer

_TEMPERATURE_MARGIN = 1.05
_LENGTH_MARGIN = 16  # tokens, or a quarter of the longest training answer if that is more
_FULL_STOP = re.compile(r"(?<!\d)[.。।](?!\w)|[.。।]\s")


class Reply(NamedTuple):
    """An answer with its question. The example's `response` is None if the probe's own model wrote it."""

    example: Example
    text: str
    pooled: PooledAnswer
    caveats: tuple[Caveat, ...] = ()  # those that only the route can know of


@dataclass(frozen=True)
class Assessor:
    """It needs no language model. A `checker` reads each reply itself, whatever features come with it."""

    scorer: Scorer
    other_model: bool  # whether the language model is not the one that the probe records
    fitted: Set[str]  # the identities of the questions that trained or calibrated the probe
    warned: set[str]  # the codes that have been given as Python warnings
    checker: Checker | None = None

    def answers(self, replies: Sequence[Reply]) -> list[Answer]:
        if self.checker:
            return list(map(self._checked_reply, replies))
        scored = self.scorer.score(reply.pooled for reply in replies)
        return [
            self.answer(example, text, pooled.completion, scored, row, extra)
            for row, (example, text, pooled, extra) in enumerate(replies)
        ]

    def check(self, example: Example, text: str, extra: Sequence[Caveat] = ()) -> Answer:
        """By the checker, for an answer that any model wrote."""
        assert self.checker
        pooled = self.checker.pool(find_checks(example, text), stopped=not example.truncated)
        return self.answer(example, text, pooled.completion, self.scorer.score([pooled]), 0, extra)

    def answer(
        self,
        example: Example,
        text: str,
        completion: Completion,
        scored: Confidences,
        row: int,
        extra: Sequence[Caveat] = (),
    ) -> Answer:
        """From the `row` of `scored`. It depends on no other row."""
        config = self.scorer.config
        is_fitted = bool(scored.novelty[row]) and example.identity in self.fitted
        novelty = 0 if is_fitted or not completion.content else int(scored.novelty[row])
        found = [*self.prompt_caveats(example), *extra, *self._answer_caveats(example, text, completion)]
        if config.abstention and novelty == FAR_OUT:
            found.append(caveats.UNFAMILIAR)
        voids = voided(found)

        confidence, parts = float(scored.confidence[row]), scored.parts[row]
        abstained = scored.abstained is not None and bool(scored.abstained[row])
        # A fragment is no right answer. A call or a field that was cut off has broken a rule already.
        if caveats.CUT_OFF in found and not _FULL_STOP.search(text) and not example.tool_calls:
            confidence, abstained = 0.0, True
            parts = parts._replace(confidence=0 * parts.confidence, flagged=parts.flagged | True)
        found += [caveats.invalid(part.error) for part in completion.parts if part.error]
        has_number = voids < Voids.CONFIDENCE
        claims = completion.parts if voids < Voids.PARTS else ()
        results = self.results(text, claims, completion.offsets(text), parts)
        if example.tool_calls and not results.get("tool_calls"):
            called = [claim for call in example.tool_calls for claim in call_claims(call, example.tools)]
            results["tool_calls"] = _unjudged_results(CALL, called)
        if example.schema is not None and not results.get("fields"):
            results["fields"] = _unjudged_results(
                FIELD, answer_fields(final_answer(text), example.schema) or []
            )
        return Answer(
            text=text,
            confidence=confidence if has_number else None,
            abstained=config.abstention is not None and (abstained or not has_number),
            logprob=None if self.checker else float(scored.statistic("logprob_sum")[row]),
            truncated=not completion.stopped,
            # Where there is no number, how it might be off is of no interest.
            warnings=tuple(caveat for caveat in found if has_number or caveat.voids != Voids.GUARANTEE),
            target=self.target,
            certified=config.abstention is not None and not voids,
            novelty=novelty,
            **results,
        )

    def results(
        self, text: str, claims: Sequence[Claim], offsets: Sequence[Span], scores: ClaimScores
    ) -> dict[str, Any]:
        """For each kind of part, its field of an `Answer`."""
        config = self.scorer.config
        kinds = judged_kinds(config) if config.whole_answers else feature_spec(config).kinds
        scored: dict[str, list[Scored]] = {kind: [] for kind in kinds}
        rows = zip(claims, offsets, scores.confidence.tolist(), scores.flagged.tolist(), strict=False)
        for claim, (start, end), confidence, flagged in rows:
            shown = claim._replace(text=text[start:end]) if claim.kind == SENTENCE else claim
            if claim.kind in judged_kinds(config):
                scored[claim.kind].append(Scored(shown, (start, end), confidence, flagged))
        return {KINDS[kind].field: KINDS[kind].results(parts) for kind, parts in scored.items()}

    def unscored(self, text: str, reason: Caveat) -> Answer:
        """An answer that could not be read at all."""
        abstained = self.scorer.config.abstention is not None
        return Answer(text, None, abstained, None, False, warnings=(reason,), target=self.target)

    @property
    def target(self) -> Literal["truth", "support"]:
        training = self.scorer.config.training
        return "support" if training and training["target"] == "support" else "truth"

    def prompt_caveats(self, example: Example) -> Iterator[Caveat]:
        """Those that are known before any token is written."""
        config = self.scorer.config
        if (training := config.training) is None:
            yield caveats.UNTRAINED
            return
        if self.target == "support" and not (self._judges_calls(example) or find_evidence(example)):
            yield caveats.NO_EVIDENCE
        if config.positions == ["prompt"] and example.response is not None:
            yield caveats.ANSWER_UNREAD
        if not training["real_labels"]:
            yield caveats.MODEL_LABELS
        if self.other_model:
            yield caveats.OTHER_MODEL
        # A probe that reads other models' answers was made for no decoding in particular.
        reads_others = training["writers"] or config.checker
        if not reads_others and example.temperature > _TEMPERATURE_MARGIN * training["temperatures"][-1]:
            yield caveats.SAMPLED
        if config.checker:  # It is shown no prompt.
            return
        if config.prompts and example.task not in config.prompts:
            yield caveats.OTHER_TASK
        elif config.prompts and config.abstention:
            system = example.system or config.prompts[example.task]["system"]
            if not {prompt_hash(example.task, one) for one in (system, None)} & {
                *config.abstention["prompts"]
            }:
                yield caveats.OTHER_PROMPT

    def unjudged(self, example: Example, text: str, support: bool) -> Caveat | None:
        """Why no training or calibration could give this answer a confidence, if that is so."""
        judges_calls = self._judges_calls(example)
        if support and not (judges_calls or find_evidence(example)):
            return caveats.NO_EVIDENCE
        if calls_tool(text) or (example.calls_tool and not judges_calls):
            return caveats.TOOL_CALL
        if judges_calls and self.checker and text.strip() and not find_evidence(example):
            return caveats.UNCHECKED_TEXT
        if not (support or example.calls_tool or example.choices) and claims_nothing(
            example.question, final_answer(text)
        ):
            return caveats.NO_CLAIM
        return None

    def is_too_long(self, tokens: int) -> bool:
        config = self.scorer.config
        by_parts = bool(judged_kinds(config)) if config.whole_answers else config.sentences
        longest = config.training and not by_parts and config.training["longest_answer"]
        return bool(longest and tokens > longest + max(_LENGTH_MARGIN, longest // 4))

    def warn(self, answers: Sequence[Answer]) -> None:
        """Give the caveats of `answers` as Python warnings, each once for a model."""
        found = [caveat for answer in answers for caveat in answer.warnings]
        if looks_unfamiliar([answer.novelty for answer in answers]):
            found.append(caveats.UNFAMILIAR_DATA)
        self.warn_of(found)

    def warn_of(self, found: Iterable[Caveat]) -> None:
        for caveat in found:
            if caveat.category and caveat.code not in self.warned:
                self.warned.add(caveat.code)
                warnings.warn(str(caveat), caveat.category, stacklevel=5)

    def _checked_reply(self, reply: Reply) -> Answer:
        example, text, (completion, features), extra = reply
        answer = self.check(replace(example, truncated=not completion.stopped), text, extra)
        if example.response is not None:
            return answer
        return replace(answer, logprob=float(features.statistic("logprob_sum")[0]))

    def _judges_calls(self, example: Example) -> bool:
        reads_calls = self.checker is not None or example.is_structured
        return bool(example.tool_calls) and reads_calls and CALL in judged_kinds(self.scorer.config)

    def _answer_caveats(self, example: Example, text: str, completion: Completion) -> Iterator[Caveat]:
        reason = self.unjudged(example, text, self.target == "support")
        if reason and reason is not caveats.NO_EVIDENCE:  # That one is among the prompt's.
            yield reason
        kinds, judged = {part.kind for part in completion.parts}, judged_kinds(self.scorer.config)
        if self.scorer.config.scores_whole(completion.parts):
            judged = (*judged, SENTENCE)
        is_json = example.is_structured and example.schema is not None and not example.tool_calls
        if not reason and example.tool_calls and CALL not in kinds:  # They could not be replayed.
            yield caveats.TOOL_CALL
        elif not reason and (kinds | ({FIELD} if is_json else set())) - {*judged}:
            yield caveats.UNSEEN_KIND
        threshold = self.scorer.config.abstention
        if threshold and kinds - {*threshold.get("kinds", [SENTENCE])}:
            yield caveats.OTHER_KIND
        if self.is_too_long(len(completion.content)):
            yield caveats.TOO_LONG
        # Training graded the answers that its own limit cut off, so those are calibrated as they stand.
        limits = [prompt["max_new_tokens"] for prompt in (self.scorer.config.prompts or {}).values()]
        if not completion.stopped and len(completion.tokens) < min(limits, default=0):
            yield caveats.CUT_OFF


def _unjudged_results(kind: str, claims: Sequence[Claim]) -> list[Any]:
    """They have no confidence, unless a rule shows them to be wrong."""
    return KINDS[kind].results(
        [Scored(claim, (0, 0), 0.0 if claim.error else None, True) for claim in claims]
    )
