"""Sum an answer's states while it is written, so that memory grows with its claims and not its tokens."""

import torch
from torch import Tensor

from i2_hf.claims.claim import Completion
from i2_hf.features.trace import Trace

# Later tokens can show that a stop string or a sentence began a few tokens back, so this many
# steps wait. Older ones are summed once there are as many of them again.
RECENT_STEPS = 16


class RunningPool:
    """Takes one row's steps in order, with the answer as far as it is known at the time.

    It changes no tensor or tuple in place, so a `copy.copy` of it can be finished while it goes on.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._cuts: tuple[int, ...] = ()  # as in `Trace`, but counted from the prompt's last token
        self._states: tuple[Tensor, ...] = ()
        self._sums: tuple[Tensor, ...] = ()

    def add(self, states: Tensor, answer: Completion) -> None:
        """`states` is (steps, layers, state types, hidden)."""
        at, self.steps = self.steps, self.steps + len(states)
        if at <= answer.start < self.steps:
            self._cuts, self._states, self._sums = (answer.start,), (states[answer.start - at].clone(),), ()
        if self._cuts[:1] != (answer.start,) or at > self._cuts[-1] + 1:
            return
        wanted, last = _cuts(answer), min(self.steps - 1, answer.end)
        for cut in sorted(cut for cut in wanted | {last} if self._cuts[-1] < cut <= last):
            total = states[self._cuts[-1] + 1 - at : cut + 1 - at].sum(0, dtype=torch.float32)
            if self._cuts[-1] not in wanted:  # It only marked how far the last call had come.
                total += self._sums[-1]
                self._cuts, self._states, self._sums = self._cuts[:-1], self._states[:-1], self._sums[:-1]
            self._cuts += (cut,)
            self._states += (states[cut - at].clone(),)
            self._sums += (total,)

    def finish(self, rest: Trace, answer: Completion) -> Trace | None:
        """The content's trace. `rest` has the states that were not added, and every step's statistics.

        None if a span turned out to start or end among steps that are gone.
        """
        content = rest.window(answer.start, answer.end)
        if not self.steps:
            return content
        self.add(rest.states, answer)
        if not _cuts(answer) <= set(self._cuts) or self._cuts[0] != answer.start:
            return None
        kept = self._cuts.index(answer.end) + 1
        states = torch.stack(self._states[:kept])
        return content._replace(
            states=states,
            cuts=tuple(cut - answer.start for cut in self._cuts[:kept]),
            sums=torch.stack(self._sums[: kept - 1]) if kept > 1 else states[:0],
        )


def _cuts(answer: Completion) -> set[int]:
    return {answer.start + edge for claim in answer.claims for edge in (claim.start, claim.end)}
