"""Turns NumPy calls into a stage graph. These names run a trace.

    with Trace("scale") as trace:
        n = declare.size("n", 100, minimum=2)
        x = declare.array("x", np.dtype("float32"), (n,), (4,))
        outcome = finish([function(x, declare.scalar("factor", 0.5))])
    compile(trace.graph)  # valid wherever all of trace.conditions hold

Trace
    The graph being built, and its conditions. `current()` is the active one or None.
declare
    Gives it sizes, scalars and arrays as arguments.
Tracer
    The base class of every traced value: `Array` and `SymbolicInt`, which stands for a Python int.
finish
    Ends a trace, and describes what the function returned as an `Outcome`.
twin
    Maps the value of a global or builtin to its tracing twin; anything else comes back as it is.
    `original` undoes it.
error
    An exception that gives a cause, the user's line (`user_location`) and a remedy.
    A `refusal` is one that NumPy would not raise; under `refusals_enforced` it cannot be caught.
compute, axis, sum, max, min, prod, where
    Index notation.
as_float, widened, narrowed, math_function, lowest
    What library operators need beyond NumPy: control of half precision, and the core's functions.

Code that builds stages of its own, as scripts and gradients do, also imports from the modules.
"""

# These register what they implement.
from . import builtin_twins, conversions, functions, methods, operators  # noqa: F401
from .array import Array
from .dtypes import lowest
from .elementwise import math_function
from .errors import attributed_to, error, refusal, refusals_enforced, user_location
from .notation import axis, compute, max, min, prod, sum, where
from .operands import as_float, narrowed, widened
from .results import Argument, Constant, Leaf, NewArray, Outcome, Result, ViewOf, finish
from .sizes import Size, SymbolicInt
from .trace import Trace, current
from .tracer import Traced, Tracer
from .twins import original, twin

__all__ = [
    "Argument",
    "Array",
    "Constant",
    "Leaf",
    "NewArray",
    "Outcome",
    "Result",
    "Size",
    "SymbolicInt",
    "Trace",
    "Traced",
    "Tracer",
    "ViewOf",
    "as_float",
    "attributed_to",
    "axis",
    "compute",
    "current",
    "error",
    "finish",
    "lowest",
    "math_function",
    "max",
    "min",
    "narrowed",
    "original",
    "prod",
    "refusal",
    "refusals_enforced",
    "sum",
    "twin",
    "user_location",
    "where",
    "widened",
]
