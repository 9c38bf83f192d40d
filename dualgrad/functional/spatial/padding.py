"""Padding, with a constant or with the input's own elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Scalar, Shape
from dualgrad.functional.spatial.resampling import AxisMap, Taps, resample
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import full
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.splitting import Key, embed, subscript
from dualgrad.ops.writes import view_scatter

MODES = ("constant", "reflect", "replicate", "circular")


def _axes(name: str, shape: Shape, amounts: Shape) -> list[tuple[int, int, int]]:
    """The size of each padded dimension, first to last, with the amounts before and after it."""
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(
            f"{name}: expected a pair of amounts for each of at most {len(shape)} dimensions, "
            f"last dimension first, got {amounts}"
        )
    axes = list(zip(shape[::-1], amounts[::2], amounts[1::2], strict=False))[::-1]
    if min(map(sum, axes), default=0) < 0:
        raise RuntimeError(f"{name}: {amounts} removes more than there is of shape {shape}")
    return axes


@operator()
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Scalar = 0) -> Tensor:
    """Pad with a constant, by two amounts for each dimension from the last. Negatives crop."""
    return _pad_with("constant_pad_nd", input, pad, value)


@functools.lru_cache(256)
def _frame(name: str, shape: Shape, amounts: Shape) -> tuple[Key | None, Shape, Key]:
    """What is kept if not all, the padded shape, and where in that it goes."""
    axes, ndim = _axes(name, shape, amounts), len(shape)
    kept = [slice(max(-before, 0), max(size + after, 0)) for size, before, after in axes]
    inside = [
        slice(start := max(before, 0), start + len(range(size)[part]))
        for (size, before, _), part in zip(axes, kept, strict=True)
    ]
    padded = (*shape[: ndim - len(axes)], *map(sum, axes))
    return _last(ndim, kept) if min(amounts, default=0) < 0 else None, padded, _last(ndim, inside)


def _pad_with(name: str, input: Tensor, pad: Sequence[int], value: Scalar) -> Tensor:
    kept, shape, inside = _frame(name, input._data.shape, as_ints(name, pad))
    check_fits(name, shape, dtype := input.dtype)
    part = input if kept is None else subscript(input, kept)
    if value == 0 and math.copysign(1, value.real) > 0:
        return embed(part, shape, inside)
    chain = ((PRIMITIVES["subscript"], (inside,)),)
    return view_scatter(full(shape, value, dtype=dtype), part, chain)


def _last(ndim: int, parts: list[slice]) -> Key:
    """The key that slices the last dimensions."""
    return (*[slice(None)] * (ndim - len(parts)), *parts, ...)


def pad_end(input: Tensor, amounts: Sequence[int]) -> Tensor:
    """The input with zeros after the end of its last dimensions, or itself if there are none."""
    if not any(amounts):
        return input
    return constant_pad_nd(input, [side for after in amounts[::-1] for side in (0, after)])


def _extension(size: int, length: int, before: int, after: int, mode: str) -> Taps:
    positions = np.arange(length)[:, None] - before
    if mode == "replicate":
        return positions.clip(0, size - 1), 1
    if mode == "reflect":
        return size - 1 - abs(size - 1 - abs(positions)), 1
    first = max(-before, 0)  # What is cropped does not come around again.
    return (positions - first) % (size + min(after, 0) - first) + first, 1


@functools.lru_cache(256)
def _extensions(shape: Shape, amounts: Shape, mode: str) -> tuple[Shape, tuple[AxisMap, ...]]:
    """The padded shape, and the maps that lead to it."""
    axes = _axes("pad", shape, amounts)
    for size, *sides in axes:
        source = size + sum(min(side, 0) for side in sides) if mode == "circular" else size
        if source < 1 or (mode != "replicate" and max(sides) > source - (mode == "reflect")):
            raise RuntimeError(
                f"pad: a dimension of size {size} has too few elements to pad by {tuple(sides)} "
                f"in mode {mode!r}; pad by less, or in several steps"
            )
    maps = [AxisMap(_extension, n, n + sum(sides), (*sides, mode)) for n, *sides in axes]
    return _frame("pad", shape, amounts)[1], tuple(maps)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: Scalar | None = None
) -> Tensor:
    """Pad by a pair of amounts for each dimension from the last. Negative amounts crop.

    The new elements are a "constant" `value`, or "reflect" the input about its edge, "replicate"
    the edge, or come from the other end if "circular".
    """
    if mode not in MODES:
        raise NotImplementedError(f"pad: unknown mode {mode!r}; pass one of {MODES}")
    if mode == "constant" or not (amounts := as_ints("pad", pad)):
        return _pad_with("pad", input, pad, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}; use 'constant'")
    shape, maps = _extensions(input._data.shape, amounts, mode)
    check_fits("pad", shape, input.dtype)
    return resample(input, maps, False)
