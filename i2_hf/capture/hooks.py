"""Forward hooks that last for one call and see only the thread that set them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn

# PyTorch numbers its hooks from a shared counter that has no lock of its own.
_REGISTRATION = threading.Lock()


@contextmanager
def watch(
    modules: Sequence[nn.Module], on_value: Callable[[int, Any], None], inputs: bool = False
) -> Iterator[None]:
    """Call `on_value(index, output)` whenever this thread runs one of `modules`; or with its `inputs`."""
    thread = threading.get_ident()

    def register(index: int, module: nn.Module) -> Any:
        def tell(value: Any) -> None:
            if threading.get_ident() == thread:
                on_value(index, value)

        if inputs:
            return module.register_forward_pre_hook(
                lambda _, args, kwargs: tell((*args, *kwargs.values())), with_kwargs=True
            )
        return module.register_forward_hook(lambda _, __, output: tell(output))

    with _REGISTRATION:
        handles = [register(index, module) for index, module in enumerate(modules)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


class _Wiretap(threading.local):
    """Each thread's listener on one module."""

    listener: Callable[[Any], None] | None = None


class _Patch:
    """A module's `forward`, wrapped for as long as any thread listens."""

    def __init__(self, module: nn.Module) -> None:
        inner, wiretap = module.forward, _Wiretap()
        self.module, self.own, self.wiretap, self.users = module, vars(module).get("forward"), wiretap, 0

        @wraps(inner)
        def forward(*args: Any, **kwargs: Any) -> Any:
            output = inner(*args, **kwargs)
            if wiretap.listener is not None:
                wiretap.listener(output)
            return output

        module.forward = forward

    def undo(self) -> None:
        del self.module.forward
        if self.own is not None:
            self.module.forward = self.own


_PATCHES: dict[nn.Module, _Patch] = {}


@contextmanager
def watch_compiled(modules: Sequence[nn.Module], on_output: Callable[[int, Any], None]) -> Iterator[None]:
    """`watch`, for a model that runs compiled. `on_output` becomes part of the graph.

    Compiled code overlooks a new hook, but it notices a new `forward`. It then compiles once more,
    and keeps both graphs.
    """
    with _REGISTRATION:
        for index, module in enumerate(modules):
            patch = _PATCHES[module] = _PATCHES.get(module) or _Patch(module)
            patch.users += 1
            patch.wiretap.listener = partial(on_output, index)
    try:
        yield
    finally:
        with _REGISTRATION:
            for patch in [_PATCHES[module] for module in modules]:
                patch.users -= 1
                patch.wiretap.listener = None
                if not patch.users:
                    _PATCHES.pop(patch.module).undo()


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
