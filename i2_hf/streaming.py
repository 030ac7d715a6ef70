"""An answer's text and running confidence, while it is written."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor

from i2_hf.capture.content import Completion
from i2_hf.capture.features import Trace
from i2_hf.capture.generation import Generation, Listener, stops_for

Confidences = Callable[[list[Trace]], list[float]]


class ConfidenceStreamer:
    """Pass it as `generate(streamer=...)` for one sequence, and iterate over it in any thread.

    It yields `(new text, confidence of the answer so far)`. The last confidence is the answer's
    own. A token comes one decoding step after it was chosen, when its states exist. An error in
    `generate` is raised here as well, so a reader never waits for ever.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[str, float] | BaseException | None] = SimpleQueue()
        self._text = ""

    def __iter__(self) -> Iterator[tuple[str, float]]:
        while (item := self._queue.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    def _update(self, text: str, confidence: float, final: bool = False) -> None:
        # A token can end in half a character, which waits for the other half.
        if final or not text.endswith("\ufffd"):
            self._queue.put((text[len(self._text) :], confidence))
            self._text = max(text, self._text, key=len)

    def _end(self, error: BaseException | None = None) -> None:
        self._text = ""
        self._queue.put(error)


def stream(
    arguments: dict[str, Any],
    tokenizer: Any,
    generate: Callable[[dict[str, Any], bool, Listener], Generation],
    confidences: Confidences,
) -> Generation:
    """Run `generate`, and feed the `ConfidenceStreamer` among its `arguments`."""
    arguments = dict(arguments)
    streamer: ConfidenceStreamer = arguments.pop("streamer")
    stops = stops_for(arguments, arguments.get("tokenizer") or tokenizer)
    sent = 0

    def send(answer: Completion, trace: Trace, final: bool = False) -> None:
        nonlocal sent
        length = len(answer.content)
        for count in range(sent + 1, length + 1):
            text = stops.text(replace(answer, end=answer.start + count))
            [confidence] = confidences([trace.window(0, count)])
            streamer._update(text, confidence, final and count == length)
        if final and not length:
            streamer._update("", 0.0, final)
        sent = max(sent, length)

    try:
        if stops.tokenizer is None:
            raise ValueError("ConfidenceStreamer needs a tokenizer: pass `tokenizer=`.")
        if len(arguments.get("input_ids", ())) * (arguments.get("num_return_sequences") or 1) > 1:
            raise ValueError("ConfidenceStreamer follows one sequence. Use token_confidence=True.")
        generation = generate(arguments, True, send)
        send(generation.completions[0], generation.traces[0], final=True)
    except BaseException as error:
        streamer._end(error)
        raise
    streamer._end()
    return generation


def running_confidence(generation: Generation, confidences: Confidences) -> Tensor:
    """(rows, new tokens): 0 until the answer starts, and its final confidence once it has ended."""
    running = torch.zeros(len(generation.traces), generation.steps, dtype=torch.float32)
    for row, answer, trace in zip(running, generation.completions, generation.traces, strict=True):
        if prefixes := [trace.window(0, count + 1) for count in range(len(answer.content))]:
            row[answer.start : answer.end] = torch.tensor(confidences(prefixes))
            row[answer.end :] = row[answer.end - 1]
    return running
