"""A call on tensors that require gradients. Its backward pass is the kernel's own vjp.

That is a kernel too, and so comes back here when autograd asks for a graph of it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._calls import rebinding, trees
from .._calls.cache import Cache
from .._calls.kernel import Kernel
from .._calls.specialise import Call, Function
from .._core import LeafKind, Recording
from .._gradients.transforms import Derivative
from .._tracing import error


def call(kernel: Cache, given: Call) -> Any:
    # Results are of the first array's kind, and an ndarray has no version for autograd to check.
    leaves = [
        torch.from_numpy(np.array(leaf)) if type(leaf) is np.ndarray else leaf
        for leaf in trees.leaves(given)
    ]
    node = _Node(kernel, trees.with_leaves(given, leaves))
    results = _Function.apply(node, *filter(torch.is_tensor, leaves))
    return _filled(node.result, results)


class _Hole:
    """Where a tensor was."""


def _emptied(tree: Any) -> Any:
    leaves = trees.leaves(tree)
    return trees.with_leaves(tree, [_Hole if torch.is_tensor(x) else x for x in leaves])


def _filled(tree: Any, tensors: Any, *, keeps_others: bool = True) -> Any:
    remaining = iter(tensors)
    leaves = [
        next(remaining) if leaf is _Hole else leaf if keeps_others else None
        for leaf in trees.leaves(tree)
    ]
    return trees.with_leaves(tree, leaves)


class _Node:
    """One call. It holds no tensor of that call: autograd keeps those, and frees them."""

    def __init__(self, kernel: Cache, given: Call) -> None:
        self.kernel, self.arguments = kernel, _emptied(given)
        self.result: Any = None
        self._captured: list[Any] = []

    def forward(self, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        # With gradients on, a captured tensor that requires them is refused, and not overlooked.
        with torch.enable_grad():
            variant, recording, self._captured = self._look_up(tensors)
            if writes := variant.plan.writes:
                raise error(
                    RuntimeError,
                    f"the kernel writes '{writes[0].name}', which autograd cannot follow",
                    "return new arrays, or call the kernel under torch.no_grad()",
                )
            result = variant.run(recording, variant.runner)
        self.result = _emptied(result)
        # Autograd would not know that a result is a view of an argument, or of another result.
        taken = {each.untyped_storage().data_ptr() for each in tensors}
        results = []
        for each in filter(torch.is_tensor, trees.leaves(result)):
            address = each.untyped_storage().data_ptr()
            results.append(each.clone() if address in taken else each)
            taken.add(address)
        return tuple(results)

    def _look_up(self, tensors: tuple[Any, ...]) -> tuple[Any, Recording, list[Any]]:
        """The compiled form, and the state of the arrays and plain values that it captures."""
        plain = _filled(self.arguments, [each.detach() for each in tensors])
        variant, recording = self.kernel._variant_for(plain)
        state: list[Any] = []
        for leaf in range(len(trees.leaves(plain)), len(recording)):
            kind, value, _, array, _ = recording.leaf(leaf)
            if kind is LeafKind.ARRAY:
                is_counted = torch.is_tensor(value) and not value.is_inference()
                state.append((array.ctypes.data, value._version if is_counted else None))
            elif isinstance(value, int | float | complex | str | np.generic | None):
                state.append(repr(value))
        return variant, recording, state

    def backward(self, tensors: tuple[Any, ...], needed: Any, cotangents: Any) -> list[Any]:
        if self._captured and self._look_up(tensors)[2] != self._captured:
            raise error(
                RuntimeError,
                f"what '{self.kernel._function.name}' captures has changed since its forward pass",
                "change it after backward(), or pass it to the kernel as an argument",
            )
        args, kwargs = _filled(self.arguments, tensors)
        flags = _filled(self.arguments, needed, keeps_others=False)
        by_key: dict[Any, Any] = dict([*enumerate(flags.args), *flags.kwargs.items()])
        wrt = tuple(key for key, flag in by_key.items() if any(trees.leaves(flag)))
        cotangent = _filled(self.result, cotangents, keeps_others=False)
        found = _pull_back(self.kernel, wrt)(cotangent, *args, **kwargs)
        # The other arguments' flags stand in for their gradients, to give the whole one form.
        gradients = by_key | dict(zip(wrt, found, strict=True))
        pairs = zip(trees.leaves(gradients), trees.leaves(by_key), strict=True)
        return [gradient if flag else None for gradient, flag in pairs if flag is not None]


class _PullBack:
    """A vjp that takes its cotangent by position, so that it can have a vjp in turn."""

    def __init__(self, function: Function, wrt: tuple[Any, ...]) -> None:
        self.__name__ = f"{function.name}_vjp"
        self._function, self._wrt = function, wrt

    def __call__(self, cotangent: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])

        def of_chosen(chosen: list[Any]) -> Any:
            values = arguments | dict(zip(self._wrt, chosen, strict=True))
            given = Call(args, kwargs).with_values(list(values.values()))
            return self._function.run_traced(rebinding.current(), given)

        return Derivative(of_chosen, "vjp", 0)(
            [arguments[k] for k in self._wrt], cotangent=cotangent
        )


def _pull_back(kernel: Cache, wrt: tuple[Any, ...]) -> Kernel:
    known: dict[tuple[Any, ...], Kernel] = vars(kernel).setdefault("_pull_backs", {})
    if wrt not in known:
        known[wrt] = Kernel(_PullBack(kernel._function, wrt), kernel._target)
    return known[wrt]


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, node: _Node, *tensors: Any) -> tuple[Any, ...]:
        context.node = node
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return node.forward(tensors)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        needed = context.needs_input_grad[1:]
        return None, *context.node.backward(context.saved_tensors, needed, cotangents)
