"""Counting elements in bins. A bin holds its left edge, and the last its right edge too."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, resized
from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Array, DType
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.native.loops import (
    Strided,
    converted,
    filled,
    loops,
    refuse_unless_below,
    span,
    together,
)
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing import kernels
from dualgrad.ops.indexing.gather import add_along, flattened
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.indexing.searching import count_below
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_floating
from dualgrad.ops.reduction.kernels import reduce_array
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.splitting import subscript
from dualgrad.ops.shape.views import _reshape

Limits = tuple[float, float] | None


class Histogram(NamedTuple):
    """The contents of the bins, and their edges."""

    hist: Tensor
    bin_edges: Tensor


class Histogramdd(NamedTuple):
    """The contents of the bins, and their edges along each dimension."""

    hist: Tensor
    bin_edges: tuple[Tensor, ...]


def _as_rows(lanes: Array) -> Array:
    return lanes.reshape(math.prod(lanes.shape[:-1]), lanes.shape[-1])


@loops
def _count(rows: Strided, counts: Strided) -> None:
    for row in span(rows.shape[0]):
        lane, own = rows.at(row), counts.at(row)
        for i in span(rows.shape[1]):
            own.at(lane[i]).add(filled(1, counts))


def _counts(lanes: Array, size: int) -> Array:
    """How often each of `size` integers occurs in each lane."""
    counts = np.zeros((*lanes.shape[:-1], size), np.int64)
    _count(_as_rows(lanes), _as_rows(counts))
    return counts


def _tally(name: str, index: Tensor, size: int, weights: Tensor | None, dtype: DType) -> Tensor:
    """Adds up in 64 bits, since single precision stops counting at 2 ** 24."""
    check_fits(name, (size,), dtypes.int64)
    if weights is None:
        return promotion.convert(search_lanes(index, 0, _counts, (size,)), dtype)
    totals = add_along(_full((size,), 0, dtypes.float64), index, weights.double(), 0)
    return promotion.convert(totals, dtype)


@operator(METHOD)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of its weights."""
    if input._data.ndim != 1 or input._data.dtype.kind not in "iu":
        raise RuntimeError(
            f"bincount: expected a vector of integers, got {input.dtype} of shape "
            f"{input._data.shape}"
        )
    if weights is not None and (weights.shape != input.shape or weights.is_complex()):
        raise RuntimeError(
            f"bincount: {len(input)} elements need as many real weights, got {weights.dtype} of "
            f"shape {weights._data.shape}"
        )
    least, most = kernels.extremes(read(input, "bincount()")) if input._data.shape[0] else (0, -1)
    if least < 0 or minlength < 0:
        raise RuntimeError(
            f"bincount: elements and minlength cannot be negative, got {min(least, minlength)}"
        )
    dtype = dtypes.int64
    if weights is not None and len(input):
        dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
    return _tally("bincount", input.long(), max(most + 1, minlength), weights, dtype)


def _by_arithmetic(low: Value, high: Value, bins: Value) -> Callable[[Value], Value]:
    """Gives the bin of a value in the range, in the limits' precision, and some bin otherwise."""
    count = cast(bins, low.scalar)
    # A power of two keeps the products in range, and changes no rounding.
    scale = ((high - low) * count < math.inf).select(low.code.constant(low.scalar, 1), 0.5**64)
    start, width = low * scale, high * scale - low * scale

    def estimate(value: Value) -> Value:
        index = cast((cast(value, low.scalar) * scale - start) * count / width, "i64")
        return index.intrinsic("smax", 0).intrinsic("smin", bins - 1)

    return estimate


def _corrected(index: Value, value: Value, edges: Strided) -> Value:
    """Arithmetic is faster than a search, but wrong where the edges round. Many may be equal."""

    def bisect(index: Value, low: Value, high: Value) -> tuple[Value, Sequence[Value]]:
        is_above, is_below = (value >= edges[index + 1]) & (index < high), value < edges[index]
        low, high = is_above.select(index + 1, low), is_below.select(index - 1, high)
        moves = is_above | is_below
        return moves.any(), [moves.select(low + high >> 1, index), low, high]

    return index.code.repeat([index, index * 0, (edges.shape[0] - 2).splat(index.lanes)], bisect)[0]


@loops
def _bin(
    rows: Strided, lows: Strided, highs: Strided, edges: Strided, index: Strided, *, shown: bool
) -> None:
    """Unless the inner edges are `shown`, arithmetic in the values' precision defines them."""
    bins, margin = edges.shape[1] - 1, 0.5 if shown else 1
    for row in span(rows.shape[0]):
        lane, own, found = rows.at(row), edges.at(row), index.at(row)
        low, high = cast(lows[row], "double"), cast(highs[row], "double")
        refuse_unless_below(bins * 0, cast(high - low < math.inf, "i64"))
        # Edges that move are rounded as they will be shown, so that the bins between are even.
        moved = [cast(converted(x, edges), "double") for x in (low - margin, high + margin)]
        low, high = low.equals(high).select(moved[0], low), low.equals(high).select(moved[1], high)
        first, last = converted(low, edges), converted(high, edges)
        width = (high - low) / cast(bins, "double")
        for i in span(bins):
            own[i] = converted(low + cast(i, "double") * width, edges).intrinsic("minnum", last)
        own[bins] = last
        estimate = _by_arithmetic(low, high, bins) if shown else _by_arithmetic(first, last, bins)
        for i in together(rows.shape[1]):
            inside = ((value := lane[i]) >= first) & (value <= last)
            place = estimate(value := inside.select(value, first))
            found[i] = inside.select(_corrected(place, value, own) if shown else place, bins)


