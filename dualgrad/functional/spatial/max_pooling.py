"""Pooling by the maximum, and its partial inverse.

Each kind finds the index of every window's first maximum and then gathers, so that element alone
gets the gradient. Indices are flat within the spatial dimensions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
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
from dualgrad.ops.creation.data import constant, tensor
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.indexing.gather import checked_index, put_along, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import maximum, where
from dualgrad.ops.random.basic import rand
from dualgrad.ops.shape.splitting import along, subscript
from dualgrad.ops.shape.views import _reshape

Ratios = float | Sequence[float]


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
) -> Any:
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


def _combined(positions: list[Array], size: Shape) -> Array:
    """From each axis's windows, of shape (..., count, taps), the taps of all windows in a row."""
    flat = positions[0]
    for axis, length in zip(positions[1:], size[1:], strict=True):
        (*rows, n, k), (m, j) = flat.shape, axis.shape[-2:]
        grid = flat[..., :, None, :, None] * length + axis[..., None, :, None, :]
        flat = grid.reshape(*rows, n * m, k * j)
    return flat.reshape(*flat.shape[:-2], math.prod(flat.shape[-2:]))


def _max_among(input: Tensor, taps: Tensor, counts: Shape, return_indices: bool) -> Any:
    """Pool over windows given by `_combined`, in a row for each plane or in one for all."""
    planes, count = _planes(input, len(counts)), math.prod(counts)
    rows, width = planes._data.shape[0], taps._data.shape[1] // count if count else 1
    best = _reshape(take_along(planes.detach(), taps, 1), (rows, count, width)).argmax(2)
    best = best + constant(np.arange(0, count * width, width))
    indices = take_along(taps.expand(rows, -1), best, 1)
    shape = (*input._data.shape[: -len(counts)], *counts)
    values = _reshape(take_along(planes, indices, 1), shape)
    return (values, _reshape(indices, shape)) if return_indices else values


def _adaptive_taps(size: Shape, counts: Shape) -> Array:
    """A window shorter than the longest repeats its last position."""
    positions = [
        np.minimum(starts + np.arange((ends - starts).max(initial=1)), ends - 1)[None]
        for starts, ends in map(adaptive_windows, size, counts)
    ]
    return _combined(positions, size)


_cached_adaptive_taps = functools.lru_cache(32)(_adaptive_taps)


def adaptive_max_pool(rank: int, input: Tensor, output_size: Sizes, return_indices: bool) -> Any:
    """Maxima over a given number of windows, in any number of spatial dimensions."""
    name = f"adaptive_max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "iuf")
    counts = adaptive_size(name, input, size, output_size)
    axes = list(zip(size, counts, strict=True))
    if all(count and length % count == 0 for length, count in axes):
        kernel = [length // count for length, count in axes]
        return max_pool(rank, input, kernel, None, 0, 1, False, return_indices)
    find = _cached_adaptive_taps if math.prod(map(max, axes)) <= 4096 else _adaptive_taps
    return _max_among(input, constant(find(size, counts).copy()), counts, return_indices)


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


def _fractional_taps(samples: Array, size: Shape, counts: Shape, kernel: Shape) -> Array:
    """Windows a fractional step apart, rounded down after a random shift. The last is flush."""
    phases = samples[..., ::-1] if len(size) == 2 else samples  # For images the width is first.
    positions = []
    for axis, (length, count, taps) in enumerate(zip(size, counts, kernel, strict=True)):
        steps, last = np.arange(count, dtype=phases.dtype), length - taps
        shifted = ((steps + phases[..., axis, None]) * (last / max(count - 1, 1))).astype(np.int64)
        starts = np.minimum(np.maximum(shifted - shifted[..., :1], 0), last)
        starts[..., -1] = last
        positions.append(starts[..., None] + np.arange(taps))
    return _combined(positions, size)


def fractional_max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None,
    output_ratio: Ratios | None,
    return_indices: bool,
    samples: Tensor | None,
) -> Any:
    """Maxima over randomly spaced windows, in any number of spatial dimensions."""
    name = f"fractional_max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "f")
    kernel = per_axis(name, "kernel_size", kernel_size, rank)
    counts = _fractional_counts(name, size, output_size, output_ratio)
    if any(count + k - 1 > n for n, count, k in zip(size, counts, kernel, strict=True)):
        raise RuntimeError(
            f"{name}: {counts} different windows of size {kernel} do not fit in an input of size "
            f"{size}; ask for a smaller output"
        )
    batch, channels = (1, *input.shape[:-rank])[-2:]
    if samples is None:
        samples = rand(batch, channels, rank, dtype=input.dtype)
    if samples.shape[1:] != (channels, rank) or len(samples) < batch:
        raise RuntimeError(
            f"{name}: _random_samples must have shape {(batch, channels, rank)}, "
            f"got {samples._data.shape}"
        )
    phases = _reshape(samples[:batch], (batch * channels, rank))
    taps = search_lanes(phases, 1, _fractional_taps, (size, counts, kernel))
    return _max_among(input, taps, counts, return_indices)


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
