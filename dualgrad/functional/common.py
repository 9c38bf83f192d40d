"""What the neural-network functions have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.ops import forms, promotion
from dualgrad.ops.registry import unchecked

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
        if weight is None:
            return losses.mean()
        wide = widened(losses)
        weights = promotion.convert(weight, wide.dtype)
        return narrowed(_whole_sum(wide) / _whole_sum(weights), losses)
    chosen(name, "reduction", reduction, *REDUCTIONS)
    return losses.sum() if reduction == "sum" else losses
