"""Counting elements in bins. A bin holds its left edge, and the last its right edge too."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, resized
from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Array, DType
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
from dualgrad.ops.registry import METHOD, OUT, operator, primitive

Limits = tuple[float, float] | None


class Histogram(NamedTuple):
    """The contents of the bins, and their edges."""

    hist: Tensor
    bin_edges: Tensor


class Histogramdd(NamedTuple):
    """The contents of the bins, and their edges along each dimension."""

    hist: Tensor
    bin_edges: tuple[Tensor, ...]


def _counts(lanes: Array, size: int) -> Array:
    """How often each of `size` integers occurs in each lane."""
    *outer, _ = lanes.shape
    total = math.prod(outer) * size
    places = lanes + (np.arange(math.prod(outer)) * size).reshape(*outer, 1) if outer else lanes
    return np.bincount(places.ravel(), minlength=total).reshape(*outer, size)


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
    if input.ndim != 1 or input.dtype.category is not dtypes.Category.INTEGER:
        raise RuntimeError(
            f"bincount: expected a vector of integers, got {input.dtype} of shape "
            f"{input._data.shape}"
        )
    if weights is not None and (weights.shape != input.shape or weights.is_complex()):
        raise RuntimeError(
            f"bincount: {len(input)} elements need as many real weights, got {weights.dtype} of "
            f"shape {weights._data.shape}"
        )
    least, most = kernels.extremes(read(input, "bincount()")) if len(input) else (0, -1)
    if least < 0 or minlength < 0:
        raise RuntimeError(
            f"bincount: elements and minlength cannot be negative, got {min(least, minlength)}"
        )
    dtype = dtypes.int64
    if weights is not None and len(input):
        dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
    return _tally("bincount", input.long(), max(most + 1, minlength), weights, dtype)


# These kernels take their lanes along the first dimension. What each lane has one of then
# broadcasts as it is, and for a single lane is a number, whose arithmetic is cheap.


def _outer_edges(name: str, values: Array, limits: Limits, margin: float) -> tuple[Array, Array]:
    """In double precision, and moved apart by a margin if they coincide."""
    zero = np.zeros(values.shape[1:])[()]
    if limits is None and values.size:
        low, high = np.minimum.reduce(values) + zero, np.maximum.reduce(values) + zero
    else:
        low, high = (zero + limit for limit in limits or (0, 1))
    if np.count_nonzero(~(high - low < math.inf)):
        raise RuntimeError(f"{name}: the elements have no finite range; pass one")
    if np.count_nonzero(same := low == high):
        # Edges that move are rounded as they will be shown, so that the bins between are even.
        low = np.where(same, (low - margin).astype(values.dtype), low)
        high = np.where(same, (high + margin).astype(values.dtype), high)
    return low, high


def _by_arithmetic(values: Array, low: Array, high: Array, bins: int) -> Array:
    """The bin of each value in the range, in the limits' precision, and some bin otherwise."""
    if np.count_nonzero((high - low) * bins == math.inf):  # A power of two changes no rounding.
        values, low, high = (x * 0.5 ** (bins.bit_length() + 1) for x in (values, low, high))
    index = ((values - low) * bins / (high - low)).astype(np.int64)
    return np.minimum(np.maximum(index, 0, out=index), bins - 1, out=index)


def _corrected(index: Array, values: Array, inside: Array, edges: Array) -> Array:
    """Arithmetic is faster than a search, but wrong where the edges round."""
    ends = edges[1:].copy()
    ends[-1] = np.inf
    while np.count_nonzero(early := inside & (values < kernels.take(edges, index, 0))):
        index -= early
    while np.count_nonzero(late := inside & (values >= kernels.take(ends, index, 0))):
        index += late
    return index


@primitive(ALONG_DIMS, differentiable=False)
def _even_bins(input: Array, bins: int, limits: Limits, name: str) -> tuple[Array, Array]:
    """For the last dimension: the edges, and the bin of each value, or `bins` if it has none."""
    values = input.T
    low, high = _outer_edges(name, values, limits, 1 if name == "histc" else 0.5)
    first, last = values.dtype.type(low), values.dtype.type(high)
    inside = (values >= first) & (values <= last)
    if name == "histc":  # It shows no inner edges, so its arithmetic defines them.
        edges, index = np.array([first, last]), _by_arithmetic(values, first, last, bins)
    else:
        steps = np.multiply.outer(np.arange(bins + 1.0), (high - low) / bins)
        edges = (low + steps).astype(values.dtype)
        edges[-1] = last
        index = _corrected(_by_arithmetic(values, low, high, bins), values, inside, edges)
    return np.ascontiguousarray(edges.T), np.ascontiguousarray(np.where(inside, index, bins).T)


def _binned(
    name: str, values: Tensor, bins: int | Tensor, limits: Sequence[float] | None
) -> tuple[Tensor, Tensor]:
    """Like `_even_bins`, for a count of bins or their edges."""
    if not isinstance(bins, Tensor):
        if (count := as_ints(name, bins)[0]) <= 0:
            raise RuntimeError(f"{name}: the number of bins must be positive, got {bins}")
        check_fits(name, (count,), dtypes.int64)
        if limits is not None and not 0 <= float(limits[1]) - float(limits[0]) < math.inf:
            raise RuntimeError(f"{name}: the range must be finite and ascend, got {limits}")
        edges, index = _even_bins(values, count, limits and tuple(map(float, limits)), name)
        return edges, index
    promotion.same_dtype(name, values, bins)
    if bins.ndim != 1 or len(bins) < 2 or limits is not None:
        raise RuntimeError(
            f"{name}: edges must be a vector of at least 2, and come without a range; "
            f"got shape {bins._data.shape}"
        )
    edges = bins.detach().clone()
    inside = (values >= edges[0]) & (values <= edges[-1])
    return edges, where(inside, count_below(edges[1:-1], values, True), len(edges) - 1)


@operator(METHOD | OUT)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements fall in each of equal bins from `min` to `max`, by default the data's."""
    check_floating("histc", input.dtype)
    values = flattened(promotion.convert(input, input.dtype.wide))
    _, index = _binned("histc", values, bins, None if min == max else (min, max))
    return _tally("histc", index, bins + 1, None, input.dtype)[:bins]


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
        outer = coordinates[0]._data.shape
        if [n for n in weight.shape if n != 1] != [n for n in outer if n != 1]:
            raise RuntimeError(f"{name}: weight must have shape {outer}, got {weight._data.shape}")
        weight = flattened(weight)
    edges, flat = [], None
    for dim, values in enumerate(map(flattened, coordinates)):
        own, index = _binned(name, values, bins[dim], limits and limits[2 * dim : 2 * dim + 2])
        edges.append(own)
        flat = index if flat is None else flat * len(own) + index
    assert flat is not None
    shape = [len(own) for own in edges]
    padded = _tally(name, flat, math.prod(shape), weight, dtype).reshape(shape)
    hist = padded[(slice(-1),) * rank].contiguous()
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
