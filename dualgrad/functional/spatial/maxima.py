"""The maxima of windows that need not be evenly spaced.

Along each axis, a window is a range: its first position, its number of taps, and their step. A
table of ranges has shape (..., sum(counts), 3), with those of one axis after another. Its leading
dimensions are the input's, or have size 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.types import Array, Shape
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, span, when
from dualgrad.ops.families import MOVING
from dualgrad.ops.registry import primitive

#: A range.
_Taps = Sequence[Value]


def _scan(
    plane: Strided, window: Sequence[_Taps], flat: Value | int
) -> Iterator[tuple[Value, Value]]:
    """Loop over a window's elements and their flat indices."""
    if not window:
        assert isinstance(flat, Value)
        yield plane.value(), flat
        return
    first, taps, step = window[0]
    for tap in span(taps):
        position = first + tap * step
        yield from _scan(plane.at(position), window[1:], plane.shape[0] * flat + position)


def _pool_plane(
    plane: Strided,
    ranges: Strided,
    values: Strided,
    indices: Strided,
    row: Value | int,
    window: list[_Taps],
) -> None:
    """Loop over the axes that `window` still lacks, whose ranges start at `row`."""
    if values.shape:
        for i in span(count := values.shape[0]):
            taps = [ranges.at(i + row)[field] for field in range(3)]
            _pool_plane(plane, ranges, values.at(i), indices.at(i), count + row, [*window, taps])
        return
    indices.set(indices.start.code.constant("i64", -1))
    for value, flat in _scan(plane, window, 0):
        best = values.value()
        wins = (value > best) | (value.differs(value) & best.equals(best))
        with when(wins | (indices.value() < 0)):
            values.set(value)
            indices.set(flat)


def _pool_planes(input: Strided, ranges: Strided, values: Strided, indices: Strided) -> None:
    if len(ranges.shape) == 2:
        _pool_plane(input, ranges, values, indices, 0, [])
        return
    for i in span(input.shape[0]):
        own = ranges.at(ranges.shape[0].equals(1).select(0, i))
        _pool_planes(input.at(i), own, values.at(i), indices.at(i))


_find_maxima = loops(_pool_planes)


@primitive(MOVING)
def maxima_among(input: Array, ranges: Array, dims: Shape, counts: Shape) -> tuple[Array, Array]:
    """The first maximum or NaN of each window in the last dimensions, and its flat index there."""
    wide = dtypes.working(input.dtype) if input.dtype.kind in dtypes.FLOATING else np.int64
    shape = input.shape[: dims[0]] + counts
    values, indices = np.zeros(shape, wide), np.empty(shape, np.int64)
    _find_maxima(input.astype(wide, copy=False), ranges, values, indices)
    return values.astype(input.dtype, copy=False), indices
