"""Convolutions and attention from their definitions, in float64 or int64, rounded at the end."""

import numpy as np


def _wide(array):
    return array.astype({"c": complex, "i": int, "u": int, "b": int}.get(array.dtype.kind, float))


def _taps(filter_shape, counts, stride, dilation):
    """For each tap, its index in the filters and the `counts` places that it meets."""
    for tap in np.ndindex(filter_shape):
        starts, steps = np.multiply(tap, dilation), np.broadcast_to(stride, len(tap))
        yield (..., *tap), (..., *map(slice, starts, starts + steps * counts, steps))


def _mix_channels(matrices, images):
    """Applies a matrix for each group to the channels at each place."""
    groups, outputs, inputs = matrices.shape
    batch, _, *sizes = images.shape
    columns = images.reshape(batch, groups, inputs, np.prod(sizes))
    return (matrices @ columns).reshape(batch, groups * outputs, *sizes)


def conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    reach = (np.array(w.shape[2:]) - 1) * dilation
    if padding == "same":
        before, after = reach // 2, reach - reach // 2
    else:
        before = after = np.broadcast_to(0 if padding == "valid" else padding, reach.shape)
    padded = np.pad(_wide(x), [(0, 0), (0, 0), *zip(before, after, strict=True)])
    counts = (padded.shape[2:] - reach - 1) // stride + 1
    filters = _wide(w).reshape(groups, len(w) // groups, *w.shape[1:])
    taps = _taps(w.shape[2:], counts, stride, dilation)
    total = sum(_mix_channels(filters[tap], padded[places]) for tap, places in taps)
    return total.astype(np.result_type(x, w))


def conv_transpose(x, w, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    counts, reach = np.array(x.shape[2:]), (np.array(w.shape[2:]) - 1) * dilation
    sizes = (counts - 1) * stride + reach + 1 + output_padding
    images, filters = _wide(x), _wide(w).reshape(groups, len(w) // groups, *w.shape[1:])
    total = np.zeros((len(x), groups * w.shape[1], *sizes), np.result_type(images, filters))
    for tap, places in _taps(w.shape[2:], counts, stride, dilation):
        total[places] += _mix_channels(filters[tap].mT, images)
    cuts = np.broadcast_to(padding, sizes.shape)
    return total[(..., *map(slice, cuts, sizes - cuts))].astype(np.result_type(x, w))


conv1d = conv2d = conv3d = conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = conv_transpose


def attention(q, k, v, mask=None, scale=None, causal=False):
    dtype = np.result_type(q, k, v)
    q, k, v = map(_wide, (q, k, v))
    if q.ndim > 2:
        k, v = (
            np.repeat(each, max(q.shape[-3] // each.shape[-3], 1), -3) if each.ndim > 2 else each
            for each in (k, v)
        )
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + _wide(mask)
    if causal:
        scores = np.where(np.tril(np.ones(scores.shape[-2:])), scores, -np.inf)
    sees_any = (scores != -np.inf).any(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights = np.where(sees_any, weights / weights.sum(-1, keepdims=True), 0)
    return (weights @ v).astype(dtype)
