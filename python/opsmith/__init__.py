"""A tensor-kernel compiler: plain NumPy or index notation in, fused and vectorised code out."""

import importlib as _importlib
import typing as _typing

from ._calls.kernel import kernel
from ._calls.spec import spec
from ._calls.verify import verify
from ._composite import load_composite
from ._gradients import custom_vjp, grad, stop_gradient, value_and_grad, vjp
from ._tracing import axis, compute, max, min, prod, sum, where

if _typing.TYPE_CHECKING:
    from . import ops
    from ._calls.profile import profile
    from ._scripts import script
    from ._shipping.loaded import load
    from ._tuning import tune

__all__ = [
    "axis",
    "compute",
    "custom_vjp",
    "grad",
    "kernel",
    "load",
    "load_composite",
    "max",
    "min",
    "ops",
    "prod",
    "profile",
    "script",
    "spec",
    "stop_gradient",
    "sum",
    "tune",
    "value_and_grad",
    "verify",
    "vjp",
    "where",
]


def __getattr__(name: str) -> object:
    """Loads these on first use, to keep the import quick."""
    if name == "ops":
        return _importlib.import_module(".ops", __name__)
    homes = {
        "load": "._shipping.loaded",
        "profile": "._calls.profile",
        "script": "._scripts",
        "tune": "._tuning",
    }
    if home := homes.get(name):
        return getattr(_importlib.import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
