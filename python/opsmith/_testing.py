"""Hooks for opsmith's own tests and benchmarks."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from ._calls.kernel import Kernel
from ._core import (
    Executable,
    Graph,
    Interpreter,
    Precision,
    allocator_stats,
    reset_peak,
    thread_count,
)

__all__ = [
    "allocator_stats",
    "for_machine",
    "interpreted",
    "reset_peak",
    "thread_count",
    "with_loop_tiles",
    "with_schedule",
]


def interpreted(function: Callable[..., Any], *, float64: bool = False) -> Kernel:
    """A kernel that runs on the interpreter and compiles nothing."""
    precision = Precision.FLOAT64 if float64 else Precision.DECLARED
    return Kernel(function, None, partial(Interpreter, precision=precision))


def for_machine(function: Callable[..., Any], machine: str) -> Kernel:
    """A kernel for "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64".

    Call it only if this CPU can run that code; `build(...).source(form)` works anywhere.
    """
    return Kernel(function, None, partial(Executable, machine=machine))


def with_schedule(function: Callable[..., Any], schedule: str) -> Kernel:
    """A kernel that follows the text of a `source("schedule")`."""
    return Kernel(function, None, partial(Executable, schedule=schedule))


def with_loop_tiles(function: Callable[..., Any], **tiles: int) -> Kernel:
    """A kernel whose scripts have other settings than the planner's, such as tiny tiles."""

    def compile_twice(graph: Graph) -> Executable:
        schedules = json.loads(Executable(graph).source("schedule"))
        for part in schedules["parts"]:
            part["loops"].update(tiles)
        return Executable(graph, schedule=json.dumps(schedules))

    return Kernel(function, None, compile_twice)
