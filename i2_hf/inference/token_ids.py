"""Confidences for callers who work with token ids: `generate`, and `forward` with an answer mask."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from i2_hf.backends.generation import generate_and_trace, stops_for
from i2_hf.backends.grammar import GrammarProcessor
from i2_hf.backends.reader import StateReader
from i2_hf.claims.claim import Completion, whole
from i2_hf.claims.sentences import relocated
from i2_hf.claims.structured import Structure
from i2_hf.claims.transcript import Stops, Transcript
from i2_hf.data.example import SHORT_ANSWER, Example
from i2_hf.errors import SettingError
from i2_hf.features.accumulator import Accumulator
from i2_hf.features.trace import PooledAnswer, Trace
from i2_hf.inference.assessor import Assessor, Reply
from i2_hf.inference.outputs import Answer, ForwardOutput, GenerateOutput, fields_of
from i2_hf.inference.pipeline import encode_answers
from i2_hf.inference.request_builder import RequestBuilder
from i2_hf.inference.streaming import AnswerStream, ConfidenceStreamer
from i2_hf.probe import caveats
from i2_hf.prompting.parsing import PromptParser
from i2_hf.prompting.prompts import main_task


class TokenCall:
    """One call, with the `settings` of `generate`. Without a `builder` there is no tokenizer.

    `asked` has what token ids do not show: where the evidence is, the tools and the schema.
    """

    def __init__(
        self,
        reader: StateReader,
        assessor: Assessor,
        builder: RequestBuilder | None,
        settings: dict[str, Any],
        asked: Example,
    ) -> None:
        self._reader, self._assessor, self._builder = reader, assessor, builder
        self._tokenizer: Any = builder and builder.tokenizer
        self._parser = builder and PromptParser(builder.tokenizer)
        self._stops = stops_for(settings, self._tokenizer, reader.spec.kinds)
        sampled = (settings.get("temperature") or 1.0) if settings.get("do_sample") else 0.0
        self._known: dict[str, Any] = {
            "task": main_task(assessor.scorer.config.prompts) or SHORT_ANSWER,
            "temperature": sampled if (settings.get("num_beams") or 1) == 1 else math.inf,
            "evidence": asked.evidence,
        }
        if asked.is_structured:
            if builder is None:
                raise SettingError("Tools and response_format need a tokenizer: pass `tokenizer=`.")
            names = ("task", "tools", "must_call", "parallel_calls", "schema")
            self._known |= {name: getattr(asked, name) for name in names}
            self._stops = replace(self._stops, structure=Structure.of(asked, self._tokenizer))
        self._grammar = builder and builder.grammar(asked)

    def generate(self, token_confidence: bool, arguments: dict[str, Any]) -> GenerateOutput:
        streamer: Any = arguments.get("streamer")
        stream: AnswerStream | None = None

        def on_step(accumulator: Accumulator) -> None:
            nonlocal stream
            stream = stream or AnswerStream(self._assessor, self._example(accumulator.transcript.prompt)[0])
            if progress := stream.with_confidence(accumulator):
                streamer.queue.put(progress)

        if streams := isinstance(streamer, ConfidenceStreamer):
            del arguments["streamer"]
            if self._tokenizer is None:
                raise SettingError("ConfidenceStreamer needs a tokenizer: pass `tokenizer=`.")
            if len(arguments.get("input_ids", ())) * (arguments.get("num_return_sequences") or 1) > 1:
                raise SettingError("ConfidenceStreamer follows one sequence. Use token_confidence=True.")
        if self._grammar:
            held = GrammarProcessor(self._grammar, self._stops)
            arguments["logits_processor"] = [*(arguments.get("logits_processor") or ()), held]
        done = generate_and_trace(
            self._reader, arguments, self._stops_of, token_confidence, on_step if streams else None
        )
        answers = self._answers(done.prompts, done.completions, done.traces)
        if streams:
            stream = stream or AnswerStream(self._assessor, Example(""))
            if not stream.has_told(answers[0]):
                streamer.queue.put(stream.rest(answers[0]))

        sequences = done.output.sequences
        fields = self._fields(answers, sequences[:, sequences.shape[1] - done.steps :])
        fields["encoded_answers"] = encode_answers(fields["answers"])
        if token_confidence:
            rows = zip(done.prompts, done.completions, done.traces, answers, strict=True)
            running = [self._running_confidence(*row, done.steps) for row in rows]
            fields["token_confidence"] = torch.stack(running).to(sequences.device)
        if arguments.get("return_dict_in_generate"):
            return GenerateOutput(**fields_of(done.output, GenerateOutput), **fields)
        return GenerateOutput(sequences=sequences, **fields)

    def forward(self, ids: Tensor, mask: Tensor, answer_mask: Tensor, **kwargs: Any) -> ForwardOutput:
        traces, output = self._reader.read_masked(ids, mask, answer_mask, **kwargs)
        marked = answer_mask.bool()
        written = [row[keep] for row, keep in zip(ids, marked, strict=True)]
        prompts = [
            row[keep].tolist() for row, keep in zip(ids, mask.bool() & (marked.cumsum(1) == 0), strict=True)
        ]
        completions = [
            self._stops_of(prompt).with_parts(prompt, whole(tokens.tolist()))
            for prompt, tokens in zip(prompts, written, strict=True)
        ]
        fields = self._fields(self._answers(prompts, completions, traces), written)
        return ForwardOutput(**fields_of(output, ForwardOutput), **fields)

    def _example(self, prompt: list[int]) -> tuple[Example, tuple[caveats.Caveat, ...]]:
        """What `prompt` asks, and the caveat if no chat template wrote it."""
        if not (self._parser and prompt and self._assessor.scorer.config.training):
            return Example("", **self._known), ()
        if chat := self._parser.parse(prompt):
            return replace(chat, **self._known), ()
        return Example(self._parser.tokenizer.decode(prompt), **self._known), (caveats.NO_TEMPLATE,)

    def _stops_of(self, prompt: list[int]) -> Stops:
        if not (self._builder and self._builder.checks_support):
            return self._stops
        return replace(self._stops, evidence=self._builder.evidence(self._example(prompt)[0]))

    def _answers(
        self, prompts: list[list[int]], completions: list[Completion], traces: list[Trace]
    ) -> list[Answer]:
        replies = []
        for prompt, pooled in zip(
            prompts, self._reader.pool(prompts, [*zip(completions, traces, strict=True)]), strict=True
        ):
            example, extra = self._example(prompt)
            example = self._stops.with_calls(example, pooled.completion)
            replies.append(Reply(example, self._stops.text(pooled.completion), pooled, extra))
        answers = self._assessor.answers(replies)
        self._assessor.warn(answers)
        return answers

    def _fields(self, answers: list[Answer], written: Sequence[Tensor]) -> dict[str, Any]:
        """Our fields of a model output. Sentences' offsets are into the decoded `written`."""
        device = written[0].device
        confidence = [math.nan if answer.confidence is None else answer.confidence for answer in answers]
        fields: dict[str, Any] = {"confidence": torch.tensor(confidence, device=device), "answers": answers}
        if self._assessor.scorer.config.abstention:
            fields["abstained"] = torch.tensor([answer.abstained for answer in answers], device=device)
            fields["certified"] = torch.tensor([answer.certified for answer in answers], device=device)
        if any(answer.sentences is not None for answer in answers):
            texts = [self._tokenizer.decode(ids, skip_special_tokens=True) for ids in written]
            fields["sentences"] = [
                relocated(a.sentences or [], text) for a, text in zip(answers, texts, strict=True)
            ]
        return fields

    def _running_confidence(
        self, prompt: list[int], completion: Completion, trace: Trace, answer: Answer, steps: int
    ) -> Tensor:
        """(steps,): 0 until the answer starts, then that of each prefix, and at last the answer's own."""
        running, spec = torch.zeros(steps), self._reader.spec
        if answer.confidence is None:
            return running + math.nan
        transcript = Transcript(replace(self._stops_of(prompt), token_ids=frozenset()), prompt)
        prefixes = [
            replace(completion, end=end, parts=transcript.read(completion.tokens[:end]).completion().parts)
            for end in range(completion.start + 1, completion.end)
        ]
        if self._assessor.checker or self._stops.structure:  # Only whole claims are read.
            running[completion.start :] = math.nan
        elif prefixes:
            scored = self._assessor.scorer.score(
                PooledAnswer(p, trace.pool(spec, p.claims)) for p in prefixes
            )
            # A part with a prompt of its own is read only once the answer is whole.
            unread = torch.tensor([any(part.prompt for part in prefix.parts) for prefix in prefixes])
            running[completion.start : completion.end - 1] = torch.tensor(scored.confidence).where(
                ~unread, math.nan
            )
        running[max(completion.start, completion.end - 1) :] = answer.confidence
        return running
