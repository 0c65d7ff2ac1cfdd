"""NumPy's functions on tracers. Each takes the arguments of its namesake, and registers itself."""

from . import (  # noqa: F401
    contractions,
    creation,
    differences,
    einsum,
    joining,
    lookups,
    mapping,
    matrices,
    norms,
    numerics,
    padding,
    ranges,
    reductions,
    satellites,
    selections,
    shapes,
    statistics,
    ufunc_methods,
)
