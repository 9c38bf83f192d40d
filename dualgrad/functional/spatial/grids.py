"""Sampling at the points of a grid, whose coordinates run from -1 to 1 and list the width first."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Shape
from dualgrad.functional.common import floating
from dualgrad.functional.samples import Samples
from dualgrad.functional.spatial.interpolation import SHARP, cubic_far, cubic_near
from dualgrad.native.ir import Value
from dualgrad.native.loops import (
    LANES,
    Strided,
    filled,
    loops,
    shared,
    span,
    sum_over,
    together,
    when,
)
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.tables import table
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import operator, primitive
from dualgrad.ops.shape.splitting import ALL, subscript
from dualgrad.ops.shape.views import _permute, _reshape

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
    fits = theta._data.shape == (shape[0], rank, rank + 1) and min(shape) > 0
    if not (fits and theta.is_floating_point()):
        raise ValueError(
            f"affine_grid: expected positive sizes and a floating-point theta of shape "
            f"{(shape[0], rank, rank + 1)}, got size {shape} and {theta.dtype} of shape "
            f"{theta._data.shape}"
        )
    space, dtype = shape[2:], theta.dtype
    check_fits("affine_grid", (shape[0], *space, rank), dtype)
    points = _centres(space, bool(align_corners), dtype)
    return _reshape(points @ _permute(theta, (0, 2, 1)), (shape[0], *space, rank))


@operator()
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`functional.affine_grid`."""
    return affine_grid(theta, size, align_corners)


