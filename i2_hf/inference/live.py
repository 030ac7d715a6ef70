"""An answer's text, running confidence and sentences while it is written, at a fixed cost for each token."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from i2_hf.claims.sentences import locate
from i2_hf.claims.transcript import Completion, Stops, Transcript
from i2_hf.features.running import RECENT_STEPS, RunningPool
from i2_hf.features.trace import Step, Trace
from i2_hf.inference.outputs import Sentence, sentences_of
from i2_hf.probe.configuration import feature_spec
from i2_hf.probe.scorer import Scorer


class Piece(tuple[str, float]):
    """`(new text, confidence of the answer so far)`. `.sentences` has those that it shows to have ended."""

    sentences: Sequence[Sentence]

    def __new__(cls, text: str, confidence: float, sentences: Sequence[Sentence] = ()) -> "Piece":
        piece = super().__new__(cls, (text, confidence))
        piece.sentences = sentences
        return piece


class LiveAnswer:
    """Takes one row's decoding steps. The pieces that it gives add up to the answer, as `answer` has it."""

    def __init__(self, scorer: Scorer, stops: Stops, prompt: list[int]) -> None:
        self._scorer, self._positions = scorer, feature_spec(scorer.config).positions
        self._transcript, self._pool = Transcript(stops, prompt), RunningPool()
        self._recent: list[Step] = []  # those that are not pooled yet
        self._entropies: list[float] = []
        self._logprobs: list[float] = []
        self._sent, self._sent_tokens = "", 0
        self._sentences: list[Sentence] = []  # those that have been sent, and their logits
        self._logits: list[float] = []

    def add(self, step: Step) -> Piece | None:
        """A token comes out one step after it was picked, when its states exist."""
        transcript, piece = self._transcript, None
        self._recent.append(step)
        self._entropies.append(step.entropy)
        answer = transcript.completion()
        is_new = answer.end > max(answer.start, self._sent_tokens) and not transcript.undecided
        if is_new and (trace := self._trace(answer)):
            piece = self._piece(answer, trace, transcript.answer, transcript.settled)
        if len(self._recent) == 2 * RECENT_STEPS:
            older, self._recent = self._recent[:RECENT_STEPS], self._recent[RECENT_STEPS:]
            self._pool.add(torch.stack([one.states for one in older]), answer)
        transcript.append(step.token)
        self._logprobs.append(step.logprob)
        return piece

    def finish(self, answer: Completion, trace: Trace) -> Piece | None:
        """What is left to tell of the finished `answer`, whose content has this `trace`."""
        text, sentences = self._transcript.stops.text(answer), len(answer.sentences or ())
        told = self._sent_tokens == answer.end > answer.start and len(self._sentences) == sentences
        return None if told and len(text) <= len(self._sent) else self._piece(answer, trace, text, sentences)

    def _trace(self, answer: Completion) -> Trace | None:
        states = torch.stack([step.states for step in self._recent])
        entropies, logprobs = (
            torch.tensor(x, device=states.device) for x in (self._entropies, self._logprobs)
        )
        return copy.copy(self._pool).finish(Trace(states, entropies, logprobs), answer)

    def _piece(self, answer: Completion, trace: Trace, text: str, settled: int) -> Piece:
        new, ended = text[len(self._sent) :], []
        self._sent, self._sent_tokens = self._sent + new, answer.end
        if answer.sentences is None:
            return Piece(new, float(self._scorer.score([trace.pool(self._positions)]).confidence[0]))

        told = len(self._sentences)
        logits = np.array(self._logits)
        if unsent := answer.sentences[told:]:
            scored = self._scorer.score_sentences(trace.pool(self._positions, unsent).rows(slice(1, None)))
            offsets = locate([span.text for span in unsent], text, self._sentences[-1].end if told else 0)
            ended = sentences_of(text, offsets, scored)[: max(0, settled - told)]
            logits = np.append(logits, scored.logit)
            self._sentences += ended
            self._logits += scored.logit[: len(ended)].tolist()
        return Piece(new, self._scorer.combine(logits)[1], ended)


def running_confidence(
    scorer: Scorer, stops: Stops, prompt: list[int], answer: Completion, trace: Trace, steps: int
) -> torch.Tensor:
    """(steps,): 0 until the answer starts, then that of each prefix, and at last the answer's own."""
    running, positions = torch.zeros(steps), feature_spec(scorer.config).positions
    transcript = Transcript(replace(stops, token_ids=frozenset()), prompt)

    def prefix(end: int) -> Completion:
        unsplit = answer.sentences is None or end == answer.end
        return answer if unsplit else transcript.read(answer.tokens[:end]).completion()

    if ends := range(answer.start + 1, answer.end + 1):
        features = (
            trace.window(0, end - answer.start).pool(positions, prefix(end).sentences) for end in ends
        )
        running[answer.start : answer.end] = torch.tensor(scorer.score(features).confidence)
        running[answer.end :] = running[answer.end - 1]
    return running
