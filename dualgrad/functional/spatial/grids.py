"""Sampling at the points of a grid, whose coordinates run from -1 to 1 and list the width first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Shape
from dualgrad.functional.loops import Samples, Strided, loops, span, when
from dualgrad.functional.spatial.arguments import require_kind, spatial_size
from dualgrad.functional.spatial.interpolation import SHARP, cubic_far, cubic_near
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.tables import table
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import operator, primitive
from dualgrad.ops.shape.splitting import ALL, subscript

#: Each mode, with the pixels that it reads along one axis.
_WIDTHS = {"bilinear": 2, "nearest": 1, "bicubic": 4}
_MODES = tuple(_WIDTHS)
_PADDINGS = ("zeros", "border", "reflection")


@table
def _centres(space: Shape, align_corners: bool, dtype: DType) -> Array:
    """For each pixel, a row with its coordinates and a 1."""
    points = np.ones((*space, len(space) + 1), dtype.numpy)
    for after, length in enumerate(reversed(space)):
        centres = (np.arange(length) * 2 - (length - 1)) / max(length - align_corners, 1)
        points[..., after] = centres.reshape(length, *[1] * after)
    return points.reshape(-1, len(space) + 1)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for an output of shape `size`, moved by affine maps of shape (batch, n, n + 1)."""
    shape = as_ints("affine_grid", size)
    rank = len(shape) - 2
    if rank not in (2, 3):
        raise NotImplementedError(
            f"affine_grid: size must be (batch, channels) and 2 or 3 spatial sizes, got {shape}"
        )
    fits = theta.shape == (shape[0], rank, rank + 1) and min(shape) > 0
    if not (fits and theta.is_floating_point()):
        raise ValueError(
            f"affine_grid: expected positive sizes and a floating-point theta of shape "
            f"{(shape[0], rank, rank + 1)}, got size {shape} and {theta.dtype} of shape "
            f"{theta._data.shape}"
        )
    space, dtype = shape[2:], theta.dtype
    check_fits("affine_grid", (shape[0], *space, rank), dtype)
    points = _centres(space, bool(align_corners), dtype)
    return (points @ theta.mT).reshape(shape[0], *space, rank)


