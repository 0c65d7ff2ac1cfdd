"""Chooses where a kernel runs, and compiles it for there."""

from __future__ import annotations

import ctypes
import functools
import glob
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

from .._core import (
    Executable,
    GpuExecutable,
    Graph,
    LeafKind,
    OutputKind,
    Recording,
    Runner,
    describe_device,
    describe_processor,
)
from .._tracing import error
from . import settings
from .plan import Plan

Backend = Callable[[Graph], Runner]
Compiled = Executable | GpuExecutable

#: If not zero, the most threads that a block of any GPU has. For tests.
block_threads = 0


@functools.cache
def load_nvrtc() -> None:
    """Opens NVIDIA's wheel of it, if there is one, which the dynamic loader would not find."""
    package = importlib.util.find_spec("nvidia")
    for folder in (package and package.submodule_search_locations) or ():
        for pattern in ("*/lib/libnvrtc-builtins.so.*", "*/lib/libnvrtc.so.*"):
            for library in glob.glob(pattern, root_dir=folder):
                ctypes.CDLL(f"{folder}/{library}")


class Placement(NamedTuple):
    """Where a kernel runs, and which of its arrays are there already."""

    target: str
    #: A CUDA ordinal, or -1 for the usual device.
    device: int = -1
    device_slots: frozenset[int] = frozenset()

    def on_host_arrays(self) -> Placement:
        return self._replace(device_slots=frozenset())

    def processor(self) -> str:
        """What its tuning records are filed under."""
        if self.target == "cpu":
            return describe_processor(None)
        return describe_device(self.target, self.device, block_threads)

    def compile(self, graph: Graph, schedule: str | None = None, *, reuse: bool = True) -> Compiled:
        """With `reuse`, through the tuning records and the disk cache."""
        if self.target == "cpu":
            return Executable(graph, schedule=schedule, reuse=reuse)
        if self.target == "cuda":
            load_nvrtc()
        slots = set(self.device_slots)
        return GpuExecutable(
            graph, self.target, self.device, slots, block_threads, schedule or "", reuse
        )


def placement_of(runner: Compiled) -> Placement:
    if isinstance(runner, Executable):
        return Placement("cpu")
    return Placement(runner.target, runner.ordinal, frozenset(runner.device_slots))


def place(target: str | None, recording: Recording, plan: Plan) -> Placement:
    """On `target`, else the arrays' device, else OPSMITH_TARGET."""
    leaves = [recording.leaf(index) for index in range(len(recording))]
    arrays = [(first, adopted) for kind, _, first, _, adopted in leaves if kind is LeafKind.ARRAY]
    on_gpu = {first: each.device for first, each in arrays if each and each.device >= 0}
    chosen = settings.check_target(target or ("cuda" if on_gpu else None))
    if not on_gpu:
        return Placement(chosen)
    if chosen != "cuda":
        cause = f"a kernel for {chosen} was given an array on a GPU"
        raise error(ValueError, cause, "move the array to the CPU, or leave the target out")
    if len(devices := set(on_gpu.values())) > 1:
        cause = f"the arrays are on different GPUs: {sorted(devices)}"
        raise error(ValueError, cause, "move them all to one")
    slots = {slot for slot, number, _ in plan.passed if number in on_gpu}
    if arrays[0][0] in on_gpu:
        numbers = {each.source for each in plan.outputs if each.kind is OutputKind.NUMBER}
        for position, result in enumerate(plan.arrays):
            if position not in numbers:
                slots.update(range(result.slot, result.slot + result.parts))
    return Placement(chosen, devices.pop(), frozenset(slots))


def compile_for(
    target: str | None, backend: Backend, graph: Graph, recording: Recording, plan: Plan
) -> Runner:
    """Any `backend` but the usual one serves the CPU, whatever the target."""
    if backend is Executable:
        return place(target, recording, plan).compile(graph)
    place("cpu", recording, plan)
    return backend(graph)
