"""Moving elements between the spatial dimensions and the channels."""

from __future__ import annotations

import functools
import math

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, Shape
from dualgrad.functional.spatial.arguments import Window, per_axis, spatial_size
from dualgrad.functional.spatial.padding import constant_pad_nd
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.indexing.gather import shaped
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.conversion import _clone
from dualgrad.ops.shape.lattice import overlap_add, sliding_windows
from dualgrad.ops.shape.views import _permute, _reshape, standalone


@functools.cache
def _after(leading: int, order: Shape) -> Shape:
    """A permutation that leaves some more dimensions in front."""
    return (*range(leading), *[leading + dim for dim in order])


def _rearranged(input: Tensor, rank: int, split: Shape, order: Shape, merged: Shape) -> Tensor:
    """A copy with the last `rank` dimensions split into parts, which are reordered and merged."""
    lead = input._data.shape[:-rank]
    parts = _permute(shaped(input, lead + split), _after(len(lead), order))
    return standalone(_reshape(_clone(parts, "C"), lead + merged))


def _padded(input: Tensor, rows: int, columns: int) -> Tensor:
    return constant_pad_nd(input, (columns, columns, rows, rows)) if rows or columns else input


def unfold(
    input: Tensor, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
) -> Tensor:
    """Each window that slides over images as a column: (batch, channels * taps, windows)."""
    size = spatial_size("unfold", input, 2)
    window = Window.read("unfold", 2, kernel_size, stride, padding, dilation)
    (height, width), (rows, columns) = window.kernel, window.counts("unfold", size)
    lead, channels = input._data.shape[:-3], input._data.shape[-3]
    merged = (channels * height * width, rows * columns)
    check_fits("unfold", (*lead, *merged), input.dtype)
    padded = _padded(input, *window.padding)
    windows = sliding_windows(padded, window.kernel, window.stride, window.dilation)
    return _rearranged(windows, 5, windows._data.shape[-5:], (0, 3, 4, 1, 2), merged)


def fold(
    input: Tensor,
    output_size: Dims,
    kernel_size: Dims,
    dilation: Dims = 1,
    padding: Dims = 0,
    stride: Dims = 1,
) -> Tensor:
    """Add columns into images, each at its window: the transpose of `unfold`."""
    spatial_size("fold", input, 1)
    size = per_axis("fold", "output_size", output_size, 2)
    window = Window.read("fold", 2, kernel_size, stride, padding, dilation)
    (height, width), (rows, columns) = window.kernel, window.counts("fold", size)
    channels, rest = divmod(input._data.shape[-2], math.prod(window.kernel))
    if rest or input._data.shape[-1] != rows * columns:
        raise RuntimeError(
            f"fold: an output of size {size} needs {rows * columns} columns, each a multiple of "
            f"{height * width} long, got shape {input._data.shape}; pass what unfold took"
        )
    lead = input._data.shape[:-2]
    check_fits("fold", (*lead, channels, *size), input.dtype)
    taps = _reshape(input, (*lead, channels, height, width, rows, columns))
    windows = _permute(taps, _after(len(lead) + 1, (2, 3, 0, 1)))
    padded = tuple([n + 2 * p for n, p in zip(size, window.padding, strict=True)])
    images = overlap_add(windows, padded, window.stride, window.dilation)
    return _padded(images, *[-amount for amount in window.padding])


@operator()
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn each `r * r` channels into one that is `r` times as high and as wide."""
    shape, (r,) = input._data.shape, as_ints("pixel_shuffle", upscale_factor)
    if len(shape) < 3 or r < 1 or shape[-3] % (r * r):
        raise RuntimeError(
            "pixel_shuffle: expected (..., channels, height, width) and a positive factor whose "
            f"square divides the channels, got shape {shape} and factor {r}"
        )
    channels, height, width = shape[-3] // (r * r), shape[-2], shape[-1]
    split, merged = (channels, r, r, height, width), (channels, height * r, width * r)
    return _rearranged(input, 3, split, (0, 3, 1, 4, 2), merged)


@operator()
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turn each `r` by `r` block of pixels into `r * r` channels, undoing `pixel_shuffle`."""
    shape, (r,) = input._data.shape, as_ints("pixel_unshuffle", downscale_factor)
    if len(shape) < 3 or r < 1 or shape[-2] % r or shape[-1] % r:
        raise RuntimeError(
            "pixel_unshuffle: expected (..., channels, height, width) and a positive factor that "
            f"divides the height and the width, got shape {shape} and factor {r}"
        )
    channels, height, width = shape[-3], shape[-2] // r, shape[-1] // r
    split, merged = (channels, height, r, width, r), (channels * r * r, height, width)
    return _rearranged(input, 3, split, (0, 2, 4, 1, 3), merged)


@operator(names="channel_shuffle native_channel_shuffle")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Split the channels into groups, and deal them out one from each group in turn."""
    shape, (groups,) = input._data.shape, as_ints("channel_shuffle", groups)
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise RuntimeError(
            "channel_shuffle: expected (batch, channels, *size) and a positive number of groups "
            f"that divides the channels, got shape {shape} and groups={groups}"
        )
    split = (groups, shape[1] // groups, math.prod(shape[2:]))
    return _rearranged(input, len(shape) - 1, split, (1, 0, 2), shape[1:])


native_channel_shuffle = channel_shuffle
