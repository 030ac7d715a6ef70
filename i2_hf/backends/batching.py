"""Batches of rows of similar length, within a token budget, that shrink when memory runs out."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from i2_hf.runtime.progress import progress_bar

Result = TypeVar("Result")

MAX_ROWS = 256


@dataclass(frozen=True)
class Limits:
    """How much is done at once. The defaults keep a CPU's work near its caches."""

    batch_tokens: int = 16_384  # a batch's rows times its longest
    pass_tokens: int = 2_048  # fed in one pass
    padding_tokens: int = 64  # in one pass; past that, another pass is cheaper
    logit_steps: int = 128  # positions whose logits exist at one time
    statistic_steps: int = 4  # of those, the ones that are copied to float32 at one time


def limits_for(model: Any, device: torch.device) -> Limits:
    """On an accelerator, half the free memory is for the cache and a fifth each for a pass and its logits."""
    if device.type == "cpu":
        return Limits()
    limits = Limits(pass_tokens=16_384, padding_tokens=2_048, logit_steps=2_048, statistic_steps=512)
    if (free := free_memory(device)) is None:
        return limits
    config, size = model.config.get_text_config(), model.dtype.itemsize
    heads = getattr(config, "num_attention_heads", 1)
    cached = 2 * config.num_hidden_layers * config.hidden_size * size
    cached = cached * (getattr(config, "num_key_value_heads", None) or heads) // heads
    # A layer's activations are some 24 states wide, and the statistics copy the logits twice.
    activations, logits = 24 * config.hidden_size * size, config.vocab_size * (size + 8)
    return replace(
        limits,
        batch_tokens=max(1, free // 2 // cached),
        pass_tokens=max(1, min(limits.pass_tokens, free // 5 // activations)),
        logit_steps=max(1, min(limits.logit_steps, free // 5 // logits)),
    )


def free_memory(device: torch.device) -> int | None:
    """In bytes, with what PyTorch holds but does not use. None where the device does not tell."""
    api = torch.get_device_module(device)
    if hasattr(api, "mem_get_info"):
        return int(api.mem_get_info(device)[0] + api.memory_reserved(device) - api.memory_allocated(device))
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return None


def run_batched(
    function: Callable[[list[int]], list[Result]],
    lengths: Sequence[int],
    budget: int,
    prompts: Sequence[list[int]] | None = None,
    max_rows: int = MAX_ROWS,
) -> Iterator[dict[int, Result]]:
    """Call `function` on batches of row numbers, and yield each batch's results by row.

    The longest rows go first, so that a run that cannot fit fails at its start. Rows with equal
    `prompts` stay together where they fit.
    """
    by_prompt = defaultdict(list)
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        by_prompt[hash(tuple(prompts[row])) if prompts else row].append(row)
    groups = deque(by_prompt.values())
    while groups:
        longest = max(lengths[rows[0]] for rows in islice(groups, 2))  # The first may be a group's rest.
        size = max(1, min(max_rows, budget // longest))
        batch = groups[0][:size]
        for rows in islice(groups, 1, None):
            if len(batch) + len(rows) > size:
                break
            batch += rows
        try:
            results = function(batch)
        except (RuntimeError, MemoryError) as error:
            if len(batch) == 1 or not _out_of_memory(error):
                raise
            budget = len(batch) // 2 * longest
            continue
        yield dict(zip(batch, results, strict=True))
        for _ in batch:
            del groups[0][0]
            if not groups[0]:
                groups.popleft()


def gather(
    function: Callable[[list[int]], list[Result]], lengths: Sequence[int], budget: int, label: str = ""
) -> list[Result]:
    """All the results of `run_batched`, in the rows' order. With a `label` there is a progress bar."""
    results: dict[int, Result] = {}
    with progress_bar(label, len(lengths) if label else 0) as progress:
        for batch in run_batched(function, lengths, budget):
            results |= batch
            progress.update(len(batch))
    return [results[row] for row in range(len(lengths))]


def pad_left(rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
    """Ids and attention mask, both (rows, longest). The mask hides the padding, so any id does."""
    width = max(map(len, rows))
    ids = torch.tensor([[0] * (width - len(row)) + row for row in rows], dtype=torch.long)
    return ids, (torch.arange(width, 0, -1) <= torch.tensor([[len(row)] for row in rows])).long()


def _out_of_memory(error: Exception) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )
