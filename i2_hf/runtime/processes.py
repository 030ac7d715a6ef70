"""The processes of one `accelerate launch` or `torchrun`. Without a launcher there is one."""

from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import torch

Value = TypeVar("Value")

# The first to finish its rows waits for the last. A process that dies is noticed at once.
_PATIENCE = timedelta(days=7)


def count() -> int:
    return int(_state().num_processes)


def index() -> int:
    return int(_state().process_index)


def is_main() -> bool:
    return index() == 0


def device() -> "torch.device":
    """This process's own."""
    found: torch.device = _state().device
    return found


def gather(value: Value) -> list[Value]:
    """Every process's `value`. All of them must call this, in the same order."""
    import torch.distributed as dist

    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value, _group())
    return values


def broadcast(value: Value | None, sender: int) -> Value:
    import torch.distributed as dist

    values: list[Any] = [value]
    dist.broadcast_object_list(values, sender, _group())
    received: Value = values[0]
    return received


def leave() -> None:
    _state().destroy_process_group()


def _state() -> Any:
    """The first call joins this process to the others."""
    import torch
    from accelerate import PartialState

    return PartialState(cpu=not torch.accelerator.is_available())


@cache
def _group() -> Any:
    """On the CPU, so that no accelerator's memory or watchdog is involved."""
    import torch.distributed as dist

    return dist.new_group(backend="gloo", timeout=_PATIENCE)
