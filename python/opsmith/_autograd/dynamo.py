"""What torch.compile traces in place of a kernel's call."""

from __future__ import annotations

import uuid
from typing import Any

import torch
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy

from .._calls import device_arrays, foreign, host_arrays
from .._calls.cache import Cache
from .._core import Dispatcher
from . import custom_op

_NUMBERS = (bool, int, float, str, torch.SymInt, torch.SymFloat)

#: Graphs name kernels by text. It is new in each process, as PyTorch caches graphs on disk.
_kernels: dict[str, Cache] = {}


def call(kernel: Cache, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One node of the graph if the graph can hold the arguments, or else a break in it."""
    if _fits_a_graph((args, kwargs)):
        return _node(_name_of(kernel, id(kernel)), *args, **kwargs)
    return _outside_graph(kernel, *args, **kwargs)


def _fits_a_graph(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        items = value.values() if isinstance(value, dict) else value
        return all(_fits_a_graph(item) for item in items)
    return value is None or isinstance(value, (torch.Tensor, *_NUMBERS))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(kernel: Cache, identity: int) -> str:
    """Asking for the identity has made Dynamo guard on it."""
    name: str = vars(kernel).setdefault("_graph_name", f"{kernel._function.name}-{uuid.uuid4()}")
    _kernels[name] = kernel
    return name


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _node(name: str, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _with_plain_containers((args, kwargs))
    if torch._guards.detect_fake_mode((args, kwargs)) is None:  # The graph runs as it is.
        return _outside_graph(_kernels[name], *args, **kwargs)
    return custom_op.call(_kernels[name], args, kwargs)


def _with_plain_containers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_plain_containers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = map(_with_plain_containers, value)
        return list(items) if isinstance(value, list) else tuple(items)
    return value


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_graph(kernel: Cache, /, *args: Any, **kwargs: Any) -> Any:
    return Dispatcher.__call__(kernel, *args, **kwargs)


def _hide_call_path() -> None:
    """After a break, the call is made from C++, and Dynamo would compile what that calls back."""
    own = [
        each
        for module in (foreign, host_arrays, device_arrays)
        for each in vars(module).values()
        if getattr(each, "__module__", None) == module.__name__
    ]
    methods = [member for each in own if isinstance(each, type) for member in vars(each).values()]
    for member in (Cache._miss, *own, *methods):
        if hasattr(member, "__code__"):
            skip = FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
            set_code_exec_strategy(member.__code__, skip)


_hide_call_path()
