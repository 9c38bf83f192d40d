"""What the neural-network functions have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops import forms, promotion
from dualgrad.ops.families import Shortcut
from dualgrad.ops.registry import primitive, unchecked

_amax, _sum = unchecked("amax"), unchecked("sum")

#: The reductions of a loss, in the order of the numbers that the top-level functions take.
REDUCTIONS = ("none", "mean", "sum")


def floating(name: str, input: Tensor) -> Tensor:
    """The input, which must hold real floating-point numbers."""
    if input._data.dtype.kind not in dtypes.FLOATING:
        raise NotImplementedError(f"{name} is not defined for {input.dtype}; use .float()")
    return input


def widened(input: Tensor) -> Tensor:
    """Half precision as single, in which sums and squares do not overflow so soon."""
    return input.to(input.dtype.wide) if input._data.dtype in dtypes.WIDER else input


def narrowed(result: Tensor, like: Tensor) -> Tensor:
    """Undo `widened`."""
    return result.to(like.dtype) if like._data.dtype in dtypes.WIDER else result


def total(input: Tensor, *dims: int) -> Tensor:
    """`input.sum(dims, keepdim=True)` of floats, for sorted dims that need no checking."""
    return _sum(input, dims if input._data.ndim else (), True)


def _whole_sum(input: Tensor) -> Tensor:
    return _sum(input, tuple(range(input._data.ndim)), False)


@primitive(Shortcut(lambda mask, dtype: _whole_sum(mask.to(dtype))), differentiable=False)
def _count(mask: Array, dtype: DType) -> Array:
    return np.array(np.count_nonzero(mask), dtype.numpy)


def weighted_mean(weighted: Tensor, weights: Tensor) -> Tensor:
    """The sum of some values over that of their weights, which may be a mask."""
    if (dtype := weighted.dtype).is_half:
        return weighted_mean(weighted.to(dtype.wide), weights).to(dtype)
    is_mask = weights._data.dtype.kind == "b"
    return _whole_sum(weighted) / (
        _count(weights, dtype) if is_mask else _whole_sum(weights.to(dtype))
    )


def peak(input: Tensor, dim: int) -> Tensor:
    """The maximum along a valid dimension, which is kept, as a constant."""
    return _amax(input.detach(), (dim,) if input._data.ndim else (), True)


@fused()
def log1p_exp(input: Tensor) -> Tensor:
    """`log(1 + exp(input))`, accurate in both tails."""
    return input.logaddexp(promotion.convert(0, input.dtype))


@functools.cache
def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of a function that writes its result into its first argument."""
    return forms.in_place(f"{function.__name__}_", function)


def chosen(name: str, argument: str, value: Any, *options: Any) -> None:
    """Refuse a value that is none of the options."""
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name}: {argument} must be one of {listed}, got {value!r}")


def reduction_of(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    """The reduction of a loss, unless one of the two flags that preceded it is given."""
    if size_average is None and reduce is None:
        return reduction
    if not (reduce is None or reduce):
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(
    name: str,
    losses: Tensor,
    reduction: str,
    size_average: bool | None = None,
    reduce: bool | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """The losses, their sum or their mean. A mean is over the total `weight`, if there is one."""
    reduction = reduction_of(reduction, size_average, reduce)
    if reduction == "mean":
        return losses.mean() if weight is None else weighted_mean(losses, weight)
    chosen(name, "reduction", reduction, *REDUCTIONS)
    return losses.sum() if reduction == "sum" else losses