class _Sampling(NamedTuple):
    mode: str
    padding: str
    corners: bool

    def _brought_inside(self, x: Tensor, length: int) -> Tensor:
        """Positions in pixels, moved into the input as the padding says."""
        if self.padding == "zeros":
            return x
        last = length - 1
        if self.padding == "reflection":
            margin = 0 if self.corners else 0.5
            period = 2 * max(last + 2 * margin, 1)
            phase = (x + margin) - ((x.detach() + margin) / period).floor() * period
            x = where(phase < period / 2, phase, period - phase) - margin
        return where(x <= 0, 0, where(x >= last, last, x))  # Unlike `clamp`, flat at the bounds.

    def along_axis(self, coordinate: Tensor, tap: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """The pixel that a tap reads along one axis, and its weight."""
        x = coordinate + 1
        x = x * ((length - 1) / 2) if self.corners else x * (length / 2) - 0.5
        if self.mode != "bicubic":
            x = self._brought_inside(x, length)
        if self.mode == "nearest":  # The one tap is 0. It gives both results their shape.
            return x.detach().round() + tap, where(x == x, tap + 1, x)
        below = x.detach().floor()
        t = x - below
        if self.mode == "bilinear":
            return below + tap, where(tap == 1, t, 1 - t)
        distance, is_near = where(tap < 2, t + (1 - tap), (tap - 1) - t), (tap == 1) | (tap == 2)
        weight = where(is_near, cubic_near(distance, SHARP), cubic_far(distance, SHARP))
        return self._brought_inside(below + (tap - 1), length), weight


@table
def _tap_numbers(mode: str, rank: int, dtype: DType) -> Array:
    return np.arange(_WIDTHS[mode] ** rank, dtype=dtype.numpy).reshape(-1, *[1] * rank)


@fused()
def _taps(numbers: Tensor, sampling: _Sampling, *axes: Any) -> tuple[Tensor, Tensor]:
    """The flat index of each tap, which is negative outside the input, and its weight.

    `axes` are the lengths and then the coordinates. A tap's number has a digit for each axis.
    """
    rank, width = len(axes) // 2, _WIDTHS[sampling.mode]
    index, weights = promotion.convert(0, dtypes.int64), promotion.convert(1, numbers.dtype)
    for length, coordinate in zip(axes[:rank], axes[rank:], strict=True):
        others = (numbers / width).floor()
        tap, numbers = numbers - others * width, others
        pixel, weight = sampling.along_axis(coordinate, tap, length)
        inside = (pixel >= 0) & (pixel < length)
        index = where(inside, where(inside, pixel, 0).long() + index * length, -1)
        weights = weight * weights
    return index, weights


#: The parts of the form that `blend` differentiates.
_OUTPUT, _INPUT, _WEIGHTS = range(3)


def _pixel(plane: Strided, place: Value) -> Value:
    """Zero outside the plane."""
    inside = place.compare("ult", plane.shape[0])
    value = plane[inside.select(place, 0)]
    return inside.splat(value.lanes).select(value, 0)


def _fill_output(places: Strided, output: Strided, input: Strided, weights: Strided) -> None:
    def blended(planes: Strided, place: Strided, weight: Strided) -> Value:
        def add(tap: Value, total: Value) -> list[Value]:
            return [total + _pixel(planes, place[tap]) * weight[tap]]

        return place.start.code.loop(0, place.shape[0], add, [filled(0, output, LANES)])[0]

    # A vector takes several channels or, where there are few, several points.
    few = input.shape[0] <= LANES // 2
    for applies, over_channels, over_points in (
        (few, span, together),
        (few ^ True, together, span),
    ):
        with when(applies):
            for channels in over_channels(input.shape[0]):
                results, planes = output.at(channels), input.at(channels)
                for p in over_points(places.shape[0]):
                    results[p] = blended(planes, places.at(p), weights.at(p))


def _fill_input(places: Strided, output: Strided, input: Strided, weights: Strided) -> None:
    for channels in together(input.shape[0]):
        results, planes = output.at(channels), input.at(channels)
        for p in span(places.shape[0]):
            result, place, weight = results[p], places.at(p), weights.at(p)
            for tap in span(place.shape[0]):
                with when((own := place[tap]).compare("ult", planes.shape[0])):
                    planes.at(own).add(result * weight[tap])


def _fill_weights(places: Strided, output: Strided, input: Strided, weights: Strided) -> None:
    for channels in together(input.shape[0]):
        results, planes = output.at(channels), input.at(channels)
        for p in span(places.shape[0]):
            result, place, weight = results[p], places.at(p), weights.at(p)
            for tap in span(place.shape[0]):
                weight.at(tap).add(sum_over(channels, _pixel(planes, place[tap]) * result))


@loops
def _fill(index: Strided, *parts: Strided, part: int) -> None:
    """A sample's places and weights are seen with a row for each point."""
    output, input, weights = (parts[(each - part) % 3].merged(2) for each in range(3))
    index, fill = index.merged(2), (_fill_output, _fill_input, _fill_weights)[part]
    for n in shared(index.shape[0], input.shape[1] * index.shape[1] * index.shape[2]):
        fill(index.at(n).transposed(), output.at(n), input.at(n), weights.at(n).transposed())


@primitive(Samples())
def _blend(first: Array, second: Array, index: Array, part: int, shape: Shape) -> Array:
    """From two of the output, the input and the weights, the third, whose samples have `shape`.

    The output is the sum over the taps of `weights * input[index]`, and the other two are its
    transposes. `first` and `second` are the parts that follow `part`, in a circle.
    """
    result = np.zeros((len(index), *shape), first.dtype)
    index, first, second = map(np.ascontiguousarray, (index, first, second))
    _fill(index, result, first, second, part=part)
    return result


#: Every valid choice of the three options.
_SAMPLINGS = {
    options: _Sampling(*options) for options in itertools.product(_MODES, _PADDINGS, (False, True))
}


def _sample(input: Tensor, grid: Tensor, sampling: _Sampling) -> Tensor:
    shape, points, dtype = input._data.shape, grid._data.shape, input.dtype
    rank = len(shape) - 2
    fits = rank > 0 and len(points) == len(shape) and (points[0], points[-1]) == (shape[0], rank)
    if not fits or 0 in shape[2:]:
        raise RuntimeError(
            "grid_sample: an input of shape (batch, channels, *size), with no size 0, needs a grid "
            f"of shape (batch, *new_size, len(size)), got {shape} and {points}"
        )
    promotion.same_dtype("grid_sample", floating("grid_sample", input), grid)
    if dtype.is_half:
        return _sample(input.float(), grid.float(), sampling).to(dtype)
    coordinates = [subscript(grid, (ALL, None, ..., axis)) for axis in range(rank - 1, -1, -1)]
    numbers = _tap_numbers(sampling.mode, rank, dtype)
    index, weights = _taps(numbers, sampling, *shape[2:], *coordinates)
    return _blend(input, weights, index, _OUTPUT, (shape[1], *points[1:-1]))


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
    if (sampling := _SAMPLINGS.get((mode, padding_mode, bool(align_corners)))) is None:
        raise ValueError(
            f"grid_sample: mode must be one of {_MODES} and padding_mode one of {_PADDINGS}, "
            f"got {mode!r} and {padding_mode!r}"
        )
    return _sample(input, grid, sampling)


@operator(names="grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`functional.grid_sample`, with each mode given by its place in that function's lists."""
    if not (0 <= interpolation_mode < 3 and 0 <= padding_mode < 3):
        raise RuntimeError(
            f"grid_sampler: modes must be 0, 1 or 2, got {interpolation_mode} and {padding_mode}"
        )
    options = _MODES[interpolation_mode], _PADDINGS[padding_mode], bool(align_corners)
    return _sample(input, grid, _SAMPLINGS[options])
