"""Variances and covariances."""

from __future__ import annotations

import functools
import inspect
import math
import traceback
import warnings

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, Shape
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.arguments import check_inexact
from dualgrad.ops.reduction.norms import euclidean_norm, squared_magnitude
from dualgrad.ops.reduction.sums import _sum
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.splitting import ALL, Key, subscript


def _warn_no_freedom(name: str, count: int, correction: float) -> None:
    frames = traceback.walk_stack(inspect.currentframe())
    ours = (frame.f_globals.get("__name__", "").startswith("dualgrad.") for frame, _ in frames)
    depth = next((n for n, inside in enumerate(ours) if not inside), 0)
    warnings.warn(
        f"{name}: {count} observations with correction {correction} leave no degrees of freedom; "
        "lower the correction",
        stacklevel=depth + 1,
    )


@functools.lru_cache(256)
def _observations(shape: Shape, dims: Shape) -> tuple[int, Key]:
    """How many lie along some dimensions, and the key of the first."""
    first = [slice(1) if d in dims else ALL for d in range(len(shape))]
    return math.prod([shape[d] for d in dims]), (*first, ...)


@fused()
def _squared_deviations(input: Tensor, total: Tensor, count: int) -> Tensor:
    return squared_magnitude(input - total / count)


def _moments(
    name: str,
    input: Tensor,
    dim: Dims | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, ...]:
    """What the name lists: the variance or its root, and perhaps the mean."""
    if input._data.dtype.char not in "fdFD":
        check_inexact(name, dtype := input.dtype)
        spread, *mean = _moments(name, input.to(dtype.wide), dim, unbiased, keepdim, correction)
        return spread.to(dtype.to_real()), *[each.to(dtype) for each in mean]
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise TypeError(f"{name}: pass correction or unbiased, not both")
    dims = wrap_dims(name, dim, input._data.ndim)
    count, first = _observations(input._data.shape, dims)
    if count <= correction:
        _warn_no_freedom(name, count, correction)
    freedom = max(count - correction, 0)
    # Measured from one of them, equal elements deviate by exactly 0 however their mean rounds.
    offsets = input - subscript(input.detach(), first)
    total = _sum(offsets, dims, True)
    if name.startswith("std"):
        spread = euclidean_norm(offsets - total / count, dims, keepdim) / math.sqrt(freedom)
    else:
        spread = _sum(_squared_deviations(offsets, total, count), dims, keepdim) / freedom
    return (spread, _sum(input, dims, keepdim) / count) if name.endswith("mean") else (spread,)


@operator(METHOD | OUT)
@numpy_keywords
def var(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The squared deviations from the mean, summed and divided by their count less `correction`.

    The correction is 1 by default, and 0 with `unbiased=False`.
    """
    return _moments("var", input, dim, unbiased, keepdim, correction)[0]


@operator(METHOD | OUT)
@numpy_keywords
def std(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where all elements are equal, its gradient is 0."""
    return _moments("std", input, dim, unbiased, keepdim, correction)[0]


@operator()
@numpy_keywords
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, ...]:
    """`var` and `mean` together."""
    return _moments("var_mean", input, dim, unbiased, keepdim, correction)


@operator()
@numpy_keywords
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, ...]:
    """`std` and `mean` together."""
    return _moments("std_mean", input, dim, unbiased, keepdim, correction)


def _check_weights(kind: str, weights: Tensor, count: int, category: dtypes.Category) -> None:
    if weights.ndim > 1 or weights.numel() != count or weights.dtype.category is not category:
        raise RuntimeError(
            f"cov: {kind} must be {count} {category.name.lower()} numbers, one for each "
            f"observation, got {weights.dtype} of shape {weights._data.shape}"
        )
    require(weights >= 0, RuntimeError, f"cov: {kind} cannot be negative")


def _variables(name: str, input: Tensor) -> Tensor:
    if input.ndim > 2 or input.dtype is dtypes.bool_:
        raise RuntimeError(
            f"{name}: expected numbers in at most 2 dimensions, a row for each variable, "
            f"got {input.dtype} of shape {input._data.shape}"
        )
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    return rows if rows.dtype.is_inexact else rows.to(promotion.inexact(rows.dtype))


@operator(METHOD)
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of the rows, whose columns are observations.

    `fweights` says how often each observation was made, and `aweights` how much it counts.
    """
    rows = _variables("cov", input)
    count, weights = rows.shape[1], None
    if fweights is not None:
        _check_weights("fweights", fweights, count, dtypes.Category.INTEGER)
        weights = fweights.to(rows.dtype.to_real())
    if aweights is not None:
        _check_weights("aweights", aweights, count, dtypes.Category.FLOAT)
        weights = aweights if weights is None else weights * aweights
    if weights is None:
        if count <= correction:
            _warn_no_freedom("cov", count, correction)
        deviations = rows - rows.mean(1, True)
        return (deviations @ deviations.mH / max(count - correction, 0)).squeeze()
    total = weights.sum()
    if count:
        require(total != 0, RuntimeError, "cov: the weights add up to zero; make one positive")
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    deviations = rows - (rows * weights).sum(1, True) / total
    products = (deviations * weights) @ deviations.mH.to(promotion.common_dtype([rows, weights]))
    return (products / (total - lost).maximum(0)).squeeze()


@fused()
def _within_one(input: Tensor) -> Tensor:
    """Only rounding takes a correlation beyond 1, so the limit changes no derivative."""
    if input.is_complex():
        return _within_one(input.real) + 1j * _within_one(input.imag)
    value = input.detach()
    return input + (value.maximum(-1).minimum(1) - value)


@operator(METHOD)
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation between each pair of rows, whose columns are observations."""
    rows = _variables("corrcoef", input)
    deviations = rows - rows.mean(1, True)
    directions = deviations / euclidean_norm(deviations, (1,), True)
    products = directions @ directions.mH
    return _within_one(products if rows.shape[1] else products + math.nan).squeeze()
