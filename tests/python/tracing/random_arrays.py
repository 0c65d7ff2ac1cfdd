"""Arrays with awkward values in awkward places in memory."""

import ctypes
import math
import mmap
from dataclasses import dataclass

import numpy as np
from comparison import COMPLEX, FLOATS

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]
MAGNITUDES = [
    1e-45,
    1e-28,
    2e-8,
    1e-7,
    0.1,
    0.3,
    1 / 7,
    47,
    110,
    2049,
    65519,
    65520,
    1e12,
    4e24,
    3e38,
]
#: A stride that takes the offsets of a few rows past what int32 holds.
FAR = 2**29 + 3

_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def random_values(rng, shape, dtype, flavour):
    """Small numbers, among which "special" puts NaN and the like, and "wild" all magnitudes."""
    if dtype in COMPLEX:
        return (rng.integers(-3, 4, shape) + 1j * rng.integers(-3, 4, shape)).astype(dtype)
    values = rng.integers(-4, 5, shape)
    if dtype.kind == "b":
        return np.asarray(values > 0)
    if dtype in FLOATS:
        values = values / rng.choice([1, 2])
        rare = SPECIAL + [*MAGNITUDES, *(-size for size in MAGNITUDES)] * (flavour == "wild")
    else:
        info = np.iinfo(dtype)
        rare = np.array([info.min, info.min + 1, info.max - 5, info.max, info.max // 3], dtype)
    with np.errstate(all="ignore"):
        values = np.asarray(values).astype(dtype)
        share = {"small": 0, "special": 0.05, "wild": 0.5}[flavour]
        return np.where(
            rng.random(shape) < share, np.asarray(rng.choice(rare, shape)).astype(dtype), values
        )


def fenced_memory(size, at_end):
    """Bytes whose start or end touches a page that may not be accessed."""
    page = mmap.PAGESIZE
    body = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, body + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, page + body):
        if _protect(memory.ctypes.data + offset, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    first = page + (body - size if at_end else 0)
    return memory[first : first + size]


@dataclass
class Placement:
    """How to lay out an array, whatever its sizes."""

    order: list[int]
    steps: list[int]
    #: Bytes after each element, and before the first: either can leave the elements unaligned.
    gap: int
    shift: int
    at_end: bool
    far_apart: bool

    @classmethod
    def draw(cls, random, rank):
        is_dense = random.random() < 0.5
        order = list(range(rank))
        if random.random() < 0.35:
            random.shuffle(order)
        return cls(
            order,
            [1 if is_dense else random.choice([1, 1, -1, 2, -2, 3]) for _ in range(rank)],
            gap=0 if is_dense else random.choice([0, 0, 0, 1]),
            shift=random.choice([0, 0, 0, 1]),
            at_end=random.random() < 0.7,
            far_apart=not is_dense and random.random() < 0.1,
        )

    def place(self, values):
        strides, step = [0] * values.ndim, values.itemsize + self.gap
        for axis in reversed(self.order):
            if self.far_apart and axis == self.order[0] and values.shape[axis] <= 5:
                step = FAR // abs(self.steps[axis]) + 1
            strides[axis] = step * self.steps[axis]
            step = abs(strides[axis]) * max(values.shape[axis], 1)
        spans = [stride * max(n - 1, 0) for stride, n in zip(strides, values.shape, strict=True)]
        size = self.shift + sum(map(abs, spans)) + values.itemsize
        first = self.shift - sum(span for span in spans if span < 0)
        memory = fenced_memory(size, self.at_end)
        array = np.ndarray(values.shape, values.dtype, memory, first, strides)
        array[...] = values
        return array


def is_tame(value):
    """Whether sums and products of such numbers are exact, in any order and with or without FMA."""
    array = np.asarray(value)
    if array.dtype in COMPLEX:
        return bool(np.isfinite(array).all()) and is_tame(array.real) and is_tame(array.imag)
    numbers = np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0)
    if not (np.abs(numbers) <= 32).all() or (numbers * 4 % 1).any():
        return False
    return math.fsum(np.abs(numbers).ravel()) < 2**14
