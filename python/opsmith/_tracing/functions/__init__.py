"""NumPy's functions on tracers. Each takes the arguments of its namesake, and registers itself."""

from . import (
    contractions,
    creation,
    joining,
    lookups,
    mapping,
    matrices,
    numerics,
    padding,
    reductions,
    satellites,
    selections,
    shapes,
    ufunc_methods,
)

__all__ = [
    "contractions",
    "creation",
    "joining",
    "lookups",
    "mapping",
    "matrices",
    "numerics",
    "padding",
    "reductions",
    "satellites",
    "selections",
    "shapes",
    "ufunc_methods",
]
