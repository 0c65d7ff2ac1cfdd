"""Times kernels with symbolic sizes against those specialised for the same arrays.

"automatic" is a kernel that has been called with other lengths of the leading axis. "leading" is
built with a name for that axis, and "all" with names for every axis that the formula leaves open.
"""

import argparse
import statistics
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

import opsmith as om

from . import engines, timing
from .workloads import GROUPS, Workload

#: Sizes that are written into a formula.
FIXED = {"rotary": {32, 64}}
ROUNDS = 5


def built(work: Workload, arrays: list[np.ndarray], sizes: Collection[int]) -> Any:
    """Axes of the same length get the same name."""
    shapes = [[f"n{size}" if size in sizes else size for size in x.shape] for x in arrays]
    return engines.opsmith_kernel(work).build(*map(om.spec, shapes, (x.dtype for x in arrays)))


def generalised(work: Workload, arrays: list[np.ndarray]) -> Any:
    kernel, leading = engines.opsmith_kernel(work), len(arrays[0])
    for length in (leading + 1, leading + 2):
        kernel(*(np.resize(x, [length if n == leading else n for n in x.shape]) for x in arrays))
    compiles = kernel.cache_info().compiles
    kernel(*arrays)
    if kernel.cache_info().compiles != compiles:
        raise RuntimeError(f"{work.name} was specialised for a third length")
    return kernel


def times(work: Workload) -> list[float]:
    arrays = work.arrays()
    open_sizes = {size for x in arrays for size in x.shape} - {1} - FIXED.get(work.name, set())
    kernels: list[Callable[..., Any]] = [
        engines.opsmith_kernel(work),
        generalised(work, arrays),
        built(work, arrays, {len(arrays[0])}),
        built(work, arrays, open_sizes),
    ]
    for kernel in kernels[1:]:
        work.check(kernel)
    # Taking turns spreads the machine's noise evenly.
    rounds = [[timing.median(partial(k, *arrays), 0.03) for k in kernels] for _ in range(ROUNDS)]
    return [min(each) for each in zip(*rounds, strict=True)]


def main() -> None:
    workloads = {work.name: work for work in GROUPS["fused"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads, default=workloads, metavar="NAME")
    names = parser.parse_args().only

    def cells(ratios: list[float]) -> str:
        return "".join(f"{ratio:10.2f}x" for ratio in ratios)

    print(f"{'':20}{'specialised, ms':>16}{'automatic':>11}{'leading':>11}{'all':>11}")
    rows = []
    for name in names:
        specialised, *others = times(workloads[name])
        rows.append([time / specialised for time in others])
        print(f"{name:20}{specialised * 1e3:16.3f}{cells(rows[-1])}", flush=True)
    for label, summary in [("geometric mean", statistics.geometric_mean), ("worst", max)]:
        print(f"{label:36}{cells(list(map(summary, zip(*rows, strict=True))))}")


if __name__ == "__main__":
    main()
