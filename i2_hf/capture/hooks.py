"""Forward hooks that last for one call and see only the thread that set them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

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


def first_tensor(output: Any) -> Tensor | None:
    """A module's main output, whether it returns a tensor or a tuple that starts with one."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) else None
