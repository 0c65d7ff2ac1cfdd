"""The least time that this machine could take over a workload.

That is the longer of two times. One is to read the inputs and write the results, measured on
buffers of those very sizes, so that caches help as much as they can help the workload. The other is
to do its arithmetic at the measured peak of multiply-adds. A division or a maths function counts as
one operation, so a workload that is full of them cannot come near its limit.
"""

import ctypes
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import timing
from .workloads import Workload
from .workloads.workload import results_of

_ALIGNMENT = 64
_BYTES_PER_RUN = 64 << 20


@dataclass(frozen=True)
class Demand:
    read_bytes: int
    written_bytes: int
    #: In float32 operations; one on float64 counts twice, as half as many fit in a vector.
    operations: int


class Limit(NamedTuple):
    """The least times, in seconds, for a workload's bytes and for its operations."""

    memory: float
    arithmetic: float


def demand(work: Workload) -> Demand:
    """What the formula asks for, found by running it with NumPy."""
    operations = 0

    class Counted(np.ndarray):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
            nonlocal operations
            kwargs = {name: viewed(value, np.ndarray) for name, value in kwargs.items()}
            result = getattr(ufunc, method)(*viewed(args, np.ndarray), **kwargs)
            terms = np.asarray(args[0] if method == "reduce" else result)
            if terms.dtype.kind in "fc":
                per_element = 2 * args[0].shape[-1] if ufunc is np.matmul else 1
                operations += terms.size * per_element * max(terms.itemsize // 4, 1)
            return viewed(result, Counted)

        def __array_function__(self, *call: Any) -> Any:
            return viewed(super().__array_function__(*call), Counted)

    def viewed(value: Any, kind: type[np.ndarray]) -> Any:
        if type(value) is tuple:
            return tuple(viewed(each, kind) for each in value)
        return value.view(kind) if isinstance(value, np.ndarray) else value

    arrays = work.arrays()
    written = results_of(work.formula(np, *viewed(tuple(arrays), Counted)))
    pairs = zip(arrays, work.arrays(), strict=True)
    written += [after for after, before in pairs if _differs(after, before)]
    read_bytes = sum(array.nbytes for array in arrays) if work.reads_inputs else 0
    return Demand(read_bytes, sum(array.nbytes for array in written), operations)


def _differs(after: np.ndarray, before: np.ndarray) -> bool:
    # Allowing for NaN is much slower, and seldom needed.
    return not np.array_equal(after, before) and not np.array_equal(after, before, equal_nan=True)


class Machine:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._probes = _compile_probes()
        steps = ctypes.c_int64(1_000_000)
        run = partial(self._probes.multiply_add, steps, threads)
        #: float32 operations in a second.
        self.peak: float = run() / timing.best(run, 0.5)

    def streaming_time(self, read_bytes: int, written_bytes: int) -> float:
        """On all threads, with whichever kind of store is faster."""
        repeats = max(_BYTES_PER_RUN // (read_bytes + written_bytes), 1)
        source, target = _buffer(read_bytes), _buffer(written_bytes)
        stream = partial(
            self._probes.stream,
            ctypes.c_void_p(source.ctypes.data),
            ctypes.c_int64(read_bytes),
            ctypes.c_void_p(target.ctypes.data),
            ctypes.c_int64(written_bytes),
        )
        runs = [
            partial(stream, ctypes.c_bool(bypass_cache), self._threads, repeats)
            for bypass_cache in (False, True)
        ]
        return min(timing.best(run, 0.1) for run in runs) / repeats

    def limit(self, needs: Demand) -> Limit:
        memory = self.streaming_time(needs.read_bytes, needs.written_bytes)
        return Limit(memory, needs.operations / self.peak)


def _buffer(size: int) -> np.ndarray:
    padded = np.ones(size + _ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % _ALIGNMENT :]


def _compile_probes() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".cpp")
    flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "limits.so")
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, *flags, "-shared", "-fPIC", source, "-o", library], check=True)
        probes = ctypes.CDLL(library)
    probes.multiply_add.restype = ctypes.c_double
    return probes
