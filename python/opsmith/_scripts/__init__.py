"""Translates Python's loops, from their source, into a script of the stage graph.

A front end with source of its own calls `translate(Source(definition, file), names, *args)` while
tracing, where `definition` is an `ast.FunctionDef` and `names(name)` gives a global or raises
KeyError. The function is never executed. Arrays go in and come out as the tracer's, and arguments
that it writes are updated. A global may be a constant, an array, `range`, a `twin` of a NumPy or
`math` function or of a builtin, a Python function to inline, or an `Intrinsic`.

source
    The syntax that is allowed, and which names are live where.
values, emitter
    A script's scalars and arrays, and the script being built.
indexing, arithmetic, functions
    What can be done with those.
scope, cells, sharing, rotation
    Names; those that outlive the loop or branch that assigns them; and the arrays that they hold.
expressions, iteration, statements
    The walk over a function.
function
    `opsmith.script`.
"""

from .function import script, translate
from .functions import Intrinsic
from .source import Source

__all__ = ["Intrinsic", "Source", "script", "translate"]
