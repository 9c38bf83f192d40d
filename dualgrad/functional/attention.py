"""Attention. A query that may attend to no key gets zeros, and spoils no derivative."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import current_mode
from dualgrad.core.rows import Matrices, fused
from dualgrad.core.shapes import broadcast
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.functional.common import floating, narrowed, peak, total, widened
from dualgrad.functional.dense import linear
from dualgrad.functional.dropouts import check_probability, dropout
from dualgrad.ops import promotion
from dualgrad.ops.creation.factories import iota, zeros
from dualgrad.ops.linalg.products import matmul_transposed
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.shape.joining import cat

__all__ = ["scaled_dot_product_attention", "multi_head_attention_forward"]

#: With more queries times keys, computing the weights again for backward costs more than it saves.
_MOST_PAIRS = 160 * 160


def causal_mask(queries: int, keys: int) -> Tensor:
    """True where a query may attend: to the keys up to its own position."""
    return iota(keys) <= iota(queries).unsqueeze(1)


def mask_bias(name: str, mask: Tensor, dtype: dtypes.dtype, allows: bool = True) -> Tensor:
    """What to add to the scores. True in a boolean mask allows attention, or else forbids it."""
    if mask.dtype is dtypes.bool_:
        free, barred = promotion.convert(0, dtype), promotion.convert(-math.inf, dtype)
        return where(mask, free, barred) if allows else where(mask, barred, free)
    if not mask.is_floating_point():
        raise RuntimeError(f"{name}: a mask must be boolean or floating-point, got {mask.dtype}")
    return mask.to(dtype)


def _softmax_parts(
    query: Tensor, key: Tensor, bias: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """The powers of the scores, and what makes each row of them sum to 1."""
    scores = matmul_transposed(query * scale, key)
    if bias is not None:
        scores = scores + bias
    last = scores._data.ndim - 1
    if scores._data.shape[last]:
        # With a finite peak, a row of -inf has powers of 0, and not of NaN.
        floor = promotion.convert(float(np.finfo(scores._data.dtype).min), scores.dtype)
        scores = scores - peak(scores, last).maximum(floor)
    powers = scores.exp()
    sums = total(powers, last)
    return powers, 1 / where(sums == 0, promotion.convert(1, sums.dtype), sums)


def _weights(
    query: Tensor, key: Tensor, bias: Tensor | None, factors: Tensor | None, scale: float
) -> Tensor:
    """The softmax of the scores, times the factors of a dropout."""
    powers, shares = _softmax_parts(query, key, bias, scale)
    weights = powers * shares
    return weights if factors is None else weights * factors


def _cores(query: Tensor, key: Tensor, value: Tensor, *others: Any) -> str | None:
    pairs = query._data.shape[-2], key._data.shape[-2]
    masks = [x._data.shape[-2:] for x in others if isinstance(x, Tensor)]
    suits = min(pairs) > 2 and {*masks} <= {pairs}
    return "le se sv" + " ls" * len(masks) + " lv" if suits else None


@fused(Matrices(_cores))
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    factors: Tensor | None,
    scale: float,
) -> Tensor:
    return _weights(query, key, bias, factors, scale) @ value


def _attend_long(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    factors: Tensor | None,
    scale: float,
) -> Tensor:
    """It normalises last, so that backward holds the powers and not the weights as well."""
    powers, shares = _softmax_parts(query, key, bias, scale)
    return ((powers if factors is None else powers * factors) @ value) * shares


def _dropped(shape: Shape, like: Tensor, p: float) -> Tensor | None:
    """What a dropout multiplies weights of this shape by."""
    return dropout(promotion.convert(1, like.dtype).expand(shape), p) if p else None


def _over_pairs(bias: Tensor | None, pairs: Shape) -> Tensor | None:
    """A bias with a value for each query and key, even if they share it."""
    if bias is None or bias._data.shape[-2:] == pairs[-2:]:
        return bias
    return bias.expand(*bias._data.shape[:-2], *pairs[-2:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, with dropout on the weights.

    The shapes are (..., L, E), (..., S, E) and (..., S, V). `scale` defaults to `E ** -0.5`.
    A boolean mask is true where attention is allowed, and `is_causal` forbids later keys too.
    With `enable_gqa`, groups of query heads (dim -3) share one head of keys and values.
    """
    name = "scaled_dot_product_attention"
    promotion.same_dtype(name, floating(name, query), key, value)
    check_probability(name, dropout_p, RuntimeError)
    q, k, v = query._data.shape, key._data.shape, value._data.shape
    if min(len(q), len(k), len(v)) < 2 + enable_gqa or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{name}: needs shapes (..., L, E), (..., S, E) and (..., S, V), got {q}, {k} and {v}"
        )
    if enable_gqa:
        if not (k[-3] and v[-3]) or q[-3] % k[-3] or q[-3] % v[-3]:
            raise RuntimeError(
                f"{name}: {q[-3]} query heads cannot share {k[-3]} key and {v[-3]} value heads"
            )
        key, value = (x.repeat_interleave(q[-3] // x.shape[-3], -3) for x in (key, value))
        k, v = key._data.shape, value._data.shape
    leading = q[:-2] if q[:-2] == k[:-2] == v[:-2] else broadcast(name, q[:-2], k[:-2], v[:-2])
    wide, pairs = widened(query), (*leading, q[-2], k[-2])
    bias = mask_bias(name, causal_mask(q[-2], k[-2]), wide.dtype) if is_causal else None
    if attn_mask is not None:
        if broadcast(name, attn_mask.shape, pairs) != pairs:
            raise RuntimeError(
                f"{name}: a mask of shape {attn_mask._data.shape} does not broadcast to {pairs}"
            )
        given = mask_bias(name, attn_mask, wide.dtype)
        bias = given if bias is None else bias + given
    scale = (q[-1] or 1) ** -0.5 if scale is None else scale
    attend = _attend if q[-2] * k[-2] <= _MOST_PAIRS else _attend_long
    if attend is _attend and (dropout_p or len(q) != 4) and current_mode().grad:
        # The kernel saves its arguments, and here PyTorch lets the caller overwrite these two.
        wide, bias = wide.clone(), bias if attn_mask is None or bias is None else bias.clone()
    bias, factors = _over_pairs(bias, pairs), _dropped(pairs, wide, dropout_p)
    return narrowed(attend(wide, widened(key), widened(value), bias, factors, scale), query)


_MULTI = "multi_head_attention_forward"


def _check_sequences(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int) -> None:
    q, k, v = query._data.shape, key._data.shape, value._data.shape
    if len(q) not in (2, 3) or len(k) != len(q) or k[:-1] != v[:-1] or q[1:-1] != k[1:-1]:
        raise AssertionError(
            f"{_MULTI}: needs a query of shape (L, N, E) and a key and a value of shape (S, N, *), "
            f"or all without N; got {q}, {k} and {v}"
        )
    if q[-1] != width or heads <= 0 or width % heads:
        raise AssertionError(
            f"{_MULTI}: the query has {q[-1]} features; it needs {width}, which must split into "
            f"{heads} heads"
        )


def _joined_bias(
    attn_mask: Tensor | None, padding: Tensor | None, shape: tuple[int, ...], dtype: dtypes.dtype
) -> Tensor | None:
    """Both masks as one bias, for scores of shape (N, H, L, S)."""
    batch, heads, queries, keys = shape
    bias = None
    if attn_mask is not None:
        fitting = (queries, keys), (batch * heads, queries, keys)
        if attn_mask.shape not in fitting:
            raise RuntimeError(
                f"{_MULTI}: attn_mask must have shape {fitting[0]} or {fitting[1]}, "
                f"got {attn_mask._data.shape}"
            )
        bias = mask_bias(_MULTI, attn_mask, dtype, allows=False)
        bias = bias if bias.ndim == 2 else bias.reshape(shape)
    if padding is not None:
        if padding.shape != (batch, keys):
            raise AssertionError(
                f"{_MULTI}: key_padding_mask must have shape {(batch, keys)}, "
                f"got {padding._data.shape}"
            )
        padded = mask_bias(_MULTI, padding, dtype, allows=False).reshape(batch, 1, 1, keys)
        bias = padded if bias is None else bias + padded
    return bias


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Project queries, keys and values, attend in several heads, and project the result.

    The query has shape (L, N, E), the key and the value (S, N, *), or all are without N. A boolean
    mask is true where attention is *not* allowed; `is_causal` supplies a missing `attn_mask`.
    `bias_k`, `bias_v` and `add_zero_attn` append a key and a value that no mask hides. `static_k`
    and `static_v`, of shape (N * heads, S, E / heads), replace the projected ones.

    Returns the result and, if wanted, the weights: of shape (N, heads, L, S), or their mean.
    """
    width, heads = embed_dim_to_check, num_heads
    _check_sequences(query, key, value, width, heads)
    batched, depth = query.ndim == 3, width // heads
    length, batch = query.shape[0], query.shape[1] if batched else 1
    if not use_separate_proj_weight and in_proj_weight is not None and query is key is value:
        projected = linear(query, in_proj_weight, in_proj_bias).chunk(3, -1)
    else:
        matrices = [q_proj_weight, k_proj_weight, v_proj_weight]
        if not use_separate_proj_weight:
            matrices = [None] if in_proj_weight is None else [*in_proj_weight.chunk(3)]
        present = [matrix for matrix in matrices if matrix is not None]
        if len(present) != 3:
            raise AssertionError(f"{_MULTI}: needs in_proj_weight, or all three separate weights")
        offsets = [None] * 3 if in_proj_bias is None else [*in_proj_bias.chunk(3)]
        projected = tuple(map(linear, (query, key, value), present, offsets))
    q, k, v = (x.reshape(len(x), batch, heads, depth).permute(1, 2, 0, 3) for x in projected)
    k, v = (
        x if static is None else static.reshape(batch, heads, static.shape[1], depth)
        for x, static in ((k, static_k), (v, static_v))
    )
    q, k, v = widened(q), widened(k), widened(v)

    if is_causal and attn_mask is None:
        attn_mask = ~causal_mask(length, k.shape[2])
    if key_padding_mask is not None and not batched:
        key_padding_mask = key_padding_mask.unsqueeze(0)
    bias = _joined_bias(attn_mask, key_padding_mask, (batch, heads, length, k.shape[2]), q.dtype)
    if (bias_k is None) != (bias_v is None):
        raise AssertionError(f"{_MULTI}: bias_k and bias_v go together; pass both or neither")
    appended = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    if add_zero_attn:
        nothing = zeros(width, dtype=q.dtype)
        appended.append((nothing, nothing))
    for pair in appended:
        k, v = (
            cat([x, extra.reshape(heads, 1, depth).expand(batch, heads, 1, depth)], 2)
            for x, extra in zip((k, v), pair, strict=True)
        )
        if bias is not None:
            bias = cat([bias, zeros(*bias.shape[:-1], 1, dtype=bias.dtype)], -1)

    pairs = (batch, heads, length, k.shape[2])
    attend = _attend if math.prod(pairs[2:]) <= _MOST_PAIRS else _attend_long
    if attend is _attend and dropout_p and training and bias is not None:
        bias = bias.clone()  # As in `scaled_dot_product_attention`.
    settings = _over_pairs(bias, pairs), _dropped(pairs, q, dropout_p * training), depth**-0.5
    weights = _weights(q, k, *settings) if need_weights else None
    mixed = attend(q, k, v, *settings) if weights is None else weights @ v
    joined = narrowed(mixed, query).permute(2, 0, 1, 3).reshape(query.shape)
    result = linear(joined, out_proj_weight, out_proj_bias)
    if weights is None:
        return result, None
    weights = weights.mean(1) if average_attn_weights else weights
    return result, narrowed(weights if batched else weights.squeeze(0), query)
