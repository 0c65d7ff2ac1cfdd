"""Formulas for the operators that PyTorch's transformer layers become without gradients.

PyTorch has no decomposition of these, so a whole layer would otherwise run in ATen.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Tensor = Any

#: The `mask_type` of a mask with a row for each query, and of one with a row for each sequence.
_BY_QUERY, _KEY_PADDING = 0, 1


def _is_for_aten(x: Tensor, heads: int, mask: Tensor, mask_type: int | None) -> bool:
    """Whether the input is empty, or ATen will refuse a mask that the formula would broadcast."""
    if 0 in x.shape:
        return True
    if mask is None:
        return False
    batch, length, _ = x.shape
    shapes = {_BY_QUERY: (length, length), _KEY_PADDING: (batch, length)}
    whole = batch, heads, length, length
    return mask_type is None or mask.shape not in (shapes.get(mask_type, whole), whole)


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if _is_for_aten(query, heads, mask, mask_type):
        return NotImplemented
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in parts)
    scores = (q / math.sqrt(width // heads)) @ k.mT
    if mask is not None:
        # ATen reads even a mask of floats as truth values here.
        hidden = mask[:, None, None] if mask.ndim == 2 and mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor = None,
    mask_type: int | None = None,
) -> Any:
    if _is_for_aten(x, heads, mask, mask_type):
        return NotImplemented

    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(
            y, y, y, width, heads, *weights, mask, False, False, mask_type
        )[0]

    def feed_forward(y: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        hidden = activation(functional.linear(y, up_weight, up_bias))
        return functional.linear(hidden, down_weight, down_bias)

    blocks = (attend, first_gain, first_shift), (feed_forward, second_gain, second_shift)
    for block, gain, shift in blocks:
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), gain, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), gain, shift, eps)
    return x.contiguous()


LAYERS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