@operator()
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`functional.affine_grid`."""
    return affine_grid(theta, size, align_corners)


def _brought_inside(x: Tensor, length: float, padding_mode: str, align_corners: bool) -> Tensor:
    """Positions in pixels, moved into the input as the padding mode says."""
    if padding_mode == "zeros":
        return x
    last = length - 1
    if padding_mode == "reflection":
        margin = 0 if align_corners else 0.5
        period = 2 * max(last + 2 * margin, 1)
        phase = (x + margin) - ((x.detach() + margin) / period).floor() * period
        x = where(phase < period / 2, phase, period - phase) - margin
    return where(x <= 0, 0, where(x >= last, last, x))  # Unlike in `clamp`, the slope there is 0.


def _along_axis(
    coordinate: Tensor, tap: Tensor, length: float, mode: str, padding_mode: str, corners: bool
) -> tuple[Tensor, Tensor]:
    """The pixel that a tap reads along one axis, and its weight."""
    x = (coordinate + 1) * ((length - 1) / 2) if corners else (coordinate + 1) * (length / 2) - 0.5
    if mode != "bicubic":
        x = _brought_inside(x, length, padding_mode, corners)
    if mode == "nearest":
        return x.detach().round() + tap, where(x == x, tap + 1, x)
    below = x.detach().floor()
    t = x - below
    if mode == "bilinear":
        return below + tap, where(tap == 1, t, 1 - t)
    distance, is_near = where(tap < 2, t + (1 - tap), (tap - 1) - t), (tap == 1) | (tap == 2)
    weight = where(is_near, cubic_near(distance, SHARP), cubic_far(distance, SHARP))
    return _brought_inside(below + (tap - 1), length, padding_mode, corners), weight


@table
def _tap_numbers(mode: str, rank: int, dtype: DType) -> Array:
    return np.arange(_WIDTHS[mode] ** rank, dtype=dtype.numpy).reshape(-1, *[1] * rank)


@fused()
def _taps(
    numbers: Tensor, mode: str, padding_mode: str, corners: bool, *axes: Any
) -> tuple[Tensor, Tensor]:
    """The flat index of each tap, which is negative outside the input, and its weight.

    `axes` are the lengths and then the coordinates. A tap's number has a digit for each axis.
    """
    rank, width, index, weights = len(axes) // 2, _WIDTHS[mode], 0, 1
    for length, coordinate in zip(axes[:rank], axes[rank:], strict=True):
        others = (numbers / width).floor()
        tap, numbers = numbers - others * width, others
        pixel, weight = _along_axis(coordinate, tap, length, mode, padding_mode, corners)
        inside = (pixel >= 0) & (pixel < length)
        index = where(inside, where(inside, pixel, 0).long() + index * length, -1)
        weights = weight * weights
    return index, weights


#: The parts of the form that `blend` differentiates.
_OUTPUT, _INPUT, _WEIGHTS = range(3)


@loops
def _add_products(
    output: Strided, input: Strided, weights: Strided, index: Strided, *, part: int
) -> None:
    (count, channels, pixels), (_, taps, points) = input.shape, index.shape
    for n in span(count):
        for channel in span(channels):
            result, plane = output.at(n).at(channel), input.at(n).at(channel)
            for tap in span(taps):
                weight, places = weights.at(n).at(tap), index.at(n).at(tap)
                for p in span(points):
                    inside = places[p].compare("ult", pixels)
                    place = inside.select(places[p], 0)
                    if part == _OUTPUT:
                        result[p] += inside.select(plane[place], 0) * weight[p]
                    elif part == _WEIGHTS:
                        weight[p] += inside.select(plane[place], 0) * result[p]
                    else:
                        with when(inside):
                            plane[place] += result[p] * weight[p]


@primitive(Samples())
def _blend(first: Array, second: Array, index: Array, part: int, shape: Shape) -> Array:
    """From two of the output, the input and the weights, the third, whose samples have `shape`.

    The output is the sum over the taps of `weights * input[index]`, and the other two are its
    transposes. `first` and `second` are the parts that follow `part`, in a circle.
    """
    result = np.zeros((len(index), *shape), first.dtype)
    if result.size and first.size and second.size:
        parts = (result, first, second) * 2
        arrays = [x.reshape(len(x), x.shape[1], -1) for x in (*parts[3 - part : 6 - part], index)]
        _add_products(*arrays, part=part)
    return result


def _check_sampling(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    if mode not in _MODES or padding_mode not in _PADDINGS:
        raise ValueError(
            f"grid_sample: mode must be one of {_MODES} and padding_mode one of {_PADDINGS}, "
            f"got {mode!r} and {padding_mode!r}"
        )
    shape, points = input._data.shape, grid._data.shape
    rank = len(shape) - 2
    if rank < 1 or len(points) != rank + 2 or (points[0], points[-1]) != (shape[0], rank):
        raise RuntimeError(
            "grid_sample: an input of shape (batch, channels, *size) needs a grid of shape "
            f"(batch, *new_size, len(size)), got {shape} and {points}"
        )
    promotion.same_dtype("grid_sample", input, grid)
    require_kind("grid_sample", input, "f")


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolate (batch, channels, *size) at the points of a grid (batch, *new_size, len(size)).

    `mode` is "bilinear", "nearest" or "bicubic". Outside the input there are "zeros", its "border"
    or its "reflection". With `align_corners`, -1 and 1 are the centres of the corner pixels instead
    of their outer edges. On a pixel's centre, the slope is that toward the next pixel.
    """
    _check_sampling(input, grid, mode, padding_mode)
    if (dtype := input.dtype).is_half:
        return grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners).to(dtype)
    rank = input._data.ndim - 2
    size = spatial_size("grid_sample", input, rank)
    coordinates = [subscript(grid, (ALL, None, ..., axis)) for axis in range(rank - 1, -1, -1)]
    numbers = _tap_numbers(mode, rank, dtype)
    index, weights = _taps(numbers, mode, padding_mode, bool(align_corners), *size, *coordinates)
    shape = (input._data.shape[1], *grid._data.shape[1:-1])
    return _blend(input, weights, index, _OUTPUT, shape)


@operator(names="grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`functional.grid_sample`, with each mode given by its place in that function's lists."""
    if not (0 <= interpolation_mode < 3 and 0 <= padding_mode < 3):
        raise RuntimeError(
            f"grid_sampler: modes must be 0, 1 or 2, got {interpolation_mode} and {padding_mode}"
        )
    return grid_sample(
        input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners
    )
