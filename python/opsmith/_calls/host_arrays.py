"""Arrays of other libraries in host memory: how to read them, and give results of their kind."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core


class RefusedError(Exception):
    """Why a value cannot be read, and what to do about it."""

    def __init__(self, description: str, remedy: str, kind: type[Exception] = TypeError) -> None:
        super().__init__(description)
        self.description, self.remedy, self.kind = description, remedy, kind


class Adopted:
    """An array seen through an ndarray. The call path calls the methods; these ones suit NumPy."""

    #: Set if a kernel must not write it.
    write_refusal: RefusedError | None = None
    #: The ordinal of the CUDA device that holds it, or -1.
    device = -1

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def note_write(self) -> None:
        """Called before a kernel writes the array."""

    def allocate(self, dtype: np.dtype[Any], shape: Any, strides: Any) -> Adopted:
        """Memory for a result of the same kind."""
        return Adopted(_core.new_array(dtype, shape, strides))

    def result(self, is_scalar: bool) -> Any:
        """What the caller receives, once a kernel has filled an allocation."""
        return self.array[()] if is_scalar else self.array

    def view(self, view: NDArray[Any]) -> Any:
        """What the caller receives for a view of `array`."""
        return view


class TensorAdoption(Adopted):
    """A PyTorch tensor."""

    def __init__(self, tensor: Any) -> None:
        self.torch = sys.modules["torch"]
        self.tensor = tensor
        plain = tensor.detach() if tensor.requires_grad else tensor
        if plain.is_conj() or plain.is_neg():
            self.tensor = plain = plain.resolve_conj().resolve_neg()
            self.write_refusal = RefusedError(
                "a lazily conjugated or negated tensor",
                "update the result of its resolve_conj().resolve_neg()",
            )
        self.describe(plain)

    def describe(self, plain: Any) -> None:
        if plain.dtype is self.torch.bfloat16:
            self.array = np.from_dlpack(plain.view(self.torch.int16)).view(bfloat16())
        else:
            self.array = np.from_dlpack(plain)

    def note_write(self) -> None:
        self.torch.autograd.graph.increment_version(self.tensor)

    def allocate(self, dtype: np.dtype[Any], shape: Any, strides: Any) -> Adopted:
        steps = [stride // dtype.itemsize for stride in strides]
        element = getattr(self.torch, dtype.name)
        device = self.tensor.device
        return type(self)(self.torch.empty_strided(shape, steps, dtype=element, device=device))

    def result(self, is_scalar: bool) -> Any:
        return self.tensor

    def view(self, view: NDArray[Any]) -> Any:
        if view.size == 0 or any(stride < 0 for stride in view.strides):  # PyTorch has no such view
            return self.dense_copy(view)
        base = self.tensor
        if view.dtype != self.array.dtype:
            if view.dtype != self.array.real.dtype:
                return self.reinterpreted(view)
            base = self.torch.view_as_real(base)
        offset = (view.ctypes.data - self.array.ctypes.data) // view.itemsize
        steps = [stride // view.itemsize for stride in view.strides]
        return base.as_strided(view.shape, steps, base.storage_offset() + offset)

    def dense_copy(self, view: NDArray[Any]) -> Any:
        dense = view.copy()
        copy = self.allocate(dense.dtype, dense.shape, dense.strides)
        copy.array[...] = dense
        return copy.result(is_scalar=False)

    def reinterpreted(self, view: NDArray[Any]) -> Any:
        return self.torch.from_dlpack(view)


class JaxArray(Adopted):
    write_refusal = RefusedError(
        "a JAX array, which is immutable", "return a new array, or pass a NumPy array to update"
    )

    def __init__(self, array: NDArray[Any], place: Any) -> None:
        super().__init__(array)
        self.place = place

    def allocate(self, dtype: np.dtype[Any], shape: Any, strides: Any) -> Adopted:
        return JaxArray(_core.new_array(dtype, shape, strides), self.place)

    def result(self, is_scalar: bool) -> Any:
        return self.view(self.array)

    def view(self, view: NDArray[Any]) -> Any:
        jax = sys.modules["jax"]
        with jax.enable_x64(True):  # By default JAX would narrow 64-bit types.
            return jax.device_put(view, self.place)


class StandardArray(Adopted):
    """An array of a library that follows the array API standard."""

    def __init__(self, array: NDArray[Any], namespace: Any) -> None:
        super().__init__(array)
        self.namespace = namespace

    def allocate(self, dtype: np.dtype[Any], shape: Any, strides: Any) -> Adopted:
        return StandardArray(_core.new_array(dtype, shape, strides), self.namespace)

    def result(self, is_scalar: bool) -> Any:
        return self.view(self.array)

    def view(self, view: NDArray[Any]) -> Any:
        return self.namespace.from_dlpack(view)


def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise RefusedError("of dtype bfloat16", "install the ml_dtypes package") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
