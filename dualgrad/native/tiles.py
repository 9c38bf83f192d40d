"""The inside of a matrix product: register tiles, and the panel that feeds them.

A tile is a few rows of the result by a few vectors. It stays in registers while each step along the
depth adds one column of the left operand, broadcast, times one row of the right. The right operand
is first copied into a narrow panel if its rows are not already contiguous and close together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.native.ir import Function, Value, transposed
from dualgrad.native.kernel import Target

Size = Value | int
#: For each dimension that is summed over: its extent, and its stride in either operand.
Depth = Sequence[tuple[Size, Size, Size]]

#: The tiles in one unit of work, which share the cost of copying a panel.
TILES_PER_UNIT = 24
#: A panel of this size stays in the first-level cache while the tiles pass over it.
PANEL_BYTES = 16 * 1024


def _at_most(limit: Size, number: int) -> Size:
    return min(limit, number) if isinstance(limit, int) else limit.intrinsic("smin", number)


class Tiling:
    """The largest tile that the registers hold, for a result with this many columns."""

    def __init__(
        self, code: Function, kind: str, target: Target, columns: float = math.inf
    ) -> None:
        self.code, self.kind, self.lanes = code, kind, target.lanes(kind)
        vectors = math.ceil(min(target.registers // 8, columns / self.lanes))
        self.width = vectors * self.lanes
        # A register is left for each vector of the right operand, and one for the broadcast.
        self.height = min((target.registers - 1 - vectors) // vectors, 10)

    def pack(
        self, right: Value, panel: Value, count: Size, width: Size, strides: tuple[Size, Size]
    ) -> None:
        """Copy `count` rows into the panel. Its last vector is filled up with the last column."""
        code, kind, lanes = self.code, self.kind, self.lanes
        down, across = strides
        reach = width if isinstance(width, int) else self.width
        groups = {
            j: [across * _at_most(width - 1, j + i) for i in range(lanes)]
            for j in range(0, reach, lanes)
        }

        def row(k: Value) -> None:
            source = right.at(kind, k * down)
            for j, group in groups.items():
                if group == [*range(j, j + lanes)]:
                    vector = source.at(kind, j).load(kind, lanes)
                else:
                    vector = code.vector([source.at(kind, at).load(kind) for at in group])
                panel.at(kind, k * self.width + j).store(vector)

        def square(number: Value) -> None:
            source, target = (
                right.at(kind, number * lanes),
                panel.at(kind, number * (lanes * self.width)),
            )
            for j, group in groups.items():
                columns = [source.at(kind, at).load(kind, lanes) for at in group]
                for k, vector in enumerate(transposed(columns)):
                    target.at(kind, k * self.width + j).store(vector)

        if down != 1 or across == 1:
            code.loop(0, count, row)
        elif isinstance(count, int):
            code.loop(0, count // lanes, square)
            code.loop(count - count % lanes, count, row)
        else:
            code.each(0, count // lanes, square)
            code.each(count - count % lanes, count, row)

    def tile(
        self,
        rows: Sequence[Value],
        right: Value,
        depth: Depth,
        results: Sequence[Value],
        widths: tuple[int, int],
        adds: Value | None = None,
    ) -> None:
        """One tile, given where each row starts in the left operand and in the result.

        `widths` says how many columns to store, and how many of `right` may be loaded. If `adds`
        holds, the result already has a part of the sum.
        """
        code, kind, (width, readable) = self.code, self.kind, widths
        parts = [(j, min(self.lanes, readable - j)) for j in range(0, readable, self.lanes)]

        def accumulate(
            depth: Depth, left: Value, right: Value, totals: Sequence[Value]
        ) -> Sequence[Value]:
            if not depth:
                vectors = [right.at(kind, j).load(kind, lanes) for j, lanes in parts]
                scalars, sums = (row.at(kind, left).load(kind) for row in rows), iter(totals)
                return [vector.fma(scalar, next(sums)) for scalar in scalars for vector in vectors]
            (extent, left_stride, right_stride), *inner = depth

            def step(k: Value, *sums: Value) -> Sequence[Value]:
                return accumulate(
                    inner, left + k * left_stride, right.at(kind, k * right_stride), sums
                )

            if inner or not isinstance(extent, int) or extent > 5:
                return code.loop(0, extent, step, totals)
            for k in range(extent):
                totals = step(code.constant("i64", k), *totals)
            return totals

        zeros = [code.constant(kind, 0).splat(lanes) for _ in rows for _, lanes in parts]
        totals = iter(accumulate(depth, code.constant("i64", 0), right, zeros))
        stores = [
            (row.at(kind, j), next(totals).shuffle(range(min(lanes, width - j))))
            for row in results
            for j, lanes in parts
        ]
        if adds is not None:
            with code.when(adds):
                for place, total in stores:
                    place.store(place.load(kind, total.lanes) + total)
        with code.when(code.constant("i1", True) if adds is None else adds ^ True):
            for place, total in stores:
                place.store(total)
