"""The maxima of windows that need not be evenly spaced.

Along each axis, a window is a range: its first position, its number of taps, and their step. A
table of ranges has shape (..., sum(counts), 3), with those of one axis after another. Its leading
dimensions are the input's, or have size 1. Only the first positions may differ between planes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import mul

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.types import Array, Shape
from dualgrad.native.ir import Value
from dualgrad.native.loops import LANES, Strided, filled, loops, span, together
from dualgrad.ops.families import MOVING
from dualgrad.ops.registry import primitive

#: A range.
_Taps = Sequence[Value]


def _scan(plane: Strided, window: Sequence[_Taps], flat: Value, *best: Value) -> Sequence[Value]:
    """The best value and its flat index, after a look at a window's elements."""
    if not window:
        new, (old, place) = plane.value(), best
        wins = new.compare("ugt", old) & old.equals(old) if new.is_float else new > old
        return wins.select(new, old), wins.select(flat, place)
    (first, taps, step), *rest = window
    start = plane.shape[0] * flat

    def look(tap: Value, *so_far: Value) -> Sequence[Value]:
        position = tap * step + first
        return _scan(plane.at(position), rest, start + position, *so_far)

    return taps.code.loop(0, taps, look, best)


@loops
def _find_maxima(
    input: Strided, ranges: Strided, values: Strided, indices: Strided, *, alike: bool
) -> None:
    """If the planes' ranges are `alike`, there is one table for all."""
    leading = len(ranges.shape) - 2
    input, ranges, values, indices = (
        x.merged(0, leading) for x in (input, ranges, values, indices)
    )
    zero = filled(0, indices)
    least = -math.inf if input.scalar != "i64" else -(2**63)

    def pool(row: Value, window: list[_Taps], values: Strided, indices: Strided) -> None:
        """Loop over the axes that `window` still lacks, whose ranges start at `row`."""
        if values.shape:
            for i in span(count := values.shape[0]):
                common = ranges.at(0).at(row + i)
                taps = own.at(row + i)[0], common[1], common[2]
                pool(row + count, [*window, taps], values.at(i), indices.at(i))
            return
        corner = zero
        for length, (first, _, _) in zip(planes.shape, window, strict=True):
            corner = corner * length + first
        best = _scan(planes, window, zero, filled(least, values, LANES), corner.splat(LANES))
        values.set(best[0])
        indices.set(best[1])

    for some in together(input.shape[0], functools.reduce(mul, input.shape[1:]) * LANES):
        planes, own = input.at(some), ranges.at(0 if alike else some)
        pool(zero, [], values.at(some), indices.at(some))


@primitive(MOVING, differentiable=False)
def maxima_among(input: Array, ranges: Array, dims: Shape, counts: Shape) -> tuple[Array, Array]:
    """The first maximum or NaN of each window in the last dimensions, and its flat index there."""
    is_float = input.dtype.kind in dtypes.FLOATING
    wide = dtypes.working(input.dtype) if is_float else dtypes.int64.numpy
    leading, alike = input.shape[: dims[0]], ranges.size == 3 * ranges.shape[-2]
    if not alike and ranges.shape[:-2] != leading:
        ranges = np.broadcast_to(ranges, leading + ranges.shape[-2:])
    values, indices = np.empty(shape := leading + counts, wide), np.empty(shape, np.int64)
    planes = np.ascontiguousarray(input, wide)
    _find_maxima(planes, np.ascontiguousarray(ranges), values, indices, alike=alike)
    return values if wide is input.dtype else values.astype(input.dtype), indices
