"""Pooling by the maximum, and its partial inverse.

Each kind finds the index of every window's first maximum and then gathers, so that element alone
gets the gradient. Indices are flat within the spatial dimensions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import add, floordiv, mod, sub
from typing import Any

import numpy as np

from dualgrad.core.modes import current_mode
from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor, carries_derivative
from dualgrad.core.types import Array, Dims, Shape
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
from dualgrad.functional.spatial.sliding import PLANES, lowest, window_argmax, window_starts
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import MOVING
from dualgrad.ops.indexing.gather import checked_index, cropped, put_along, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import maximum, where
from dualgrad.ops.random.basic import rand
from dualgrad.ops.registry import primitive
from dualgrad.ops.shape.splitting import along, subscript
from dualgrad.ops.shape.views import _reshape

Ratios = float | Sequence[float]
#: The maxima, or a pair of them and their indices. A union would make every caller narrow it.
Pooled = Any


def _planes(input: Tensor, rank: int) -> Tensor:
    """A matrix with a row for each channel of each sample."""
    shape = input._data.shape
    return _reshape(input, (math.prod(shape[:-rank]), math.prod(shape[-rank:])))


def _at(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    values = take_along(_planes(input, rank), _planes(indices, rank), 1)
    return _reshape(values, indices._data.shape)


@fused(PLANES)
def _maxima(input: Tensor, window: Window, counts: Shape) -> Tensor:
    return _at(input, window_argmax(input, window, counts), len(counts))


def _maxima_alone(input: Tensor, window: Window, counts: Shape) -> Tensor:
    """Without indices or a derivative, the maximum of a few shifted slices along each axis."""
    for dim, (count, kernel, stride, _, step) in enumerate(
        zip(counts, *window, strict=True), input._data.ndim - len(counts)
    ):
        starts = range(0, kernel * step, step)
        taps = [slice(start, start + (count - 1) * stride + 1, stride) for start in starts]
        input = functools.reduce(maximum, [subscript(input, along(dim, tap)) for tap in taps])
    return input.contiguous()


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
    simple = min(window.kernel) > 1 and sum(window.kernel) <= 6 and not any(window.padding)
    plain = current_mode().eager and not carries_derivative(input)
    if simple and plain and not (return_indices or ceil_mode):
        return _maxima_alone(input, window, counts)
    indices = window_argmax(input, window, counts) if return_indices else None
    values = _maxima(input, window, counts) if indices is None else _at(input, indices, rank)
    for axis, (length, step) in enumerate(zip(size, window.dilation, strict=True)):
        if step > length:  # A window's taps can then fall on both sides of the input.
            missed = tensor(window_starts(window, counts, inside=True)[axis] >= length)
            missed = missed.reshape(-1, *[1] * (rank - 1 - axis))
            values = where(missed, lowest(input.dtype.numpy), values)
    return (values, indices) if return_indices else values


@primitive(MOVING)
def _maxima_among(input: Array, taps: Array, counts: Shape) -> tuple[Array, Array]:
    """The maxima of windows that are given by their taps, and their indices.

    The taps of all windows lie side by side in the last dimension. The others are the input's
    leading dimensions, or have size 1.
    """
    leading = input.shape[: -len(counts)]
    shape, plane = leading + counts, math.prod(input.shape[-len(counts) :])
    if 0 in shape:
        return np.empty(shape, input.dtype), np.empty(shape, np.int64)
    starts = np.arange(0, input.size, plane).reshape(*leading, 1)
    places, width = taps + starts, taps.shape[-1] // math.prod(counts)
    best = input.take(places).reshape(-1, width).argmax(1)
    best += np.arange(0, places.size, width)
    found = places.take(best).reshape(*leading, -1)
    return input.take(found).reshape(shape), (found - starts).reshape(shape)


def _pool_among(input: Tensor, taps: Tensor, counts: Shape, return_indices: bool) -> Pooled:
    values, indices = _maxima_among(input, taps, counts)
    values = values.clone()  # The tape holds the primitive's results, and this may be overwritten.
    return (values, indices) if return_indices else values


@table
def _adaptive_taps(size: Shape, counts: Shape, leading: int) -> Array:
    """A window shorter than the longest repeats its last position."""
    flat = np.zeros((1, 1), np.int64)
    for length, count in zip(size, counts, strict=True):
        starts, ends = adaptive_windows(length, count)
        axis = np.minimum(starts + np.arange((ends - starts).max(initial=1)), ends - 1)
        grid = flat[:, None, :, None] * length + axis[:, None, :]
        flat = grid.reshape(len(flat) * count, flat.shape[1] * axis.shape[1])
    return flat.reshape(*[1] * leading, -1)


def adaptive_max_pool(rank: int, input: Tensor, output_size: Sizes, return_indices: bool) -> Pooled:
    """Maxima over a given number of windows, in any number of spatial dimensions."""
    name = f"adaptive_max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "iuf")
    counts = adaptive_size(name, input, size, output_size)
    if 0 not in counts and not any(map(mod, size, counts)):
        kernel = tuple(map(floordiv, size, counts))
        return max_pool(rank, input, kernel, None, 0, 1, False, return_indices)
    taps = _adaptive_taps(size, counts, input._data.ndim - rank)
    return _pool_among(input, taps, counts, return_indices)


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


class _FractionalWindows:
    """Windows a fractional step apart, rounded down after a random shift. The last is flush.

    The places along all axes are worked out together, side by side in one row.
    """

    def __init__(self, size: Shape, counts: Shape, kernel: Shape, dtype: np.dtype[Any]) -> None:
        rank, sizes = len(size), np.array(counts)
        axes, firsts = np.arange(rank).repeat(counts), sizes.cumsum() - sizes
        # For images the width's sample is first.
        self.samples = 1 - axes if rank == 2 else axes
        self.firsts, self.last = firsts[axes], np.subtract(size, kernel)[axes]
        steps = np.arange(len(axes)) - self.firsts
        self.steps = steps.astype(dtype)
        self.ratios = (self.last / np.maximum(sizes - 1, 1)[axes]).astype(dtype)
        self.least = np.where(steps == sizes[axes] - 1, self.last, 0)
        strides = np.array([math.prod(size[axis + 1 :]) for axis in range(rank)])
        self.strides = strides[axes]
        #: For each axis and window, where its place stands in the row.
        self.places = np.indices(counts).reshape(rank, -1) + firsts[:, None]
        self.offsets = strides @ np.indices(kernel).reshape(rank, -1)

    def taps(self, samples: Array) -> Array:
        shifted = ((samples.take(self.samples, -1) + self.steps) * self.ratios).astype(np.int64)
        starts = np.maximum(shifted - shifted.take(self.firsts, -1), self.least)
        starts = np.minimum(starts, self.last) * self.strides
        taps = np.add.reduce(starts.take(self.places, -1), -2)[..., None] + self.offsets
        return taps.reshape(*samples.shape[:-1], self.places.shape[1] * len(self.offsets))


_fractional_windows = functools.lru_cache(16)(_FractionalWindows)


def _fractional_taps(samples: Array, size: Shape, counts: Shape, kernel: Shape) -> Array:
    return _fractional_windows(size, counts, kernel, samples.dtype).taps(samples)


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
    samples = cropped(samples, (batch, channels, rank))
    phases = samples if input._data.ndim == rank + 2 else samples[0]
    taps = search_lanes(phases, phases._data.ndim - 1, _fractional_taps, (size, counts, kernel))
    return _pool_among(input, taps, counts, return_indices)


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
    if indices.shape != input.shape or min(size) < 0:
        raise RuntimeError(
            f"{name}: cannot put values of shape {input._data.shape} at indices of shape "
            f"{indices._data.shape} in planes of size {size}; pass what max_pool{rank}d gave"
        )
    places = checked_index(name, _planes(indices, rank), math.prod(size), error=RuntimeError)
    blank = zeros(len(places), math.prod(size), dtype=input.dtype)
    return put_along(blank, places, _planes(input, rank), 1).reshape(*input.shape[:-rank], *size)
