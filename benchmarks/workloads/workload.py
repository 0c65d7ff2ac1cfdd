"""What a workload is: one formula, its inputs, and each library's best spelling of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Inputs = Callable[[np.random.Generator], list[np.ndarray]]


@dataclass(frozen=True)
class Workload:
    name: str
    #: `formula(xp, *arrays)`, where `xp` is numpy, torch or jax.numpy.
    formula: Callable[..., Any]
    inputs: Inputs
    #: Per library, a spelling `f(library, *arrays)` that is timed instead of the formula.
    native: dict[str, Callable[..., Any]] = field(default_factory=dict)
    #: The engines that are timed beside opsmith; None for all.
    peers: tuple[str, ...] | None = None
    #: False if only the shapes of the inputs matter.
    reads_inputs: bool = True
    #: How long each engine is timed for in a round.
    seconds: float = 0.3

    def arrays(self) -> list[np.ndarray]:
        return self.inputs(np.random.default_rng(0))

    def spelled(self, name: str, library: Any, xp: Any) -> Callable[..., Any]:
        """A function of the arrays alone, as a user of that library would write it."""
        function = self.native.get(name, self.formula)
        first = library if name in self.native else xp
        return lambda *arrays: function(first, *arrays)

    def check(self, function: Callable[..., Any]) -> None:
        """Compares results and updated arguments with NumPy's types and its float64 values."""
        arrays = self.arrays()
        found = outcome(function, arrays)
        plain = self.spelled("reference", np, np)
        typed = outcome(plain, self.arrays())
        exact = outcome(plain, [_widest(array) for array in self.arrays()])
        for got, like, want in zip(found, typed, exact, strict=True):
            np.testing.assert_equal((got.dtype, got.shape), (like.dtype, like.shape))
            if got.dtype.kind not in "fc":
                np.testing.assert_array_equal(got, like)
                continue
            precision = np.finfo(got.dtype).bits
            tolerance = {16: 2e-3, 32: 2e-5, 64: 1e-10}[precision]
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def results_of(returned: Any) -> list[np.ndarray]:
    if returned is None:
        return []
    return [np.asarray(each) for each in (returned if type(returned) is tuple else [returned])]


def outcome(function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results of a call, then its arguments as it left them."""
    return [*results_of(function(*arrays)), *arrays]


def _widest(array: np.ndarray) -> np.ndarray:
    return array.astype(np.result_type(array, np.float64)) if array.dtype.kind in "fc" else array


def normal(
    *shapes: tuple[int, ...], dtype: str = "float32", mean: float = 0.0, sigma: float = 1.0
) -> Inputs:
    return lambda rng: [rng.normal(mean, sigma, shape).astype(dtype) for shape in shapes]


def positive(*shapes: tuple[int, ...], dtype: str = "float32") -> Inputs:
    return normal(*shapes, dtype=dtype, mean=1.0, sigma=0.1)
