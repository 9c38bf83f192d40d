"""Normalisation. Means and variances are part of the graph, so every derivative is exact."""

from __future__ import annotations

import functools
import math
from operator import add
from typing import Any

from dualgrad.core import dtypes
from dualgrad.core.rows import Rows, fused
from dualgrad.core.shapes import as_ints, resized, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, Shape
from dualgrad.functional.common import floating, narrowed, total, widened
from dualgrad.ops import forms, promotion
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import operator, unchecked
from dualgrad.ops.shape.joining import cat

__all__ = [
    "batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm",
    "local_response_norm", "normalize",
]  # fmt: skip

_reshape = unchecked("reshape")

Three = tuple[Tensor, Tensor, Tensor]


def _moments(input: Tensor, dims: tuple[int, ...]) -> Three:
    """The input less its mean, the mean, and the biased variance. Those of nothing are 0."""
    count = math.prod([input._data.shape[dim] for dim in dims]) or 1
    mean = total(input, *dims) / count
    centred = input - mean
    return centred, mean, total(centred.square(), *dims) / count


def _fitted(name: str, input: Tensor, shape: Shape, **given: Tensor | None) -> list[Tensor | None]:
    """Parameters of the given shape and the input's dtype, widened as the input is."""
    found = []
    for key, tensor in given.items():
        if tensor is not None:
            if tensor._data.shape != shape:
                raise RuntimeError(
                    f"{name}: for an input of shape {input._data.shape}, {key} must have shape "
                    f"{shape}, got {tensor._data.shape}"
                )
            tensor = widened(tensor)
            promotion.same_dtype(name, input, tensor)
        found.append(tensor)
    return found


def _per_channel(name: str, input: Tensor, **given: Tensor | None) -> list[Tensor | None]:
    """Like `_fitted`, for one value per channel, shaped to broadcast along dim 1."""
    if input.ndim < 2:
        raise RuntimeError(f"{name}: needs an input of shape (N, C, ...), got {input._data.shape}")
    shape = input._data.shape
    found, column = _fitted(name, input, shape[1:2], **given), (shape[1], *[1] * (len(shape) - 2))
    return [x if x is None or len(shape) == 2 else _reshape(x, column) for x in found]


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = input if weight is None else input * weight
    return scaled if bias is None else scaled + bias


def _trailing(name: str, input: Tensor, normalized_shape: Dims) -> tuple[Shape, tuple[int, ...]]:
    shape, have = as_ints(name, normalized_shape), input._data.shape
    if not shape or have[-len(shape) :] != shape:
        raise RuntimeError(
            f"{name}: normalized_shape {shape} must be the last sizes of the input's shape {have}"
        )
    return shape, tuple(range(len(have) - len(shape), len(have)))


def _normalised_dims(input: Tensor, normalized_shape: Dims, *_: Any, **__: Any) -> int:
    return len(as_ints("layer_norm", normalized_shape))


_TRAILING = Rows(_normalised_dims, least=1)