@primitive(ALONG_DIMS, differentiable=False)
def _even_bins(input: Array, bins: int, limits: Limits, name: str) -> tuple[Array, Array]:
    """For the last dimension: the edges, and the bin of each value, or `bins` if it has none."""
    rows = np.ascontiguousarray(_as_rows(input))
    if limits is None and rows.size:
        lows, highs = (reduce_array(ufunc, rows, (1,), False) for ufunc in (np.minimum, np.maximum))
    else:
        lows, highs = np.array([limits or (0.0, 1.0)]).repeat(len(rows), 0).T
    edges, index = np.empty((len(rows), bins + 1), rows.dtype), np.empty(rows.shape, np.int64)
    if not _bin(rows, lows, highs, edges, index, shown=name != "histc"):
        raise RuntimeError(f"{name}: the elements have no finite range; pass one")
    return edges.reshape(*input.shape[:-1], bins + 1), index.reshape(input.shape)


def _checked_range(name: str, limits: Sequence[float], dtype: DType) -> Limits:
    (low, high), largest = map(float, limits), float(dtypes.limits(dtype.numpy).max)
    if not (-largest <= low <= high <= largest and high - low < math.inf):
        raise RuntimeError(f"{name}: the range must be finite and ascend in {dtype}, got {limits}")
    return low, high


def _searched(values: Tensor, edges: Tensor) -> Tensor:
    inside = (values >= edges[0]) & (values <= edges[-1])
    return where(inside, count_below(edges[1:-1], values, True), len(edges) - 1)


def _binned(
    name: str, values: Tensor, bins: int | Tensor, limits: Sequence[float] | None
) -> tuple[Tensor, Tensor]:
    """Like `_even_bins`, for a count of bins or their edges."""
    if not isinstance(bins, Tensor):
        if (count := as_ints(name, bins)[0]) <= 0:
            raise RuntimeError(f"{name}: the number of bins must be positive, got {bins}")
        check_fits(name, (count,), dtypes.int64)
        checked = None if limits is None else _checked_range(name, limits, values.dtype)
        edges, index = _even_bins(values, count, checked, name)
        # In half precision, the edges were rounded only after the values had been placed.
        return edges, _searched(values, edges) if values.dtype.is_half else index
    promotion.same_dtype(name, values, bins)
    if bins.ndim != 1 or len(bins) < 2 or limits is not None:
        raise RuntimeError(
            f"{name}: edges must be a vector of at least 2, and come without a range; "
            f"got shape {bins._data.shape}"
        )
    edges = bins.detach().clone()
    return edges, _searched(values, edges)


@operator(METHOD | OUT)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements fall in each of equal bins from `min` to `max`, by default the data's."""
    check_floating("histc", input.dtype)
    values = flattened(promotion.convert(input, input.dtype.wide))
    _, index = _binned("histc", values, bins, None if min == max else (min, max))
    return subscript(_tally("histc", index, bins + 1, None, input.dtype), (slice(bins), ...))


def _histogram(
    name: str,
    coordinates: Sequence[Tensor],
    bins: Sequence[int | Tensor],
    limits: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> Histogramdd:
    rank = len(coordinates)
    if not rank or len(bins) != rank or (limits is not None and len(limits) != 2 * rank):
        raise RuntimeError(
            f"{name}: points in {rank} dimensions need bins for each and a range of {2 * rank} "
            f"numbers, got {len(bins)} bins and range {limits}"
        )
    check_floating(name, dtype := coordinates[0].dtype)
    if weight is not None:
        promotion.same_dtype(name, coordinates[0], weight)
        outer, given = coordinates[0]._data.shape, weight._data.shape
        if given != outer and [n for n in given if n != 1] != [n for n in outer if n != 1]:
            raise RuntimeError(f"{name}: weight must have shape {outer}, got {given}")
        weight = flattened(weight)
    edges, flat = [], None
    for dim, values in enumerate(map(flattened, coordinates)):
        own, index = _binned(name, values, bins[dim], limits and limits[2 * dim : 2 * dim + 2])
        edges.append(own)
        flat = index if flat is None else flat * own._data.shape[0] + index
    assert flat is not None
    shape = tuple([own._data.shape[0] for own in edges])
    padded = _tally(name, flat, math.prod(shape), weight, dtype)
    hist = subscript(_reshape(padded, shape), (*[slice(-1)] * rank, ...)).contiguous()
    if density:
        widths = [own.diff().reshape(resized((1,) * rank, d, -1)) for d, own in enumerate(edges)]
        hist = hist / functools.reduce(mul, widths, hist.sum())
    return Histogramdd(hist, tuple(edges))


@operator(METHOD | OUT)
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count or weight of the elements in equal bins over a range, or between sorted edges.

    With `density`, the result is scaled so that its integral is 1.
    """
    hist, (edges,) = _histogram("histogram", [input], [bins], range, weight, density)
    return Histogram(hist, edges)


@operator()
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int | Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogramdd:
    """Like `histogram`, of points whose coordinates lie along the last dimension.

    `range` lists the two limits of each coordinate in turn.
    """
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd: needs at least 2 dims, got shape {input._data.shape}")
    each = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    return _histogram("histogramdd", input.unbind(-1), each, range, weight, density)
