"""Hooks that last for one call, and that act only on the thread that set them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn

# Takes the module's index and its output. What it returns, unless that is None, replaces the output.
Hook = Callable[[int, Any], Any]

# PyTorch numbers its hooks from a shared counter that has no lock of its own.
_REGISTRATION = threading.Lock()
_UNCOMPILED = "_torchdynamo_orig_callable"


@contextmanager
def watch(modules: Sequence[nn.Module], hook: Hook, inputs: bool = False) -> Iterator[None]:
    """Call `hook` whenever this thread has run one of `modules`; or before, with its `inputs`."""
    mine = _on_this_thread(hook)

    def register(index: int, module: nn.Module) -> Any:
        if inputs:
            return module.register_forward_pre_hook(
                lambda _, args, kwargs: mine(index, (*args, *kwargs.values())), with_kwargs=True
            )
        return module.register_forward_hook(lambda _, __, output: mine(index, output))

    with ExitStack() as handles:
        with _REGISTRATION:
            for index, module in enumerate(modules):
                handles.enter_context(register(index, module))
        yield


@contextmanager
def watch_compiled(modules: Sequence[nn.Module], hook: Hook) -> Iterator[None]:
    """`watch`, for a model that runs compiled. `hook` becomes part of the graph.

    Compiled code overlooks a new hook, but it notices a new `forward`. It then compiles once more,
    and keeps both graphs.
    """
    with ExitStack() as patches:
        for index, module in enumerate(modules):
            state = patches.enter_context(_patched(module, "forward"))
            patches.callback(setattr, state, "hooks", state.hooks)
            state.hooks += (partial(hook, index),)
        yield


def compiled_calls(modules: Sequence[nn.Module]) -> list[tuple[nn.Module, str]]:
    """Where `modules` enter compiled code: each a module and the name of its attribute."""
    names = ("forward", "_compiled_call_impl")  # `torch.compile` and `Module.compile`
    return [(m, name) for m in modules for name in names if hasattr(vars(m).get(name), _UNCOMPILED)]


@contextmanager
def eagerly(calls: Sequence[tuple[nn.Module, str]]) -> Iterator[None]:
    """Let this thread step around `compiled_calls`. `torch.compiler.set_stance` would do it for all."""
    with ExitStack() as patches:
        for call in calls:
            state = patches.enter_context(_patched(*call))
            patches.callback(setattr, state, "eager", state.eager)
            state.eager = True
        yield


@contextmanager
def holding(lock: threading.RLock, modules: Sequence[nn.Module]) -> Iterator[None]:
    """Let this thread hold `lock` for as long as it runs one of `modules`."""

    def acquire(*_: Any) -> None:
        lock.acquire()

    release = _on_this_thread(lambda *_: lock.release())
    with ExitStack() as handles:
        with _REGISTRATION:
            for module in modules:
                handles.enter_context(module.register_forward_pre_hook(_on_this_thread(acquire)))
                handles.enter_context(module.register_forward_hook(release, always_call=True))
        yield


@contextmanager
def contiguous_input(module: nn.Module | None) -> Iterator[None]:
    """Hand `module` a contiguous input.

    An output head gets a slice of the last positions. Once its weight is frozen, PyTorch multiplies
    such a slice row by row, and in bfloat16 copies the whole weight for each row.
    """

    def hook(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        # `contiguous()` would leave a single row's strides as they are.
        return tuple(x.clone(memory_format=torch.contiguous_format) for x in inputs)

    with ExitStack() as handles:
        if module is not None:
            with _REGISTRATION:
                handles.enter_context(module.register_forward_pre_hook(_on_this_thread(hook)))
        yield


def first_tensor(output: Any) -> Tensor | None:
    """A module's main output, whether it returns a tensor or a tuple that starts with one."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) else None


def _on_this_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    def call(*args: Any) -> Any:
        # Another thread may be compiling the model, and its graph must not hold our hook.
        if torch.compiler.is_dynamo_compiling() or threading.get_ident() != thread:
            return None
        return function(*args)

    return call


class _ThreadState(threading.local):
    """What each thread wants of one patched method."""

    hooks: tuple[Callable[[Any], Any], ...] = ()
    eager = False


class _Patch:
    """A module's method, wrapped for as long as any thread uses it."""

    def __init__(self, module: nn.Module, name: str) -> None:
        inner, state = getattr(module, name), _ThreadState()
        uncompiled = getattr(inner, _UNCOMPILED, inner)
        self.module, self.name = module, name
        self.replaced = vars(module).get(name)
        self.state, self.users = state, 0

        @wraps(inner)
        def call(*args: Any, **kwargs: Any) -> Any:
            output = (uncompiled if state.eager else inner)(*args, **kwargs)
            for hook in state.hooks:
                replacement = hook(output)
                output = output if replacement is None else replacement
            return output

        vars(module)[name] = call

    def undo(self) -> None:
        if self.replaced is None:
            del vars(self.module)[self.name]
        else:
            vars(self.module)[self.name] = self.replaced


_PATCHES: dict[tuple[nn.Module, str], _Patch] = {}


@contextmanager
def _patched(module: nn.Module, name: str) -> Iterator[_ThreadState]:
    with _REGISTRATION:
        patch = _PATCHES[module, name] = _PATCHES.get((module, name)) or _Patch(module, name)
        patch.users += 1
    try:
        yield patch.state
    finally:
        with _REGISTRATION:
            patch.users -= 1
            if not patch.users:
                _PATCHES.pop((module, name)).undo()
