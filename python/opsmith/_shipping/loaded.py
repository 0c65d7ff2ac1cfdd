"""Runs a saved kernel where its Python function does not exist."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._calls import settings
from .._calls.built import BuiltKernel
from .._calls.cache import needs_autograd
from .._calls.device_arrays import DeviceArray
from .._calls.kernel import kernel
from .._calls.numbers import Policy
from .._calls.plan import Plan, Write
from .._calls.spec import Spec
from .._calls.specialise import Call, Function
from .._calls.targets import Compiled, Placement, place, placement_of
from .._core import Executable, Expr, Fetch, LeafKind, Recording, Variant
from .._tracing import error
from . import archive
from .archive import Saved
from .interface import FROM_ARGUMENTS, Interface, named_leaves


def load(path: str | os.PathLike[str], *, target: str | None = None) -> LoadedKernel:
    """Compiles the kernel that `save` wrote to `path`, for this machine.

    Such a file is a program: load only those that you trust.
    """
    with open(os.fspath(path), "rb") as file:
        return LoadedKernel(archive.read(file, repr(os.fspath(path))), target)


def _unpickled(data: bytes, target: str | None) -> LoadedKernel:
    return LoadedKernel(archive.read(io.BytesIO(data), "the pickle"), target)


class _Absent:
    """Has the name and the parameters of a function that is not here."""

    def __init__(self, interface: Interface) -> None:
        self.__name__, self.__signature__ = interface.name, interface.signature

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        cause = f"{self.__name__} was loaded from a file, so it cannot be traced"
        raise error(TypeError, cause, "call it outside any kernel, or use its Python function")


@kernel
def _returned(result: Any) -> Any:
    return result


class LoadedKernel(BuiltKernel):
    """A built kernel that has one graph, and no function to trace for another."""

    def __init__(self, saved: Saved, target: str | None) -> None:
        self._saved = saved
        self._layouts = {each.slot: each for each in saved.interface.graph.arguments()}
        self._tables = [
            (slot, np.frombuffer(data, np.uint8).copy())
            for slot, data in saved.interface.tables.items()
        ]
        super().__init__(
            Function(_Absent(saved.interface)), saved.interface.call, target, Executable
        )
        self.__signature__ = saved.interface.signature

    def __reduce__(self) -> tuple[Any, ...]:
        data = io.BytesIO()
        archive.write(self, data)
        return _unpickled, (data.getvalue(), self._target)

    def _interface(self, *, copies_results: bool) -> Interface:
        if copies_results:
            cause = f"{self.__name__} returns a view, or an array that is not new or not in C order"
            raise error(ValueError, cause, "export the kernel that it was saved from")
        return self._saved.interface

    def _first_runner(self, call: Call) -> Compiled:
        return self._compiled_for(Placement(settings.check_target(self._target)))

    def _compiled_for(self, placement: Placement) -> Compiled:
        interface, processor, schedule = self._saved
        self._compiles += 1
        here = placement.processor()
        # Tuning may have gone on since it was saved.
        is_tuned = _core.recorded_schedule(interface.graph.write(), here, _core.thread_count())
        if processor == here and not is_tuned:
            # This release's passes may leave other stages than those that the schedule names.
            with contextlib.suppress(ValueError):
                return placement.compile(interface.graph, schedule)
        return placement.compile(interface.graph)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if needs_autograd((args, kwargs)):
            cause = f"{self.__name__} was loaded from a file, so it has no gradient"
            raise error(RuntimeError, cause, "call it under torch.no_grad(), or use its function")
        variant, recording = self._variant_for(self._normalise(args, kwargs))
        result = variant.run(recording, variant.runner)
        out = self._function.split_out(kwargs)[1]
        return result if out is None else _returned(result, out=out)

    def _normalise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        args, kwargs = super()._normalise(args, kwargs)
        return self._conformed(Call(args, self._function.split_out(kwargs)[0]))

    def _conformed(self, call: Call) -> Call:
        """The call, with a copy in C order of each array that is only read and has another."""
        self._policy(call)
        interface = self._saved.interface
        arrays = {operand.name for operand in interface.arguments}
        leaves = {n: Recording((x,), {}).leaf(0) for n, x in named_leaves(self._function, call)}
        written = {
            operand.name: leaves[operand.name][3]
            for operand in interface.arguments
            if operand.first_write is not None and leaves[operand.name][0] is LeafKind.ARRAY
        }
        written |= {
            op.name: array for op, array in interface.captured if op.first_write is not None
        }

        def conformed(value: Any, name: str) -> Any:
            kind, _, _, array, adopted = leaves[name]
            if kind is not LeafKind.ARRAY:
                return np.asarray(value) if name in arrays else value
            if name not in arrays:
                return array[()]
            if name in written and adopted is not None and (refusal := adopted.write_refusal):
                raise error(
                    refusal.kind,
                    f"the kernel writes '{name}', {refusal.description}",
                    refusal.remedy,
                )
            if name in written and not (array.flags.c_contiguous and array.flags.writeable):
                raise self._misfit(
                    ValueError, f"to update '{name}', which must be writable and in C order"
                )
            if array.flags.c_contiguous:
                return value
            if any(_core.may_share_elements(array, target) for target in written.values()):
                raise self._misfit(
                    ValueError, f"for '{name}' apart from the arrays that it updates"
                )
            if isinstance(adopted, DeviceArray):
                return adopted.dense_copy(array)
            dense = array.copy()
            if adopted is None:
                return dense
            copy = adopted.allocate(dense.dtype, dense.shape, dense.strides)
            copy.array[...] = dense
            return copy.result(is_scalar=False)

        return self._mapped(conformed, call)

    def _compile(self, call: Call, policy: Policy) -> tuple[Variant, Recording]:
        recording = Recording(*call)
        plan, others = self._plan(call, recording), self._variants
        placement = place(self._target, recording, plan)
        known = [self._runner, *(each.runner for each in others)]
        fitting = (r for r in known if isinstance(r, Compiled) and placement_of(r) == placement)
        variant = Variant(recording, plan, next(fitting, None) or self._compiled_for(placement))
        self._keep(variant)
        if self._find(recording := Recording(*call)) is variant:
            return variant, recording
        self._variants = others
        interface = self._saved.interface
        needs = [repr(condition) for condition in interface.roots[: interface.condition_count]]
        needs += ["separate arrays in C order"] * (not needs or bool(variant.plan.writes))
        raise self._misfit(ValueError, f"for other arguments: it needs {', and '.join(needs)}")

    def _plan(self, call: Call, recording: Recording) -> Plan:
        """Adds the defaults and the captured arrays to the recording."""
        interface = self._saved.interface
        graph = interface.graph
        leaves = {name: leaf for leaf, (name, _) in enumerate(named_leaves(self._function, call))}

        def add_leaf(value: Any) -> int:
            recording.follow(Fetch.ROOT, 0, value)
            return len(recording) - 1

        leaves |= {n: add_leaf(x) for n, x in self._leaves(call).items() if n not in leaves}
        in_slot = {operand.slot: leaves[operand.name] for operand in interface.arguments}
        in_slot |= {operand.slot: add_leaf(array) for operand, array in interface.captured}
        plan = Plan(graph.slot_count, list(interface.roots), interface.condition_count)
        plan.tables, plan.arrays, plan.tree = self._tables, interface.results, interface.tree
        plan.outputs = [
            each._replace(source=in_slot[each.source]) if each.kind in FROM_ARGUMENTS else each
            for each in interface.outputs
        ]

        def expect(first: int, values: Sequence[Expr]) -> None:
            for number, value in enumerate(values, first):
                if value.constant is None:
                    plan.derived.append((number, plan.add_roots(graph, [value])))
                else:
                    plan.fixed.append((number, int(value.constant)))

        plan.last_uses = [0] * len(recording)
        for name, slot, first_write, last_use in interface.operands:
            leaf, layout = in_slot[slot], self._layouts[slot]
            _, _, first, array, _ = recording.leaf(leaf)
            if array is None:
                raise self._misfit(TypeError, f"for '{name}' as an array")
            parts = range(1 + (array.dtype.kind == "c"))
            plan.passed += [(slot + part, first, part * array.itemsize // 2) for part in parts]
            expect(first + 1, [*layout.shape, *layout.strides])
            plan.last_uses[leaf] = last_use
            if first_write is not None:
                plan.writes.append(Write(leaf, True, False, first_write, name))
        self._plan_numbers(plan, recording, leaves)
        plan.fixed.sort()
        return plan

    def _plan_numbers(self, plan: Plan, recording: Recording, leaves: dict[str, int]) -> None:
        interface = self._saved.interface
        saved, unbound = self._leaves(interface.call), dict(interface.sizes)
        for name, leaf in leaves.items():
            kind, value, first, _, _ = recording.leaf(leaf)
            if isinstance(like := saved[name], Spec):
                for number, size in enumerate(like.shape, first + 1):
                    if isinstance(size, str) and size in unbound:
                        plan.passed.append((unbound.pop(size), number, 0))
                        plan.bounded.append((number, 0, _core.MAX_SYMBOLIC_SIZE))
            elif kind in (LeafKind.SCALAR, LeafKind.INT):
                numbers = range(first, first + 1 + np.iscomplexobj(value))
                if name in interface.scalars:
                    plan.passed += [(interface.scalars[name] + n - first, n, 0) for n in numbers]
                    continue
                if repr(value) != repr(like):
                    raise error(
                        ValueError,
                        f"{self.__name__} was saved with '{name}' left at {like!r}, "
                        f"and was given {value!r}",
                        f"give '{name}' to build, so that it can vary, and save the kernel again",
                    )
                plan.fixed += [(number, recording.number(number)) for number in numbers]

    def _misfit(self, kind: type[Exception], difference: str) -> Exception:
        remedy = "pass what it was built for, or build and save it again"
        return error(kind, f"{self.__name__} was built {difference}", remedy)
