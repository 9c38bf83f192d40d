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


def _tally(name: str, index: Tensor, size: int, weights: Tensor | None, dtype: DType) -> Tensor:
    """Adds up in 64 bits, since single precision stops counting at 2 ** 24."""
    wide = dtypes.int64 if weights is None else dtypes.float64
    check_fits(name, (size,), wide)
    values = _full(index._data.shape, 1, wide) if weights is None else weights.to(wide)
    return promotion.convert(add_along(_full((size,), 0, wide), index, values, 0), dtype)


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


def _outer_edges(name: str, values: Array, limits: Limits, margin: float) -> Array:
    """A pair for each lane, in double precision, and moved apart by a margin if they coincide."""
    pairs = np.empty((*values.shape[:-1], 2))
    if limits is None and values.size:
        pairs[..., 0], pairs[..., 1] = np.minimum.reduce(values, -1), np.maximum.reduce(values, -1)
    else:
        pairs[...] = limits or (0, 1)
    widths = pairs[..., 1:] - pairs[..., :1]
    if np.count_nonzero(np.isfinite(widths)) < widths.size:
        raise RuntimeError(f"{name}: the elements have no finite range; pass one")
    if np.count_nonzero(widths) < widths.size:
        # Edges that move are rounded as they will be shown, so that the bins between are even.
        np.copyto(pairs, np.add(pairs, (-margin, margin)).astype(values.dtype), where=widths == 0)
    return pairs


def _by_arithmetic(values: Array, pairs: Array, bins: int) -> Array:
    """The bin of each value in the range, in the precision of the pairs, and some bin otherwise."""
    room = float(np.finfo(pairs.dtype).max) / (2 * bins)
    if np.count_nonzero(np.abs(pairs) > room):  # A power of two prevents overflow, and is exact.
        values, pairs = (x * 0.5 ** (bins.bit_length() + 1) for x in (values, pairs))
    low = pairs[..., :1]
    index = ((values - low) * bins / (pairs[..., 1:] - low)).astype(np.int64)
    return np.minimum(np.maximum(index, 0, out=index), bins - 1, out=index)


@primitive(ALONG_DIMS, differentiable=False)
def _even_bins(values: Array, bins: int, limits: Limits, name: str) -> tuple[Array, Array]:
    """For the last dimension: the edges, and the bin of each value, or `bins` if it has none."""
    pairs = _outer_edges(name, values, limits, 1 if name == "histc" else 0.5)
    shown = pairs.astype(values.dtype)
    inside = (values >= shown[..., :1]) & (values <= shown[..., 1:])
    if name == "histc":  # It shows no inner edges, so its arithmetic defines them.
        return shown, np.where(inside, _by_arithmetic(values, shown, bins), bins)
    low, high = pairs[..., :1], pairs[..., 1:]
    edges = (low + np.arange(bins + 1) * ((high - low) / bins)).astype(values.dtype)
    edges[..., -1] = shown[..., 1]
    # Arithmetic is faster than a search, but wrong where the edges round.
    index, last, ends = _by_arithmetic(values, pairs, bins), values.ndim - 1, edges[..., 1:].copy()
    ends[..., -1] = np.inf
    while np.count_nonzero(early := inside & (values < kernels.take(edges, index, last))):
        index -= early
    while np.count_nonzero(late := inside & (values >= kernels.take(ends, index, last))):
        index += late
    return edges, np.where(inside, index, bins)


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