@operator()
@fused(_TRAILING)
def native_layer_norm(
    input: Tensor, normalized_shape: Dims, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Three:
    """The result of `layer_norm`, the means, and the reciprocals of the standard deviations."""
    wide = widened(floating("layer_norm", input))
    shape, dims = _trailing("layer_norm", input, normalized_shape)
    weight, bias = _fitted("layer_norm", wide, shape, weight=weight, bias=bias)
    centred, mean, variance = _moments(wide, dims)
    scale = (variance + eps).rsqrt()
    result = _affine(centred * scale, weight, bias)
    return narrowed(result, input), narrowed(mean, input), narrowed(scale, input)


@fused(_TRAILING)
def layer_norm(
    input: Tensor,
    normalized_shape: Dims,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Bring the last dimensions to mean 0 and variance 1, then scale and shift each element."""
    return native_layer_norm(input, normalized_shape, weight, bias, eps)[0]


@operator()
@fused(_TRAILING)
def rms_norm(
    input: Tensor, normalized_shape: Dims, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square of the last dimensions, then scale each element."""
    wide = widened(input if input.is_complex() else floating("rms_norm", input))
    shape, dims = _trailing("rms_norm", input, normalized_shape)
    (weight,) = _fitted("rms_norm", wide, shape, weight=weight)
    power = wide.square().mean(dims, True) + (dtypes.finfo(wide.dtype).eps if eps is None else eps)
    return narrowed(_affine(wide * power.rsqrt(), weight, None), input)


def _group_norm(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Three:
    wide = widened(floating("group_norm", input))
    weight, bias = _per_channel("group_norm", wide, weight=weight, bias=bias)
    batch, channels, *rest = input.shape
    if groups <= 0 or channels % groups:
        raise RuntimeError(f"group_norm: {channels} channels do not split into {groups} groups")
    grouped = wide.reshape(batch, groups, channels // groups * math.prod(rest))
    centred, mean, variance = _moments(grouped, (2,))
    scale = (variance + eps).rsqrt()
    result = _affine(_reshape(centred * scale, input._data.shape), weight, bias)
    return narrowed(result, input), mean, scale


def _small_sample(input: Tensor, *_: Any, **__: Any) -> int | None:
    """Native code is made for one size of image, and small images seldom vary in size."""
    return 3 if input.ndim == 4 and math.prod(input.shape[2:]) <= 64 * 64 else None


@fused(Rows(_small_sample, least=4096))
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample's groups of channels, then scale and shift each channel."""
    return _group_norm(input, num_groups, weight, bias, eps)[0]


@operator()
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> Three:
    """The result of `group_norm`, the means, and the reciprocals of the standard deviations."""
    shape = input._data.shape
    if shape[:2] != (N, C) or math.prod(shape[2:]) != HxW:
        result, mean, scale = native_group_norm(
            input.reshape(N, C, HxW), weight, bias, N, C, HxW, group, eps
        )
        return result.reshape(shape), mean, scale
    result, mean, scale = _group_norm(input, group, weight, bias, eps)
    mean, scale = _reshape(mean, (N, group)), _reshape(scale, (N, group))
    return result, narrowed(mean, input), narrowed(scale, input)


def _track(
    running: tuple[Tensor | None, Tensor | None],
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float | Tensor,
) -> None:
    """Move the running mean and unbiased variance towards those seen. No derivative follows."""
    if input.numel():
        count = input.numel() // mean.numel()
        factors = (1, count / (count - 1) if count > 1 else math.nan)
        for target, seen, factor in zip(running, (mean, variance), factors, strict=True):
            if target is not None:
                old, new = target.detach(), seen.detach().flatten(1)
                new = new.mean(0) if len(new) > 1 else new[0]
                old.copy_(old * (1 - momentum) + new * (momentum * factor))


def _channel_norm(
    name: str,
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Three:
    """Batch or instance norm, with the mean and the scale that it used."""
    wide = widened(floating(name, input))
    weight, bias, mean, variance = _per_channel(
        name, wide, weight=weight, bias=bias, running_mean=running[0], running_var=running[1]
    )
    if training:
        dims = tuple(range(2, input.ndim))
        if name != "instance_norm":
            dims = (0, *dims)
        if name != "native_batch_norm" and math.prod([input.shape[dim] for dim in dims]) == 1:
            raise ValueError(
                f"{name}: an input of shape {input._data.shape} has one value for each mean, and "
                "so no variance; pass more, or use running statistics with eval()"
            )
        centred, mean, variance = _moments(wide, dims)
        _track(running, input, mean, variance, momentum)
    elif mean is None or variance is None:
        raise RuntimeError(f"{name}: outside training it needs running_mean and running_var")
    else:
        centred = wide - mean
    scale = (variance + eps).rsqrt()
    result = _affine(centred, scale if weight is None else scale * weight, bias)
    return narrowed(result, input), mean, scale


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel (dim 1) over the batch, then scale and shift it.

    Training uses the batch's statistics and moves the running ones towards them, in place.
    Otherwise the running statistics are used.
    """
    if input._data.shape == (0,):  # It has no channels to check the other tensors against.
        return input.clone()
    running = running_mean, running_var
    return _channel_norm("batch_norm", input, running, weight, bias, training, momentum, eps)[0]


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Like `batch_norm`, with statistics for each channel of each sample."""
    settings = weight, bias, use_input_stats, momentum, eps
    return _channel_norm("instance_norm", input, (running_mean, running_var), *settings)[0]


@operator()
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Three:
    """The result of `batch_norm`, then the batch's means and reciprocal standard deviations.

    Outside training those two are empty.
    """
    settings = (running_mean, running_var), weight, bias, training, momentum, eps
    result, *statistics = _channel_norm("native_batch_norm", input, *settings)
    mean, scale = (
        narrowed(x.flatten(), input) if training else zeros(0, dtype=input.dtype)
        for x in statistics
    )
    return result, mean, scale


@operator()
def batch_norm_update_stats(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance. The running ones move as in `batch_norm`."""
    name = "batch_norm_update_stats"
    wide = widened(floating(name, input))
    _per_channel(name, wide, running_mean=running_mean, running_var=running_var)
    _, mean, variance = _moments(wide, (0, *range(2, input.ndim)))
    _track((running_mean, running_var), input, mean, variance, momentum)
    return narrowed(mean.flatten(), input), narrowed(variance.flatten(), input)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    if input.ndim < 3 or size < 1:
        raise ValueError(
            "local_response_norm: needs an input of shape (N, C, L, ...) and a positive size, "
            f"got {input._data.shape} and {size}"
        )
    if not input.numel():
        return input.clone()
    squares = widened(input).square()
    before, after = (
        zeros(resized(input.shape, 1, n), dtype=squares.dtype) for n in (size // 2, (size - 1) // 2)
    )
    padded = cat([before, squares, after], 1)
    window = functools.reduce(add, [padded.narrow(1, i, input.shape[1]) for i in range(size)])
    mean = window / size if window.dtype.is_inexact else window // size
    return narrowed(input * (mean * alpha + k) ** -beta, input)


def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide vectors along a dimension by their `p`-norm, or by `eps` if that is larger."""
    wide = widened(input)
    result = narrowed(wide / wide.norm(p, dim, True).clamp(min=eps), input)
    return result if out is None else _written(result, out=out)


_written = forms.with_out("normalize", lambda result: result)


@operator()
@numpy_keywords
def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along a dimension, shaped to broadcast. `dim=-1` gives that of all."""
    if dim == -1:
        return v.norm(pow)
    kept = wrap_dim("norm_except_dim", dim, v.ndim)
    others = tuple(d for d in range(v.ndim) if d != kept)
    return v.norm(pow, others, True) if others else v.unsqueeze(-1).norm(pow, -1)


@operator()
@numpy_keywords
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """A weight with the directions of `v` and the lengths `g`. See `norm_except_dim`."""
    return v * (g / norm_except_dim(v, 2, dim))
