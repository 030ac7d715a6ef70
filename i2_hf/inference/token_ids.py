"""Confidences for callers who work with token ids: `generate`, and `forward` with an answer mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from i2_hf.backends.generation import explicit_settings, generate_and_trace, stops_for
from i2_hf.backends.reader import StateReader, whole
from i2_hf.claims.transcript import Completion, Stops
from i2_hf.errors import SettingError
from i2_hf.features.trace import Step, Trace
from i2_hf.inference.live import LiveAnswer, running_confidence
from i2_hf.inference.outputs import ForwardOutput, GenerateOutput, fields_of, sentences_of
from i2_hf.inference.pipeline import sentence_table
from i2_hf.inference.streaming import ConfidenceStreamer
from i2_hf.probe.drift import DriftMonitor
from i2_hf.probe.scorer import Scorer


@dataclass(frozen=True)
class TokenScorer:
    reader: StateReader
    scorer: Scorer
    drift: DriftMonitor
    tokenizer: Any

    def generate(self, token_confidence: bool, **arguments: Any) -> GenerateOutput:
        tokenizer = arguments.get("tokenizer") or self.tokenizer
        settings = explicit_settings(self.reader.model.generation_config) | arguments
        if isinstance(arguments.get("streamer"), ConfidenceStreamer):
            generation = self._stream(arguments.pop("streamer"), tokenizer, token_confidence, **arguments)
        else:
            generation = generate_and_trace(self.reader, arguments, tokenizer, token_confidence)

        temperature = (settings.get("temperature") or 1.0) if settings.get("do_sample") else 0.0
        self.drift.warn(self.drift.check_decoding(temperature, settings.get("num_beams") or 1))
        for prompt in filter(None, generation.prompts if tokenizer is not None else ()):
            self.drift.warn(self.drift.check_prompt(tokenizer.decode(prompt)))

        sequences = generation.output.sequences
        written = sequences[:, sequences.shape[1] - generation.steps :]
        fields = self._fields(generation.completions, generation.traces, written, tokenizer)
        if "sentences" in fields:
            fields["sentence_table"] = sentence_table(fields["sentences"])
        if token_confidence:
            stops = stops_for(settings, tokenizer, self.reader.spec.sentences)
            rows = zip(generation.prompts, generation.completions, generation.traces, strict=True)
            running = [running_confidence(self.scorer, stops, *row, generation.steps) for row in rows]
            fields["token_confidence"] = torch.stack(running).to(sequences.device)
        if arguments.get("return_dict_in_generate"):
            return GenerateOutput(**fields_of(generation.output, GenerateOutput), **fields)
        return GenerateOutput(sequences=sequences, **fields)

    def forward(self, ids: Tensor, mask: Tensor, answer_mask: Tensor, **kwargs: Any) -> ForwardOutput:
        traces, output = self.reader.read_masked(ids, mask, answer_mask, **kwargs)
        stops, marked = stops_for({}, self.tokenizer, self.reader.spec.sentences), answer_mask.bool()
        answers = [row[own] for row, own in zip(ids, marked, strict=True)]
        prompts = [row[own] for row, own in zip(ids, mask.bool() & (marked.cumsum(1) == 0), strict=True)]
        completions = [
            stops.with_sentences(prompt.tolist(), whole(answer.tolist()))
            for prompt, answer in zip(prompts, answers, strict=True)
        ]
        fields = self._fields(completions, traces, answers, self.tokenizer)
        return ForwardOutput(**fields_of(output, ForwardOutput), **fields)

    def _stream(
        self, streamer: ConfidenceStreamer, tokenizer: Any, every_step: bool, /, **arguments: Any
    ) -> Any:
        if tokenizer is None:
            raise SettingError("ConfidenceStreamer needs a tokenizer: pass `tokenizer=`.")
        if len(arguments.get("input_ids", ())) * (arguments.get("num_return_sequences") or 1) > 1:
            raise SettingError("ConfidenceStreamer follows one sequence. Use token_confidence=True.")
        live: list[LiveAnswer] = []

        def listen(stops: Stops, prompt: list[int]) -> Callable[[Step], None]:
            live.append(LiveAnswer(self.scorer, stops, prompt))
            return lambda step: streamer.queue.put(piece) if (piece := live[0].add(step)) else None

        generation = generate_and_trace(self.reader, arguments, tokenizer, every_step, listen)
        if last := live[0].finish(generation.completions[0], generation.traces[0]):
            streamer.queue.put(last)
        return generation

    def _fields(
        self, completions: list[Completion], traces: list[Trace], written: Sequence[Tensor], tokenizer: Any
    ) -> dict[str, Any]:
        """Our fields of a model output. Sentences' offsets are into the decoded `written`."""
        positions, drift, device = self.reader.spec.positions, self.drift, written[0].device
        scored = self.scorer.score(
            t.pool(positions, c.sentences) for c, t in zip(completions, traces, strict=True)
        )
        drift.warn(drift.check_probe())
        drift.warn(drift.check_answer(max(len(completion.content) for completion in completions)))
        drift.warn(drift.check_novelty(scored.novelty[~scored.empty].tolist()))

        fields: dict[str, Any] = {"confidence": torch.tensor(scored.confidence).float().to(device)}
        if scored.abstained is not None:
            fields["abstained"] = torch.tensor(scored.abstained, device=device)
        if scored.sentences is not None:
            texts = [tokenizer.decode(ids, skip_special_tokens=True) for ids in written]
            rows = zip(texts, completions, scored.sentences, strict=True)
            fields["sentences"] = [sentences_of(text, c.offsets(text), own) for text, c, own in rows]
        return fields
