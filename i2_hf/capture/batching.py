"""Batches of rows of similar length, within a token budget, that shrink when memory runs out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

MAX_ROWS = 256
# Decoding holds only keys and values per token. A teacher-forced pass holds logits as well.
DECODING_TOKENS, REPLAY_TOKENS = 16_384, 2_048


def run_batched(
    function: Callable[[list[int]], list[Result]], lengths: Sequence[int], budget: int
) -> Iterator[dict[int, Result]]:
    """Call `function` on batches of row numbers, and yield each batch's results by row.

    The longest rows go first, so that a run that cannot fit fails at its start.
    """
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    while order:
        longest = lengths[order[0]]
        batch = order[: max(1, min(MAX_ROWS, budget // longest))]
        try:
            results = function(batch)
        except (RuntimeError, MemoryError) as error:
            if len(batch) == 1 or not _out_of_memory(error):
                raise
            budget = len(batch) // 2 * longest
            continue
        yield dict(zip(batch, results, strict=True))
        del order[: len(batch)]


def gather(
    function: Callable[[list[int]], list[Result]],
    lengths: Sequence[int],
    budget: int,
    on_batch: Callable[[int], object] | None = None,
) -> list[Result]:
    """All the results of `run_batched`, in the rows' order. `on_batch` is told each batch's size."""
    results: dict[int, Result] = {}
    for batch in run_batched(function, lengths, budget):
        results |= batch
        if on_batch:
            on_batch(len(batch))
    return [results[row] for row in range(len(lengths))]


def concatenate(parts: Iterable[Tensor]) -> Tensor:
    """`torch.cat` for the results of many batches, which lets go of each at once.

    Small tensors that outlive their batch fragment the heap: kept in a list, those of 20,000 rows cost 2 GB.
    """
    buffer, last = bytearray(), None
    for last in parts:
        buffer += last.detach().cpu().numpy().tobytes()
    if last is None:
        raise ValueError("There are no rows.")
    return torch.frombuffer(buffer, dtype=last.dtype).view(-1, *last.shape[1:]).to(last.device)


def _out_of_memory(error: Exception) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )
