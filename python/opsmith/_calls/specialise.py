"""Traces a function for one call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import Graph, Recording
from .._tracing import Trace, error
from . import rebinding, results
from .history import Key, Track
from .inputs import Inputs
from .numbers import Policy
from .overlap import Sharing
from .plan import Plan

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def with_values(self, values: list[Any]) -> Call:
        """The same call with other values: the positional ones, then the keywords'."""
        count = len(self.args)
        return Call(tuple(values[:count]), dict(zip(self.kwargs, values[count:], strict=True)))


class Function:
    """The callable behind a kernel, and what it takes."""

    def __init__(self, callable_: Callable[..., Any]) -> None:
        self.callable = callable_
        named: Any = getattr(callable_, "func", callable_)
        self.name = str(getattr(named, "__name__", type(named).__name__))
        self.signature = _signature(callable_, follow_wrapped=False)
        # A decorator's wrapper may take anything, and pass it on.
        is_wrapper = hasattr(callable_, "__wrapped__")
        described = _signature(callable_, follow_wrapped=True) if is_wrapper else self.signature
        self.described = described
        self.has_own_out = "out" in described.parameters or "out" in self.signature.parameters
        self._names = [p.name for p in described.parameters.values() if p.kind in _POSITIONAL]

    def keywords(self) -> tuple[str | None, ...]:
        """The keyword that can stand for each positional argument."""
        positional = [p for p in self.signature.parameters.values() if p.kind in _POSITIONAL]
        return tuple(p.name if p.kind is p.POSITIONAL_OR_KEYWORD else None for p in positional)

    def named_arguments(self, call: Call) -> list[tuple[Any, str]]:
        extra = (f"args[{i}]" for i in range(len(call.args) - len(self._names)))
        positional = zip(call.args, [*self._names, *extra], strict=False)
        return [*positional, *((value, name) for name, value in call.kwargs.items())]

    def split_out(self, kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The function's own keywords, and `out=`."""
        own = dict(kwargs)
        return own, None if self.has_own_out else own.pop("out", None)

    def bind(self, call: Call) -> inspect.BoundArguments:
        try:
            return self.signature.bind(*call.args, **self.split_out(call.kwargs)[0])
        except TypeError as mismatch:
            remedy = f"call it as {self.name}{self.signature}"
            if "target" in call.kwargs and "target" not in self.signature.parameters:
                remedy = "give target= to opsmith.kernel or to build"
            raise error(TypeError, f"{self.name}(): {mismatch}", remedy) from None

    def run_traced(self, rebinder: rebinding.Rebinder, call: Call) -> Any:
        kwargs, out = self.split_out(call.kwargs)
        result = rebinder.root(self.callable)(*call.args, **kwargs)
        return result if out is None else results.store(result, out)


def _signature(callable_: Callable[..., Any], *, follow_wrapped: bool) -> inspect.Signature:
    try:
        return inspect.signature(callable_, follow_wrapped=follow_wrapped)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


class Specialisation(NamedTuple):
    graph: Graph
    recording: Recording
    plan: Plan
    #: For the history.
    tracks: dict[Key, Track]
    causes: list[str]


def specialise(function: Function, call: Call, policy: Policy) -> Specialisation:
    """Traces until nothing more is learnt about overlap, or about values that must be known."""
    function.bind(call)
    sharing = Sharing()
    while True:
        recording = Recording(*call)
        with Trace(function.name) as trace:
            inputs = Inputs(trace, recording, policy, sharing)
            numbers = inputs.numbers
            try:
                returned = _run(function, call, rebinding.Rebinder(recording, inputs))
            except Exception:
                if not (suspects := numbers.suspects()):
                    raise
                # Python may need a real number where a symbol stands. If the fault is another,
                # it comes again, and its message has real sizes.
                policy = policy._replace(needed=policy.needed | suspects)
                continue
            if needed := numbers.needed():
                policy = policy._replace(needed=policy.needed | needed)
                continue
            if merged := numbers.merged():
                policy = policy._replace(merged={**policy.merged, **merged})
                continue
            must_repeat = sharing.learn(inputs.operands)
            inputs.check_writes()
            if not must_repeat:
                plan = inputs.complete_plan()
                returned.add_to(plan, trace, inputs)
                return Specialisation(
                    trace.graph, recording, plan, numbers.tracks, numbers.causes()
                )


def _run(function: Function, call: Call, rebinder: rebinding.Rebinder) -> results.Returned:
    with rebinder.running():
        values = [rebinder.argument(*named) for named in function.named_arguments(call)]
        result = function.run_traced(rebinder, call.with_values(values))
        rebinder.check_side_effects()
        return results.Returned(result)
