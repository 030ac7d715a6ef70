"""The processes of one `accelerate launch` or `torchrun`. Without a launcher there is one."""

import os
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

Value = TypeVar("Value")

# The first to finish its rows waits for the last. A process that dies is noticed at once.
_PATIENCE = timedelta(days=7)


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def index() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def is_main() -> bool:
    return index() == 0


def device() -> torch.device:
    """This process's own. The first call joins it to the others."""
    from accelerate import PartialState

    own: torch.device = PartialState(cpu=not torch.accelerator.is_available()).device
    return own


def gather(value: Value) -> list[Value]:
    """Every process's `value`. All of them must call this, in the same order."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value, _group())
    return values


def broadcast(value: Value | None, sender: int) -> Value:
    values: list[Any] = [value]
    dist.broadcast_object_list(values, sender, _group(), torch.device("cpu"))
    received: Value = values[0]
    return received


def leave() -> None:
    if count() > 1 and dist.is_initialized():
        dist.destroy_process_group()


@cache
def _group() -> Any:
    """On the CPU, so that no accelerator's memory or watchdog is involved."""
    if not dist.is_initialized():
        device()
    return dist.new_group(backend="gloo", timeout=_PATIENCE)
