"""Quantiles: the elements of fractional rank."""

from __future__ import annotations

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import kept, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_floating
from dualgrad.ops.reduction.ranks import stable_order
from dualgrad.ops.reduction.sums import _count_nonzero
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.views import _reshape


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


@fused()
def _ranks(fractions: Tensor, count: Tensor, size: int, skip_nan: bool) -> tuple[Tensor, ...]:
    """In a row with `count` numbers: the rank, and the whole ones below and above it."""
    rank = fractions * (count - 1).maximum(0)
    rank = rank if skip_nan else where(count < size, size - 1, rank)
    return rank, rank.floor().long(), rank.ceil().long()


@fused()
def _between(low: Tensor, high: Tensor, rank: Tensor, midpoint: bool) -> Tensor:
    weight = 0.5 if midpoint else (rank - rank.floor()).to(low.dtype)
    # An infinity prevails at any weight, and has no finite difference to interpolate over.
    infinite = low.isinf() | high.isinf()
    between = where(infinite, 0, low).lerp(where(infinite, 0, high), weight)
    return where(infinite, (low + high) / 2, between)


def _of_rows(rows: Tensor, levels: Tensor, skip_nan: bool, interpolation: str) -> Tensor:
    """For a vector of levels, which takes the place of the last dimension."""
    dim, size = rows._data.ndim - 1, rows._data.shape[-1]
    order = search_lanes(rows, dim, stable_order, ())

    def at(index: Tensor) -> Tensor:
        return take_along(rows, take_along(order, index, dim), dim)

    # Single precision cannot tell all ranks of a long row apart.
    exact = dtypes.float64 if size > 1 << 24 else rows.dtype.wide
    count = _count_nonzero(rows == rows, (dim,), True)
    rank, below, above = _ranks(levels.to(exact), count.to(exact), size, skip_nan)
    if interpolation == "nearest":
        return at(rank.round().long())
    if interpolation in ("lower", "higher"):
        return at(below if interpolation == "lower" else above)
    return _between(at(below), at(above), rank, interpolation == "midpoint")


def _quantile(
    name: str, input: Tensor, q: float | Tensor, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    check_floating(name, input.dtype)
    if not input.numel():
        raise RuntimeError(f"{name}: there are no elements in shape {input._data.shape}")
    if interpolation not in (known := ("linear", "lower", "higher", "midpoint", "nearest")):
        raise RuntimeError(f"{name}: interpolation must be one of {known}, got {interpolation!r}")
    levels, shape = _levels(name, q, input), input._data.shape
    dims = wrap_dims(name, dim, len(shape))
    rows = input.movedim(dims[0], -1) if len(dims) == 1 else flattened(input)
    result = _of_rows(rows, flattened(levels), name == "nanquantile", interpolation)
    outer = kept(shape, dims) if keepdim else rows._data.shape[:-1]
    return _reshape(result.movedim(-1, 0) if levels.ndim else result, levels._data.shape + outer)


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
