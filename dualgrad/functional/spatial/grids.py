"""Sampling at the points of a grid, whose coordinates run from -1 to 1 and list the width first."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType, Operand
from dualgrad.functional.spatial.arguments import require_kind, spatial_size
from dualgrad.functional.spatial.interpolation import SHARP, cubic_far, cubic_near
from dualgrad.functional.spatial.padding import pad_end
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import iota, ones
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.joining import stack

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


def _centres(length: int, align_corners: bool, dtype: DType) -> Tensor:
    """The coordinates of the pixels along an axis."""
    return (iota(length) * 2 - (length - 1)).to(dtype) / max(length - align_corners, 1)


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
    axes = [
        _centres(length, bool(align_corners), dtype).reshape(length, *[1] * after).expand(space)
        for after, length in enumerate(reversed(space))
    ]
    points = stack([*axes, ones(space, dtype=dtype)], -1).reshape(-1, rank + 1)
    return (points @ theta.mT).reshape(shape[0], *space, rank)


@operator()
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`functional.affine_grid`."""
    return affine_grid(theta, size, align_corners)


def _clipped(x: Tensor, low: Operand, high: Operand) -> Tensor:
    """`clamp`, whose slope at the bounds is 0."""
    return where(x <= low, low, where(x >= high, high, x))


def _brought_inside(x: Tensor, lengths: Tensor, padding_mode: str, align_corners: bool) -> Tensor:
    """Positions in pixels, moved into the input as the padding mode says."""
    if padding_mode == "zeros":
        return x
    last = lengths - 1
    if padding_mode == "reflection":
        margin = 0 if align_corners else 0.5
        span = (last + 2 * margin).clamp(min=1)
        phase = (x + margin) % (2 * span)
        x = where(phase < span, phase, 2 * span - phase) - margin
    return _clipped(x, 0, last)


def _taps(
    x: Tensor, lengths: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """The pixels to read and their weights, each (taps, axes, points), from (axes, points)."""
    if mode != "bicubic":
        x = _brought_inside(x, lengths, padding_mode, align_corners)
    if mode == "nearest":
        return x.detach().round()[None], where(x == x, 1, x)[None]
    below = x.detach().floor()
    t = x - below
    if mode == "bilinear":
        second = np.arange(2).reshape(2, 1, 1)
        return below + constant(second.astype(x._data.dtype)), where(
            constant(second == 1), t, 1 - t
        )
    pixels = below + (iota(4) - 1).reshape(4, 1, 1)
    weights = [
        cubic_far(1 + t, SHARP),
        cubic_near(t, SHARP),
        cubic_near(1 - t, SHARP),
        cubic_far(2 - t, SHARP),
    ]
    return _brought_inside(pixels, lengths, padding_mode, align_corners), stack(weights)


def _check_sampling(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    if mode not in _MODES or padding_mode not in _PADDINGS:
        raise ValueError(
            f"grid_sample: mode must be one of {_MODES} and padding_mode one of {_PADDINGS}, "
            f"got {mode!r} and {padding_mode!r}"
        )
    rank = input.ndim - 2
    if rank < 1 or grid.ndim != input.ndim or (len(grid), grid.shape[-1]) != (len(input), rank):
        raise RuntimeError(
            "grid_sample: an input of shape (batch, channels, *size) needs a grid of shape "
            f"(batch, *new_size, len(size)), got {input._data.shape} and {grid._data.shape}"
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
    if input.dtype.is_half:
        return grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners).to(
            input.dtype
        )
    (batch, channels), corners = input.shape[:2], bool(align_corners)
    size, points = spatial_size("grid_sample", input, input.ndim - 2), math.prod(grid.shape[:-1])
    lengths = np.array(size[::-1], grid.dtype.numpy)[:, None]
    ends, x = constant(lengths.copy()), grid.reshape(points, len(size)).T.contiguous() + 1
    x = x * constant((lengths - 1) / 2) if corners else x * constant(lengths / 2) - 0.5
    pixels, weights = _taps(x, ends, mode, padding_mode, corners)

    # A zero after each axis stands for all that is outside. NaN goes there, with a NaN weight.
    framed = pad_end(input.transpose(0, 1), (1,) * len(size))
    pixels = where(pixels >= 0, pixels.minimum(ends), ends).long()
    index = iota(points) // (points // batch if points else 1)
    for length, along in zip(size, pixels.unbind(1)[::-1], strict=True):
        # Each axis adds a dimension of taps.
        index = (index * (length + 1)).unsqueeze(-2) + along
    values = take_along(framed.flatten(1), index.reshape(1, -1), 1).reshape(channels, *index.shape)
    for along in weights.unbind(1):
        values = (values * along).sum(-2)
    return values.reshape(channels, *grid.shape[:-1]).transpose(0, 1).contiguous()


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
