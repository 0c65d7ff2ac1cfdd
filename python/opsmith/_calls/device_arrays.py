"""Arrays in the memory of a CUDA device. Their `array` only describes it, and must not be read."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._tracing.layouts import dense_strides
from .host_arrays import Adopted, RefusedError, TensorAdoption, bfloat16

DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13
#: DLPack's number for the default stream.
_LEGACY_STREAM = 1
#: In place of a stream that we cannot use. The kernel then runs on the default one, and is awaited.
FOREIGN_STREAM = -1
#: NumPy's kinds, by DLPack's type codes.
_KINDS = {0: "i", 1: "u", 2: "f", 4: "V", 5: "c", 6: "b"}


def _described(capsule: Any) -> tuple[NDArray[Any], int]:
    """The array in a DLPack capsule, and its device."""
    address, device, code, bits, shape, steps = _core.describe_dlpack(capsule)
    if code not in _KINDS or bits % 8:
        raise BufferError(f"its DLPack type has code {code} and {bits} bits")
    dtype = bfloat16() if _KINDS[code] == "V" else np.dtype(f"{_KINDS[code]}{bits // 8}")
    if steps is None:
        strides = dense_strides(shape, dtype.itemsize, None)
    else:
        strides = tuple(step * dtype.itemsize for step in steps)
    return _core.array_at(address, dtype, shape, strides, capsule), device


class DeviceArray(Adopted):
    """Of any library. It is a DLPack producer itself, through which results reach that library."""

    stream = FOREIGN_STREAM

    def __init__(self, array: NDArray[Any], device: int, namespace: Any = None) -> None:
        super().__init__(array)
        self.device, self.namespace = device, namespace

    def _memory(self, size: int) -> _core.DeviceMemory:
        return _core.device_memory(self.device, size, max(self.stream, 0))

    def _like(self, array: NDArray[Any]) -> DeviceArray:
        return DeviceArray(array, self.device, self.namespace)

    def allocate(self, dtype: np.dtype[Any], shape: Any, strides: Any) -> Adopted:
        memory = self._memory(math.prod(shape) * dtype.itemsize)
        return self._like(_core.array_at(memory.address, dtype, shape, strides, memory))

    def copy_with_strides(self) -> NDArray[Any]:
        array = self.array
        begin, end = _core.byte_bounds(array)
        memory = self._memory(end - begin)
        memory.copy(memory.address, begin, end - begin)
        first = memory.address + array.ctypes.data - begin
        return _core.array_at(first, array.dtype, array.shape, array.strides, memory)

    def result(self, is_scalar: bool) -> Any:
        return self if self.namespace is None else self.namespace.from_dlpack(self)

    def view(self, view: NDArray[Any]) -> Any:
        return self._like(view).result(is_scalar=False)

    def dense_copy(self, view: NDArray[Any]) -> Any:
        """For a view that the library cannot express."""
        source = self._like(view)
        source.allocate, source.stream = self.allocate, self.stream  # type: ignore[method-assign]
        return _copier()(source)

    def __dlpack__(self, **options: Any) -> Any:
        # The kernel that made it has ended, so there is nothing for the consumer's stream to await.
        code = next(code for code, kind in _KINDS.items() if kind == self.array.dtype.kind)
        return _core.to_dlpack(self.array, self.device, code)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.device


@functools.cache
def _copier() -> Callable[[Any], Any]:
    from .kernel import kernel

    return kernel(lambda array: array.copy(order="C"))


class _CudaTensor(TensorAdoption, DeviceArray):
    def describe(self, plain: Any) -> None:
        DeviceArray.__init__(self, *_described(self.torch.utils.dlpack.to_dlpack(plain)))
        # As torch.compile's own code does; torch.cuda.current_stream takes microseconds.
        self.stream = self.torch._C._cuda_getCurrentRawStream(self.device)

    dense_copy = DeviceArray.dense_copy

    def reinterpreted(self, view: NDArray[Any]) -> Any:
        return self.torch.from_dlpack(self._like(view))


class _CuPyArray(DeviceArray):
    def __init__(self, array: Any) -> None:
        self.cupy, self.own = sys.modules["cupy"], array
        with array.device:
            self.stream = self.cupy.cuda.get_current_stream().ptr
            super().__init__(*_described(array.__dlpack__(stream=self.stream or _LEGACY_STREAM)))

    def allocate(self, dtype: np.dtype[Any], shape: Any, strides: Any) -> Adopted:
        with self.own.device:
            memory = self.cupy.empty(shape, dtype).data
            return _CuPyArray(self.cupy.ndarray(shape, dtype, memory, strides))

    def result(self, is_scalar: bool) -> Any:
        return self.own

    def view(self, view: NDArray[Any]) -> Any:
        memory = self.own.data + (view.ctypes.data - self.array.ctypes.data)
        return self.cupy.ndarray(view.shape, view.dtype, memory, view.strides)


class _JaxDeviceArray(DeviceArray):
    write_refusal = RefusedError(
        "a JAX array, which is immutable", "return a new array, or pass another kind to update"
    )

    def _like(self, array: NDArray[Any]) -> DeviceArray:
        return _JaxDeviceArray(array, self.device)

    def result(self, is_scalar: bool) -> Any:
        jax = sys.modules["jax"]
        with jax.enable_x64(True):  # By default JAX would narrow 64-bit types.
            return jax.dlpack.from_dlpack(self)

    def view(self, view: NDArray[Any]) -> Any:
        return self.dense_copy(view)


def adopt_on_device(value: Any) -> DeviceArray:
    torch, cupy, jax = (sys.modules.get(name) for name in ("torch", "cupy", "jax"))
    if isinstance(value, DeviceArray):
        return value
    if torch is not None and isinstance(value, torch.Tensor):
        return _CudaTensor(value)
    if cupy is not None and isinstance(value, cupy.ndarray):
        return _CuPyArray(value)
    array, device = _described(value.__dlpack__(stream=_LEGACY_STREAM))
    if jax is not None and isinstance(value, jax.Array):
        return _JaxDeviceArray(array, device)
    namespace = getattr(value, "__array_namespace__", None)
    return DeviceArray(array, device, namespace and namespace())
