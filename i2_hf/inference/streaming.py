"""An answer's text, running confidence and sentences while it is written, at a fixed cost for each token."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from queue import SimpleQueue
from threading import Event

import numpy as np

from i2_hf.claims.claim import SENTENCE, Completion
from i2_hf.claims.fields import may_become_json
from i2_hf.claims.sentences import Sentence, split_sentences
from i2_hf.data.example import Example
from i2_hf.features.accumulator import Accumulator
from i2_hf.inference.assessor import Assessor
from i2_hf.inference.outputs import Answer
from i2_hf.probe.caveats import Voids, voided
from i2_hf.probe.configuration import feature_spec, judged_kinds

_START_SECONDS = 1  # for a thread that uses a streamer again to reach `generate`


class Progress(tuple[str, float | None]):
    """`(new text, confidence of the answer so far)`. `.sentences` has those that it shows to have ended."""

    sentences: Sequence[Sentence]

    def __new__(cls, text: str, confidence: float | None, sentences: Sequence[Sentence] = ()) -> "Progress":
        progress = super().__new__(cls, (text, confidence))
        progress.sentences = sentences
        return progress


class AnswerStream:
    """What is new in one answer after each step. Its pieces add up to the finished `Answer`."""

    def __init__(self, assessor: Assessor, example: Example) -> None:
        self._assessor, self._scorer = assessor, assessor.scorer
        self._example = example
        self._spec = feature_spec(assessor.scorer.config)
        self._has_numbers = voided(assessor.prompt_caveats(example)) < Voids.PARTS
        self._has_sentences = SENTENCE in judged_kinds(assessor.scorer.config)
        self._picked: tuple[Completion, str, int] | None = None  # the answer, its text, and its settled parts
        self._text, self._tokens, self._confidence = "", 0, math.nan  # as sent so far
        self._scores = np.zeros((0, 2))  # the logit and the confidence of each part that has been sent

    def at_once(self, accumulator: Accumulator) -> Progress | None:
        """The text as soon as it is picked, without a running confidence."""
        transcript = accumulator.transcript
        if transcript.undecided:
            return None
        answer = accumulator.completion()
        parts = tuple(transcript.settled)
        settled = replace(
            answer, end=answer.start + max((part.end for part in parts), default=0), parts=parts
        )
        progress = self._progress(accumulator, settled, transcript.answer, len(parts), running=False)
        return progress if progress[0] or progress.sentences else None

    def with_confidence(self, accumulator: Accumulator) -> Progress | None:
        """The text comes one step after it was picked, when its states exist."""
        transcript, before = accumulator.transcript, self._picked
        answer = accumulator.completion()
        is_new = answer.end > max(answer.start, self._tokens) and not transcript.undecided
        self._picked = (answer, transcript.answer, len(transcript.settled)) if is_new else None
        self._tokens = answer.end if is_new else self._tokens
        return self._progress(accumulator, *before, running=True) if before else None

    def rest(self, answer: Answer) -> Progress:
        """What is left to tell of the finished answer."""
        sentences = (answer.sentences or [])[len(self._scores) :]
        return Progress(answer.text[len(self._text) :], answer.confidence, sentences)

    def has_told(self, answer: Answer) -> bool:
        rest = self.rest(answer)
        is_same = answer.confidence is not None and abs(answer.confidence - self._confidence) < 1e-4
        return is_same and not rest[0] and not rest.sentences

    def _progress(
        self, accumulator: Accumulator, answer: Completion, text: str, settled: int, running: bool
    ) -> Progress:
        running = running and not self._example.is_structured  # A call may yet follow the text.
        new_text = text[len(self._text) :]
        self._text += new_text
        self._confidence, sent = math.nan, len(self._scores)
        if self._assessor.checker:
            return Progress(new_text, None, self._checked(text, settled) if settled > sent else [])
        is_whole = self._scorer.config.scores_whole_answers
        unsent = answer.parts[sent : settled if is_whole else None] if self._has_sentences else ()
        # A part with a prompt of its own is read once the answer is whole, and those after it wait.
        parts = list(takewhile(lambda claim: claim.prompt is None and claim.kind == SENTENCE, unsent))
        claims = [*parts, answer.claims[0]] if is_whole and running else parts
        has_numbers = self._has_numbers and not self._assessor.is_too_long(len(answer.content))
        if not (has_numbers and claims and (trace := accumulator.trace(answer))):
            return Progress(new_text, None)
        scores = self._scorer.score_claims(claims, trace.pool(self._spec, claims))
        known = np.vstack([self._scores, np.column_stack([scores.logit, scores.confidence])])
        sentences: list[Sentence] = []
        if ended := parts[: max(0, settled - sent)]:
            offsets = accumulator.completion().offsets(accumulator.transcript.answer)[sent:]
            sentences = self._assessor.results(text, ended, offsets, scores)["sentences"]
            self._scores = known[: sent + len(ended)]
        if not running or not (is_whole or len(parts) == len(unsent)):
            return Progress(new_text, None, sentences)
        self._confidence = float(known[-1, 1]) if is_whole else self._scorer.combine(*known.T)[1]
        return Progress(new_text, self._confidence, sentences)

    def _checked(self, text: str, settled: int) -> list[Sentence]:
        """A checker gives each sentence its number as it ends, and the answer its own at the end."""
        if self._example.schema is not None or may_become_json(text):
            return []
        ends = [end for _, end in split_sentences(text)][:settled]
        answer = self._assessor.check(self._example, text[: max(ends, default=0)])
        sentences = (answer.sentences or [])[len(self._scores) :]
        self._scores = np.zeros((len(self._scores) + len(sentences), 2))
        return sentences


class ConfidenceStreamer:
    """Pass it as `generate(streamer=...)` for one sequence, and iterate over it in any thread.

    It yields `(new text, confidence of the answer so far)`. The last confidence is the answer's own.
    With a probe for sentences, each pair's `.sentences` has those that have just ended, and the
    streamer's `.sentences` all of them so far. An error in `generate` is raised here as well, so a
    reader never waits for ever.

    Example:
        streamer = ConfidenceStreamer()
        Thread(target=model.generate, kwargs={**inputs, "streamer": streamer}).start()
        for text, confidence in streamer:
            print(text, end="")
    """

    def __init__(self) -> None:
        self.sentences: list[Sentence] = []
        self.queue: SimpleQueue[Progress | BaseException | None] = SimpleQueue()
        self.unread = Event()  # whether an answer is expected, under way or waiting
        self.unread.set()

    def __iter__(self) -> Iterator[Progress]:
        if self.queue.empty() and not self.unread.wait(_START_SECONDS):
            return
        self.sentences = []
        while isinstance(item := self.queue.get(), Progress):
            self.sentences += item.sentences
            yield item
        self.unread.clear()
        if item is not None:
            raise item


@contextmanager
def ending(streamer: object) -> Iterator[None]:
    """However the block ends, so does `streamer`. Those of `transformers` end only on success."""
    if isinstance(streamer, ConfidenceStreamer):
        streamer.unread.set()
    try:
        yield
    except BaseException as error:
        if isinstance(streamer, ConfidenceStreamer):
            streamer.queue.put(error)
        elif end := getattr(streamer, "end", None):
            end()
        raise
    if isinstance(streamer, ConfidenceStreamer):
        streamer.queue.put(None)
