"""How each library runs a workload."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from .workloads import Workload

#: Each engine, and the package that it needs.
PACKAGES = {
    "numpy": "numpy",
    "torch": "torch",
    "inductor": "torch",
    "jax": "jax",
    "opsmith": "opsmith",
}


def installed() -> list[str]:
    return [engine for engine, package in PACKAGES.items() if find_spec(package)]


def can_run(engine: str, work: Workload) -> bool:
    return work.peers is None or engine in (*work.peers, "opsmith")


def opsmith_kernel(work: Workload) -> Any:
    import opsmith

    return opsmith.kernel(work.spelled("opsmith", opsmith, np))


def prepare(engine: str, work: Workload) -> Callable[[], Any]:
    """A call that runs the workload once, to completion, on the engine's own kind of array."""
    arrays = work.arrays()
    if engine == "numpy":
        return partial(work.spelled("numpy", np, np), *arrays)
    if engine == "opsmith":
        return partial(opsmith_kernel(work), *arrays)
    if engine == "jax":
        import jax

        jitted = jax.jit(work.spelled("jax", jax, jax.numpy))
        on_device = [jax.device_put(array) for array in arrays]
        return lambda: jax.block_until_ready(jitted(*on_device))
    import torch

    torch.set_grad_enabled(False)
    function = work.spelled("torch", torch, torch)
    if engine == "inductor":
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    return partial(function, *map(torch.from_numpy, arrays))
