"""Pooling by the maximum, and its partial inverse.

Each kind finds the index of every window's first maximum and then gathers, so that element alone
gets the gradient. Indices are flat within the spatial dimensions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from operator import add, floordiv, mod, sub
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import current_mode
from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor, carries_derivative
from dualgrad.core.types import Array, Dims, Shape
from dualgrad.functional.common import floating
from dualgrad.functional.spatial.arguments import (
    Sizes,
    Window,
    adaptive_size,
    adaptive_windows,
    per_axis,
    pooling_window,
    require_kind,
    spatial_size,
)
from dualgrad.functional.spatial.maxima import maxima_among
from dualgrad.functional.spatial.sliding import PLANES, lowest, window_argmax, window_starts
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, converted, loops, span
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.creation.tables import table
from dualgrad.ops.indexing.gather import checked_index, cropped, put_along, shaped, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import maximum, where
from dualgrad.ops.random.basic import rand
from dualgrad.ops.shape.splitting import ALL, along, subscript
from dualgrad.ops.shape.views import standalone

Ratios = float | Sequence[float]
#: The maxima, or a pair of them and their indices. A union would make every caller narrow it.
Pooled = Any


def _planes(input: Tensor, rank: int) -> Tensor:
    """With the spatial dimensions as one."""
    shape = input._data.shape
    return shaped(input, (*shape[:-rank], math.prod(shape[-rank:])))


def _at(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    values = take_along(_planes(input, rank), _planes(indices, rank), input._data.ndim - rank)
    return standalone(shaped(values, indices._data.shape))


@fused(PLANES)
def _maxima(input: Tensor, window: Window, counts: Shape) -> Tensor:
    return _at(input, window_argmax(input, window, counts), len(counts))


def _is_simple(window: Window) -> bool:
    return min(window.kernel) > 1 and sum(window.kernel) <= 6 and not any(window.padding)


def _is_lone(input: Tensor, size: Shape) -> bool:
    """Whether it is a large plane or two, which would leave most lanes of `maxima_among` idle."""
    return 1 << 15 <= input._data.size <= 2 * math.prod(size)


def _maxima_alone(input: Tensor, window: Window, counts: Shape) -> Tensor:
    """Without indices or a derivative, the maximum of a few shifted slices along each axis."""
    for dim, (count, kernel, stride, _, step) in enumerate(
        zip(counts, *window, strict=True), input._data.ndim - len(counts)
    ):
        starts = range(0, kernel * step, step)
        taps = [slice(start, start + (count - 1) * stride + 1, stride) for start in starts]
        input = functools.reduce(maximum, [subscript(input, along(dim, tap)) for tap in taps])
    return input.contiguous()


def _pool_among(input: Tensor, ranges: Tensor, counts: Shape) -> tuple[Tensor, Tensor]:
    ndim = input._data.ndim
    values, indices = maxima_among(input, ranges, tuple(range(ndim - len(counts), ndim)), counts)
    is_constant = current_mode().eager and not carries_derivative(input)
    return values if is_constant else _at(input, indices, len(counts)), indices


def _joined(axes: Iterable[tuple[Array, Array, int]], leading: int) -> Array:
    """One table of ranges for all planes."""
    rows = np.concatenate([np.stack(np.broadcast_arrays(*axis), -1) for axis in axes])
    return rows.reshape(*[1] * leading, -1, 3)


@table
def _sliding_ranges(size: Shape, window: Window, counts: Shape, leading: int) -> Array:
    """Without the padding. A window that meets only padding gets the last element."""
    starts = window_starts(window, counts), window_starts(window, counts, inside=True)
    axes = []
    for start, first, length, kernel, _, _, step in zip(*starts, size, *window, strict=True):
        taps = (np.minimum(start + kernel * step, length) - first + step - 1) // step
        axes.append((np.minimum(first, length - 1), np.maximum(taps, 1), step))
    return _joined(axes, leading)


def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    dilation: Dims,
    ceil_mode: bool,
    return_indices: bool,
) -> Pooled:
    """Maxima over sliding windows, in any number of spatial dimensions."""
    name = f"max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "iuf")
    window = pooling_window(name, rank, kernel_size, stride, padding, dilation)
    counts = window.counts(name, size, ceil_mode)
    eager, indices = current_mode().eager, None
    is_large = eager and input._data.size >= PLANES.least
    alone = is_large and not (return_indices or ceil_mode or carries_derivative(input))
    if alone and _is_simple(window):
        values = _maxima_alone(input, window, counts)
    elif eager and not (is_large and (PLANES.dims(input, window, counts) or _is_lone(input, size))):
        ranges = _sliding_ranges(size, window, counts, input._data.ndim - rank)
        values, indices = _pool_among(input, ranges, counts)
    elif return_indices:
        values = _at(input, indices := window_argmax(input, window, counts), rank)
    else:
        values = _maxima(input, window, counts)
    for axis, step in enumerate(window.dilation):
        if step > size[axis]:  # A window's taps can then fall on both sides of the input.
            missed = tensor(window_starts(window, counts, inside=True)[axis] >= size[axis])
            missed = missed.reshape(-1, *[1] * (rank - 1 - axis))
            values = where(missed, lowest(input.dtype.numpy), values)
    return (values, indices) if return_indices else values


@table
def _adaptive_ranges(size: Shape, counts: Shape, leading: int) -> Array:
    edges = map(adaptive_windows, size, counts)
    return _joined([(starts[:, 0], (ends - starts)[:, 0], 1) for starts, ends in edges], leading)


def adaptive_max_pool(rank: int, input: Tensor, output_size: Sizes, return_indices: bool) -> Pooled:
    """Maxima over a given number of windows, in any number of spatial dimensions."""
    name = f"adaptive_max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "iuf")
    counts = adaptive_size(name, input, size, output_size)
    if 0 not in counts and not any(map(mod, size, counts)):
        kernel = tuple(map(floordiv, size, counts))
        return max_pool(rank, input, kernel, None, 0, 1, False, return_indices)
    pooled = _pool_among(input, _adaptive_ranges(size, counts, input._data.ndim - rank), counts)
    return pooled if return_indices else pooled[0]


def _fractional_counts(
    name: str, size: Shape, output_size: Dims | None, output_ratio: Ratios | None
) -> Shape:
    if output_size is None:
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * len(size)
        if len(ratios) != len(size) or None in ratios:
            raise ValueError(
                f"{name}: pass output_size, or one or {len(size)} numbers as output_ratio; "
                f"got output_ratio={output_ratio}"
            )
        output_size = [int(n * (ratio or 0)) for n, ratio in zip(size, ratios, strict=True)]
    return per_axis(name, "output_size", output_size, len(size))


@loops
def _place_windows(samples: Strided, ranges: Strided, *geometry: Value) -> None:
    """Windows a fractional step apart, rounded down after a random shift. The last is flush."""
    samples, ranges = (x.merged(0, len(x.shape) - 2) for x in (samples, ranges))
    for plane in span(samples.shape[0]):
        row: Value | int = 0
        for axis in range(rank := len(geometry) // 3):
            length, count, taps = geometry[axis::rank]
            place = 1 - axis if rank == 2 else axis  # An image's width is first.
            phase = samples.at(plane).at(0)[place]
            last, gaps = length - taps, (count - 1).intrinsic("smax", 1)
            step = converted(last, samples) / converted(gaps, samples)
            for i in span(count):
                shifted = converted((converted(i, samples) + phase) * step, ranges)
                first = shifted - converted(phase * step, ranges)
                first = (i < count - 1).select(first.intrinsic("smax", 0), last)
                window = ranges.at(plane).at(i + row)
                window[0], window[1] = first.intrinsic("smin", last), taps
                window[2] = i.code.constant("i64", 1)
            row = count + row


def _fractional_ranges(samples: Array, size: Shape, counts: Shape, kernel: Shape) -> Array:
    ranges = np.empty((*samples.shape[:-2], sum(counts), 3), np.int64)
    phases = np.ascontiguousarray(samples, dtypes.working(samples.dtype))
    _place_windows(phases, ranges, *size, *counts, *kernel)
    return ranges


def fractional_max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    samples: Tensor | None,
) -> Pooled:
    """Maxima over randomly spaced windows, in any number of spatial dimensions."""
    name = f"fractional_max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "f")
    kernel = per_axis(name, "kernel_size", kernel_size, rank)
    counts = _fractional_counts(name, size, output_size, output_ratio)
    if max(map(sub, map(add, counts, kernel), size)) > 1:
        raise RuntimeError(
            f"{name}: {counts} different windows of size {kernel} do not fit in an input of size "
            f"{size}; ask for a smaller output"
        )
    batch, channels = (1, *input._data.shape[:-rank])[-2:]
    if samples is None:
        samples = rand(batch, channels, rank, dtype=input.dtype)
    shape = samples._data.shape
    if shape[1:] != (channels, rank) or shape[0] < batch:
        raise RuntimeError(
            f"{name}: _random_samples must have shape {(batch, channels, rank)}, got {shape}"
        )
    samples = cropped(floating(name, samples), (batch, channels, rank))
    phases = subscript(samples, (ALL if input._data.ndim == rank + 2 else 0, ALL, None, ...))
    geometry = size, counts, kernel
    ranges = search_lanes(phases, phases._data.ndim - 1, _fractional_ranges, geometry)
    pooled = _pool_among(input, ranges, counts)
    return pooled if return_indices else pooled[0]


def max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    output_size: Sequence[int] | None,
) -> Tensor:
    """Scatter into zeros. Where an index repeats, the last value stays and has the gradient."""
    name = f"max_unpool{rank}d"
    window = Window.read(name, rank, kernel_size, stride, padding, 1)
    size = usual = window.spanned(spatial_size(name, input, rank))
    if output_size is not None:
        given = as_ints(name, output_size)
        size = given[-rank:]
        if len(given) not in (rank, input.ndim, rank + 2) or any(
            abs(n - m) >= s for n, m, s in zip(size, usual, window.stride, strict=True)
        ):
            raise ValueError(
                f"{name}: output_size {given} must end in {rank} sizes that differ from {usual} "
                f"by less than the stride {window.stride}"
            )
    if indices._data.shape != input._data.shape or min(size) < 0:
        raise RuntimeError(
            f"{name}: cannot put values of shape {input._data.shape} at indices of shape "
            f"{indices._data.shape} in planes of size {size}; pass what max_pool{rank}d gave"
        )
    places = checked_index(name, _planes(indices, rank), math.prod(size), error=RuntimeError)
    check_fits(name, shape := input._data.shape[:-rank] + size, input.dtype)
    blank = _full((*shape[:-rank], math.prod(size)), 0, input.dtype)
    filled = put_along(blank, places, _planes(input, rank), len(shape) - rank)
    return standalone(shaped(filled, shape))
