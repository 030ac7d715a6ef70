"""Sum an answer's states while it is written, so that memory does not grow with its length."""

import torch
from torch import Tensor

from i2_hf.capture.content import Completion
from i2_hf.capture.features import Trace

# A stop string can show that the last few tokens were no content, so this many steps wait. Older
# ones are summed once there are as many of them again.
RECENT_STEPS = 16


class RunningPool:
    """Takes one row's steps in order, with the answer as far as it is known at the time."""

    def __init__(self) -> None:
        self.steps = 0
        self._span: tuple[int, int] | None = None  # the tokens that have been summed
        self._first = self._last = self._sum = torch.empty(0)

    def add(self, states: Tensor, answer: Completion) -> None:
        """`states` is (steps, layers, state types, hidden)."""
        at, self.steps = self.steps, self.steps + len(states)
        if at <= answer.start < self.steps:
            self._span = (answer.start, answer.start)
            self._first = self._last = states[answer.start - at].clone()
            self._sum = torch.zeros_like(self._first, dtype=torch.float32)
        if self._span is None or self._span[0] != answer.start:
            return
        start, end = self._span
        if at <= end + 1 and len(new := states[end + 1 - at : max(0, answer.end + 1 - at)]):
            self._span, self._last = (start, end + len(new)), new[-1].clone()
            self._sum += new.sum(0, dtype=torch.float32)

    def finish(self, rest: Trace, answer: Completion) -> Trace | None:
        """The content's trace. `rest` has the states that were not added, and every step's statistics.

        None if the content turned out to start or end among steps that are gone.
        """
        content = rest.window(answer.start, answer.end)
        if not self.steps:
            return content
        self.add(rest.states, answer)
        if self._span != (answer.start, answer.end):
            return None
        return content._replace(states=torch.stack([self._first, self._last]), state_sum=self._sum)
