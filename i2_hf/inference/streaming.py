"""Hand an answer to another thread while it is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from i2_hf.inference.live import Piece
from i2_hf.inference.outputs import Sentence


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
        self.queue: SimpleQueue[Piece | BaseException | None] = SimpleQueue()

    def __iter__(self) -> Iterator[Piece]:
        self.sentences = []
        while (item := self.queue.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            self.sentences += item.sentences
            yield item


@contextmanager
def ending(streamer: object) -> Iterator[None]:
    """However the block ends, so does `streamer`. Those of `transformers` end only on success."""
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
