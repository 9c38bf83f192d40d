"""Pooling by the maximum, and its partial inverse.

Each kind finds the index of every window's first maximum and then gathers, so that element alone
gets the gradient. Indices are flat within the spatial dimensions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, Shape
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
from dualgrad.functional.spatial.sliding import lowest, window_argmax, window_starts
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import iota, zeros
from dualgrad.ops.indexing.gather import checked_index, put_along, take_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.random.basic import rand

Ratios = float | Sequence[float]


def _planes(input: Tensor, rank: int) -> Tensor:
    """A matrix with a row for each channel of each sample."""
    shape = input._data.shape
    return input.reshape(math.prod(shape[:-rank]), math.prod(shape[-rank:]))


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
    indices = window_argmax(input, window, counts)
    values = take_along(_planes(input, rank), _planes(indices, rank), 1).reshape(indices.shape)
    for axis, (length, step) in enumerate(zip(size, window.dilation, strict=True)):
        if step > length:  # A window's taps can then fall on both sides of the input.
            missed = tensor(window_starts(window, counts, inside=True)[axis] >= length)
            missed = missed.reshape(-1, *[1] * (rank - 1 - axis))
            values = where(missed, lowest(input.dtype.numpy), values)
    return (values, indices) if return_indices else values


def _max_among(input: Tensor, positions: list[Tensor], return_indices: bool) -> Any:
    """Pool over windows given, for each axis, as positions of shape (planes or 1, count, taps)."""
    shape, flat = input._data.shape, positions[0]
    rank, counts = len(positions), [along._data.shape[1] for along in positions]
    for along, length in zip(positions[1:], shape[-rank:][1:], strict=True):
        (rows, n, k), (_, m, j) = flat._data.shape, along._data.shape
        grid = flat.reshape(rows, n, 1, k, 1) * length + along.reshape(rows, 1, m, 1, j)
        flat = grid.reshape(rows, n * m, k * j)
    (rows, count, width), planes = flat._data.shape, _planes(input, rank)
    flat = flat.reshape(rows, count * width)
    taps = take_along(planes.detach(), flat, 1).reshape(len(planes), count, width)
    best = taps.argmax(2) + tensor(np.arange(count) * width)
    indices = take_along(flat.expand(len(planes), -1), best, 1)
    values = take_along(planes, indices, 1).reshape(*shape[:-rank], *counts)
    return (values, indices.reshape(values.shape)) if return_indices else values


def _adaptive_positions(size: int, count: int) -> Tensor:
    """A window shorter than the longest repeats its last position."""
    starts, ends = adaptive_windows(size, count)
    return tensor(np.minimum(starts + np.arange((ends - starts).max(initial=1)), ends - 1)[None])


def adaptive_max_pool(rank: int, input: Tensor, output_size: Sizes, return_indices: bool) -> Any:
    """Maxima over a given number of windows, in any number of spatial dimensions."""
    name = f"adaptive_max_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "iuf")
    axes = list(zip(size, adaptive_size(name, input, size, output_size), strict=True))
    if all(count and length % count == 0 for length, count in axes):
        kernel = [length // count for length, count in axes]
        return max_pool(rank, input, kernel, None, 0, 1, False, return_indices)
    return _max_among(input, [_adaptive_positions(*axis) for axis in axes], return_indices)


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


def _fractional_positions(size: int, count: int, kernel: int, phase: Tensor) -> Tensor:
    """Windows a fractional step apart, rounded down after a random shift. The last is flush."""
    steps, last = iota(count), size - kernel
    shifted = ((steps + phase) * (last / max(count - 1, 1))).long()
    starts = where(steps < count - 1, (shifted - shifted.narrow(1, 0, 1)).clamp(0, last), last)
    return starts.unsqueeze(2) + iota(kernel)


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
    phases = samples.detach()[:batch].reshape(batch * channels, rank).split(1, 1)
    # For images, PyTorch's samples list the width first.
    axes = zip(size, counts, kernel, phases[::-1] if rank == 2 else phases, strict=True)
    return _max_among(input, [_fractional_positions(*axis) for axis in axes], return_indices)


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
