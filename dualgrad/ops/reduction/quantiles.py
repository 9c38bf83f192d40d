"""Quantiles: the elements of fractional rank."""

from __future__ import annotations

from dualgrad.core import dtypes
from dualgrad.core.shapes import kept, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_floating
from dualgrad.ops.registry import METHOD, OUT, operator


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
