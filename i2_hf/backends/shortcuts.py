"""Try our shortcuts on a model once, and keep those that give what one plain pass gives.

Some models ignore the attention mask or the position ids, or keep a state outside their cache.
"""

import copy
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import pad

from i2_hf.backends.batching import pad_left
from i2_hf.backends.prefill import prefill
from i2_hf.backends.runner import Caching, Runner
from i2_hf.backends.taps import refusal, sample_ids

# The last states before the logits, (steps, hidden) -> the logits, (steps, vocabulary).
Head = Callable[[Runner, Tensor], Tensor]

_SAMPLE_TOKENS = 18
# Relative errors. Half precision, quantisation and a GPU's kernels round otherwise for each shape.
_EXACT, _ROUGH = 5e-4, 0.15


class ReferencePass:
    """One plain pass over a few tokens, as the reference. Use it under `torch.no_grad()`."""

    def __init__(self, runner: Runner) -> None:
        count = int(min(_SAMPLE_TOKENS, runner.context_length or _SAMPLE_TOKENS, runner.rope.limit))
        self.runner, self.tokens = copy.copy(runner), sample_ids(runner.model, count)
        ids, mask = pad_left([self.tokens])
        [self.states], [self.final], output = runner.run_to_final(ids, mask, count, logits_to_keep=0)
        self.logits = output.logits[0]

        model, on_cpu = runner.model, runner.device.type == "cpu"
        rounded = getattr(model, "is_quantized", False) or torch.is_autocast_enabled("cpu")
        self.tolerance = _EXACT if on_cpu and model.dtype.itemsize >= 4 and not rounded else _ROUGH

    def caching(self) -> Caching:
        """Raises ModelError for a model whose tokens see later ones."""
        # First its own cache, which its `generate` uses: that may forget tokens that a plain pass sees.
        if self._passes(Caching.ONE_ROW):
            return next(filter(self._passes, (Caching.SHARED, Caching.PADDED)), Caching.ONE_ROW)
        half = len(self.tokens) // 2
        states, output = self.runner.run(*pad_left([self.tokens[:half]]), half, use_cache=False)
        if self._error(states[0], output.logits[0], list(range(half))) > _ROUGH:
            raise refusal(self.runner.model, "its tokens see later ones, so it is no decoder")
        return Caching.NONE

    def head(self) -> Head | None:
        """A way to get the logits after the pass, a few at a time."""
        for head in (_linear_head, _own_head):
            with suppress(Exception):
                if head(self.runner, self.final).float().equal(self.logits.float()):
                    return head
        return None

    def _passes(self, caching: Caching) -> bool:
        try:
            return self._decodes(caching)
        except Exception:  # A model fails in its own way at what it was not written for.
            return False

    def _decodes(self, caching: Caching) -> bool:
        """Feed starts of the sample, drop the first and reverse the others, and take one more step."""
        runner = self.runner
        runner.caching = caching
        cuts = (9, 7, 4, 1) if caching >= Caching.PADDED else (1,)
        lengths = [max(1, len(self.tokens) - cut) for cut in cuts]
        fed = prefill(runner, [self.tokens[:length] for length in lengths], room=1)
        rows = list(range(len(lengths) - 1, 0, -1)) or [0]
        if len(lengths) > 1:
            fed.cache.reorder_cache(torch.tensor(rows))
        steps, mask = [lengths[row] for row in rows], pad(fed.mask[rows], (0, 1), value=1)
        ids = torch.tensor([[self.tokens[step]] for step in steps])
        states, output = runner.run(ids, mask, 1, cache=fed.cache, use_cache=True)
        errors = (
            self._error(fed.states, fed.logits, [length - 1 for length in lengths]),
            self._error(states[:, 0], output.logits[:, -1], steps),
        )
        return not any(error > self.tolerance for error in errors)  # An overflow is found where it matters.

    def _error(self, states: Tensor, logits: Tensor, steps: list[int]) -> float:
        """The median over `steps`: rounding alone may send a token to other experts."""
        possible = self.logits[steps] > -1e4
        both = [x.float().where(possible, torch.nan) for x in (logits, self.logits[steps])]
        pairs = [(x - x.nanmean(1, keepdim=True)).nan_to_num() for x in both], (states, self.states[steps])
        errors = [(a - b).flatten(1).float().norm(dim=1) / b.flatten(1).float().norm(dim=1) for a, b in pairs]
        return max(float(error.median()) for error in errors)


def _linear_head(runner: Runner, final: Tensor) -> Tensor:
    logits: Tensor = runner.model.get_output_embeddings()(final[None])[0]
    return logits


def _own_head(runner: Runner, final: Tensor) -> Tensor:
    """For a model that scales or caps its logits: a pass over one token, with its last states replaced."""
    with runner.watch([runner.final.module], lambda *_: final[None]):
        logits: Tensor = runner.forward(*pad_left([[0]]), logits_to_keep=0, use_cache=False).logits[0]
    return logits
