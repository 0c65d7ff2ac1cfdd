"""Normalisation layers. Variances are biased, and take a second pass for accuracy."""

from __future__ import annotations

import numpy as np

from .._calls.kernel import kernel
from .._tracing import Traced, as_float, error, narrowed, widened


def _normalised(x: Traced, variance: Traced, eps: float, gain: Traced, bias: Traced) -> Traced:
    # In half precision, eps would be subnormal.
    y = x * narrowed(1 / np.sqrt(widened(variance) + eps), variance.dtype)
    y = y if gain is None else y * gain
    return y if bias is None else y + bias


@kernel
def layer_norm(
    x: Traced,
    gain: Traced = None,
    bias: Traced = None,
    axis: int | tuple[int, ...] = -1,
    eps: float = 1e-5,
) -> Traced:
    """`(x - mean) / sqrt(variance + eps) * gain + bias`, with the statistics taken along `axis`.

    `gain` and `bias` broadcast against `x`.
    """
    x = as_float(x)
    centred = x - x.mean(axis, keepdims=True)
    return _normalised(centred, np.square(centred).mean(axis, keepdims=True), eps, gain, bias)


@kernel
def rms_norm(
    x: Traced, gain: Traced = None, axis: int | tuple[int, ...] = -1, eps: float = 1e-6
) -> Traced:
    """`x / sqrt(mean(x * x) + eps) * gain`, with the mean taken along `axis`."""
    x = as_float(x)
    return _normalised(x, np.square(x).mean(axis, keepdims=True), eps, gain, None)


@kernel
def batch_norm(
    x: Traced,
    gain: Traced = None,
    bias: Traced = None,
    mean: Traced = None,
    variance: Traced = None,
    axis: int = 1,
    eps: float = 1e-5,
) -> Traced:
    """Normalises each channel, which `axis` counts, over all the other axes.

    The four optional arrays have one element for each channel. Without `mean` and `variance`, the
    statistics are those of `x`, as in training.
    """
    if (mean is None) != (variance is None):
        raise error(ValueError, "batch_norm got only one of mean and variance", "pass both or none")
    x = np.asarray(x)
    channels = np.size(x, axis)
    others = tuple(each for each in range(x.ndim) if each != axis % x.ndim)
    gain, bias, mean, variance = (
        None if each is None else np.expand_dims(np.reshape(each, channels), others)
        for each in (gain, bias, mean, variance)
    )
    if mean is None:
        return layer_norm(x, gain, bias, others, eps)
    return _normalised(x - mean, variance, eps, gain, bias)
