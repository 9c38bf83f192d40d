"""Variances, covariances and quantiles."""

from __future__ import annotations

import inspect
import math
import traceback
import warnings

from dualgrad.core import dtypes
from dualgrad.core.shapes import kept, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_floating, check_inexact
from dualgrad.ops.reduction.norms import euclidean_norm, squared_magnitude
from dualgrad.ops.reduction.sums import _sum
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.splitting import ALL, subscript


def _warn_no_freedom(name: str, count: int, correction: float) -> None:
    frames = traceback.walk_stack(inspect.currentframe())
    ours = (frame.f_globals.get("__name__", "").startswith("dualgrad.") for frame, _ in frames)
    depth = next((n for n, inside in enumerate(ours) if not inside), 0)
    warnings.warn(
        f"{name}: {count} observations with correction {correction} leave no degrees of freedom; "
        "lower the correction",
        stacklevel=depth + 1,
    )


def _spread(
    name: str,
    input: Tensor,
    dim: Dims | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> Tensor:
    """The variance or, if the name starts with `std`, its root."""
    check_inexact(name, input.dtype)
    if input.dtype.is_half:
        return _spread(name, input.to(input.dtype.wide), dim, unbiased, keepdim, correction).to(
            input.dtype.to_real()
        )
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise TypeError(f"{name}: pass correction or unbiased, not both")
    shape = input._data.shape
    dims = wrap_dims(name, dim, len(shape))
    count = math.prod([shape[d] for d in dims])
    if count <= correction:
        _warn_no_freedom(name, count, correction)
    freedom = max(count - correction, 0)
    # Measured from one of them, equal elements deviate by exactly 0 however their mean rounds.
    first = (*[slice(1) if d in dims else ALL for d in range(len(shape))], ...)
    offsets = input - subscript(input.detach(), first)
    deviations = offsets - _sum(offsets, dims, True) / count
    if name.startswith("std"):
        return euclidean_norm(deviations, dims, keepdim) / math.sqrt(freedom)
    return _sum(squared_magnitude(deviations), dims, keepdim) / freedom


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
    return _spread("var", input, dim, unbiased, keepdim, correction)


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
    return _spread("std", input, dim, unbiased, keepdim, correction)


@operator()
@numpy_keywords
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean` together."""
    spread = _spread("var_mean", input, dim, unbiased, keepdim, correction)
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


@operator()
@numpy_keywords
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean` together."""
    spread = _spread("std_mean", input, dim, unbiased, keepdim, correction)
    return spread, input.mean(None if isinstance(dim, bool) else dim, keepdim)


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
    return rows.to(promotion.inexact(rows.dtype))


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
    directions = deviations / deviations.norm(2, 1, True)
    products = directions @ directions.mH
    return _within_one(products if rows.shape[1] else products + math.nan).squeeze()


def _levels(name: str, q: float | Tensor, input: Tensor) -> Tensor:
    if not isinstance(q, Tensor):
        if not 0 <= q <= 1:
            raise RuntimeError(f"{name}: q must be from 0 to 1, got {q}")
        return promotion.convert(q, input.dtype)
    promotion.same_dtype(name, input, q)
    if q.ndim > 1:
        raise RuntimeError(f"{name}: q must be a number or a vector, got shape {q._data.shape}")
    require((q >= 0) & (q <= 1), RuntimeError, f"{name}: every q must be from 0 to 1")
    return q


def _interpolated(ranked: Tensor, rank: Tensor, interpolation: str) -> Tensor:
    """The elements at fractional indices into the last dimension."""

    def at(index: Tensor) -> Tensor:
        return take_along(ranked, index.long(), ranked.ndim - 1)

    if interpolation == "nearest":
        return at(rank.round())
    below, above = rank.detach().floor(), rank.detach().ceil()
    if interpolation in ("lower", "higher"):
        return at(below if interpolation == "lower" else above)
    low, high = at(below), at(above)
    weight = 0.5 if interpolation == "midpoint" else (rank - below).to(ranked.dtype)
    # An infinity prevails at any weight, and has no finite difference to interpolate over.
    infinite = low.isinf() | high.isinf()
    between = where(infinite, 0, low).lerp(where(infinite, 0, high), weight)
    return where(infinite, (low + high) / 2, between)


def _quantile(
    name: str, input: Tensor, q: float | Tensor, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    check_floating(name, input.dtype)
    if not input.numel():
        raise RuntimeError(f"{name}: there are no elements in shape {input._data.shape}")
    if interpolation not in (known := ("linear", "lower", "higher", "midpoint", "nearest")):
        raise RuntimeError(f"{name}: interpolation must be one of {known}, got {interpolation!r}")
    levels, dims = _levels(name, q, input), wrap_dims(name, dim, input.ndim)
    rows = input.movedim(dims[0], -1) if len(dims) == 1 else input.reshape(-1)
    ranked, size = rows.sort().values, rows.shape[-1]
    # Single precision cannot tell all ranks of a long row apart.
    fractions = levels.reshape(-1).to(dtypes.float64 if size > 1 << 24 else None)
    if name == "nanquantile":
        rank = fractions * ((rows == rows).sum(-1, True) - 1).maximum(0)
    else:
        last = ranked[..., -1:]
        rank = where(last != last, size - 1, fractions * (size - 1))
    result = _interpolated(ranked, rank, interpolation).movedim(-1, 0)
    return result.reshape(
        (*levels.shape, *(kept(input.shape, dims) if keepdim else rows.shape[:-1]))
    )


@operator(METHOD | OUT)
@numpy_keywords
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which the fraction `q` of the elements lies. Several `q` make a first dim."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@operator(METHOD | OUT)
@numpy_keywords
def nanquantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Like `quantile`, of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
