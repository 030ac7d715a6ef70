"""In a worker: hand the states of each pass to the requests that they belong to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from i2_hf.features.running import RECENT_STEPS
from i2_hf.features.trace import token_statistics
from i2_hf.vllm.sums import Outline, RequestSums

_LOGIT_ROWS = 256  # of a replay, at a time


class Span(NamedTuple):
    """The tokens of one request in a pass."""

    request: str
    start: int  # in the request's text
    end: int
    row: int  # of the first, among the tokens of the pass
    predicts: bool  # False for a part of a prompt that goes on


class _Ours(NamedTuple):
    key: str
    replayed: Outline | None
    following: Tensor | None  # for a replay, the token after each step


class Recorder:
    """`states` is that of `Taps`. vLLM names a request by its id, and our caller by a key."""

    def __init__(self, states: Tensor) -> None:
        self.sums: dict[str, RequestSums] = {}  # by key, until the caller takes or drops them
        self.running: dict[str, _Ours] = {}  # by id, until vLLM ends them
        self._states = states
        self._passes = 0

    def admit(self, request: str, prompt: Sequence[int], order: Mapping[str, Any]) -> None:
        """`order` has the `key`, and for an answer that ends the prompt, its outline as `replayed`."""
        if request in self.running:  # It was pre-empted.
            return
        replayed, following = order["replayed"], None
        first = len(prompt) - 1
        if replayed:
            first -= replayed[1]
            following = torch.tensor([*prompt[first + 1 :], 0]).to(self._states.device, non_blocking=True)
        self.running[request] = _Ours(order["key"], replayed, following)
        self.sums[order["key"]] = RequestSums(first)

    def forget(self, requests: Iterable[str]) -> None:
        for request in requests:
            self.running.pop(request, None)

    def record_steps(self, spans: Sequence[Span], rows: Tensor, statistics: Tensor) -> None:
        """Of the answers that are being written. `rows` and `statistics` are of each span's last token."""
        steps = zip(spans, self._states[rows].split(1), statistics.split(1), strict=True)
        for span, states, numbers in steps:
            ours = self.running.get(span.request)
            if ours and span.predicts and not ours.replayed and (sums := self.sums.get(ours.key)):
                sums.add(span.end - 1, states, numbers)
        self._passes += 1
        if self._passes % RECENT_STEPS == 0:
            for sums in self.sums.values():
                sums.compact()

    def record_replays(self, spans: Sequence[Span], logits_at: Callable[[slice], Tensor]) -> None:
        for span in spans:
            ours = self.running.get(span.request)
            if not (ours and ours.replayed and (sums := self.sums.get(ours.key))):
                continue
            assert ours.following is not None
            for start in range(max(span.start, sums.first + sums.steps), span.end, _LOGIT_ROWS):
                row, count = span.row + start - span.start, min(_LOGIT_ROWS, span.end - start)
                rows, following = slice(row, row + count), ours.following[sums.steps :]
                statistics = torch.stack(token_statistics([logits_at(rows)], following), dim=1)
                sums.add(start, self._states[rows], statistics)
                sums.sum_until(sums.steps, ours.replayed)

    def exchange(
        self, to_sum: Sequence[tuple[str, int, Outline]], to_read: Sequence[tuple[str, Outline, bool]]
    ) -> list[bytes | None]:
        """Sum some answers until a step, and give the trace of others. A last reading frees its sums."""
        for key, step, outline in to_sum:
            if sums := self.sums.get(key):
                sums.sum_until(step, outline)
        traces = []
        for key, outline, is_last in to_read:
            sums = self.sums.pop(key, None) if is_last else self.sums.get(key)
            traces.append(sums.trace(outline) if sums else None)
        return traces
