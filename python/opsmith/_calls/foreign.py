"""Finds the way to read an array other than a plain ndarray, or the reason to refuse it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .device_arrays import DLPACK_CUDA, DLPACK_CUDA_MANAGED, adopt_on_device
from .host_arrays import Adopted, JaxArray, RefusedError, StandardArray, TensorAdoption

_DLPACK_CPU = 1
# A subclass that defines no more than these, of ndarray's attributes, computes as an ndarray does.
# `__array_wrap__` is not among them, since it may change every result.
_HARMLESS_OVERRIDES = frozenset(
    {"__array_finalize__", "__array_priority__", "__doc__", "__init__", "__new__"}
    | {"__reduce__", "__reduce_ex__", "__repr__", "__setstate__", "__str__"}
)


def _elsewhere(device: object) -> RefusedError:
    return RefusedError(
        f"an array on device {device}", "move it to the CPU or a CUDA device", NotImplementedError
    )


def _adopt_elsewhere(value: Any) -> Adopted:
    if (device := value.__dlpack_device__())[0] not in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
        raise _elsewhere(device)
    return adopt_on_device(value)


def _adopt_ndarray(value: NDArray[Any]) -> Adopted:
    classes = type(value).__mro__
    for subclass in classes[: classes.index(np.ndarray)]:
        overrides = (vars(subclass).keys() & dir(np.ndarray)) - _HARMLESS_OVERRIDES
        if overrides and subclass is not np.memmap:
            masked = any(base.__name__ == "MaskedArray" for base in classes)
            raise RefusedError(
                f"a {type(value).__name__}, which does not compute as a plain ndarray does",
                "pass its .filled(value), or its .data and its mask apart"
                if masked
                else "pass np.asarray() of it",
            )
    array = np.asarray(value)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if not _core.is_supported_dtype(native):
        raise RefusedError(
            f"an array of dtype {array.dtype}",
            "convert it with astype to a bool, integer, float or complex type of ordinary width",
        )
    if array.dtype.isnative:
        return Adopted(array)
    swapped = Adopted(array.astype(native))
    swapped.array.flags.writeable = False
    swapped.write_refusal = RefusedError(
        "a byte-swapped array", "convert it with astype(dtype.newbyteorder('=')) first"
    )
    return swapped


def _adopt_tensor(torch: Any, tensor: Any) -> Adopted:
    if not tensor.is_cpu and not tensor.is_cuda:
        raise _elsewhere(tensor.device)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise RefusedError(f"a {type(tensor).__name__}", "pass a plain torch.Tensor")
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise RefusedError(
            "a tensor that requires grad, which only an argument of a call may, in reverse mode",
            "pass it as an argument, use its detach(), or call the kernel under torch.no_grad()",
            RuntimeError,
        )
    return TensorAdoption(tensor) if tensor.is_cpu else _adopt_elsewhere(tensor)


def _adopt_jax(jax: Any, value: Any) -> Adopted:
    if isinstance(value, jax.core.Tracer):
        raise RefusedError("being traced by JAX", "call the kernel through jax.pure_callback")
    device = min(value.devices(), key=lambda device: device.id)
    if device.platform != "cpu":
        return _adopt_elsewhere(value)
    return JaxArray(_adopt_ndarray(np.asarray(value)).array, device)


def adopt(value: Any) -> Adopted:
    """Reads anything that has `__dlpack__`, without a copy where it can, or raises RefusedError."""
    if isinstance(value, np.ndarray):
        return _adopt_ndarray(value)
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    try:
        if torch is not None and isinstance(value, torch.Tensor):
            return _adopt_tensor(torch, value)
        if jax is not None and isinstance(value, jax.Array):
            return _adopt_jax(jax, value)
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            return _adopt_elsewhere(value)
        array = np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as failure:
        raise RefusedError(
            f"a {type(value).__name__} whose memory cannot be read ({failure})",
            "convert it to a dense array of an ordinary dtype",
        ) from None
    namespace = getattr(value, "__array_namespace__", None)
    return Adopted(array) if namespace is None else StandardArray(array, namespace())


def try_to_adopt(value: Any) -> Adopted | None:
    """For the call path, which leaves errors to the trace, where values have names."""
    try:
        return adopt(value)
    except RefusedError:
        return None
