"""Forward hooks that last for one call and see only the thread that set them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

# PyTorch numbers its hooks from a shared counter that has no lock of its own.
_REGISTRATION = threading.Lock()


@contextmanager
def watch(modules: Sequence[nn.Module], on_output: Callable[[int, Any], None]) -> Iterator[None]:
    """Call `on_output(index, output)` whenever this thread runs one of `modules`."""
    thread = threading.get_ident()

    def hook_for(index: int) -> Callable[..., None]:
        def hook(_module: nn.Module, _inputs: Any, output: Any) -> None:
            if threading.get_ident() == thread:
                on_output(index, output)

        return hook

    with _REGISTRATION:
        handles = [module.register_forward_hook(hook_for(i)) for i, module in enumerate(modules)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


@contextmanager
def contiguous_input(module: nn.Module | None) -> Iterator[None]:
    """Hand `module` a contiguous input.

    An output head gets a slice of the last positions. Once its weight is frozen, PyTorch multiplies
    such a slice row by row, and in bfloat16 copies the whole weight for each row.
    """

    def hook(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        # `contiguous()` would leave a single row's strides as they are.
        return tuple(x.clone(memory_format=torch.contiguous_format) for x in inputs)

    with _REGISTRATION:
        handle = module.register_forward_pre_hook(hook) if module else nullcontext()
    with handle:
        yield


def first_tensor(output: Any) -> Tensor | None:
    """A module's main output, whether it returns a tensor or a tuple that starts with one."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) else None
