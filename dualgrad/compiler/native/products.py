"""Emits matrix products as register tiles.

A tile is a few rows of the result by a few vectors. It stays in registers while each step along the
depth adds one column of the left operand, broadcast, times one row of the right. The right operand
is first copied into a small panel if its rows are not already contiguous and close together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.compiler.native.ir import BYTES, Value, scalar_of
from dualgrad.compiler.native.kernel import PARALLEL_CYCLES, Kernel, Target
from dualgrad.compiler.plan.steps import Product

#: A panel of this size stays in the first-level cache while the tiles pass over it.
PANEL_BYTES = 16 * 1024
#: The tiles in one unit of work, which share the cost of copying a panel.
TILES_PER_UNIT = 24


def emit_product(step: Product, target: Target) -> list[Kernel]:
    return [_Emitter(step, target).code]


def _offset(index: Value, extents: Sequence[int], strides: Sequence[int]) -> Value:
    """Where the element with a flat index lies."""
    total = index.code.constant("i64", 0)
    for extent, stride in zip(extents[:0:-1], strides[:0:-1], strict=True):
        total, index = total + index % extent * stride, index // extent
    return total + index * strides[0] if extents else total


def _transposed(rows: list[Value]) -> list[Value]:
    """Transpose a square of vectors by swapping ever smaller blocks across the diagonal."""
    size, block = len(rows), len(rows) // 2
    while block:
        low = [j + size - block if j & block else j for j in range(size)]
        high = [j + size if j & block else j + block for j in range(size)]
        rows = [
            rows[i - block].shuffle(high, rows[i])
            if i & block
            else rows[i].shuffle(low, rows[i + block])
            for i in range(size)
        ]
        block //= 2
    return rows


class _Emitter:
    def __init__(self, step: Product, target: Target) -> None:
        (node,), left, right = step.writes, step.left, step.right
        batch, row_dims = node.params
        split = batch + row_dims
        self.kind = scalar_of(node.dtype)
        self.lanes, self.columns = target.lanes(self.kind), node.shape[-1]
        self.rows, self.row_strides = node.shape[batch:-1], left.strides[batch:split]
        #: The extent of each dimension that is summed over, and its stride in either operand.
        self.depth = list(
            zip(
                node.args[0].shape[split:],
                left.strides[split:],
                right.strides[batch:-1],
                strict=True,
            )
        )
        self.column_stride = right.strides[-1]
        row_count, depth = math.prod(self.rows), math.prod(n for n, _, _ in self.depth)

        # Leave a register for each vector of the right operand, and one for the broadcast.
        vectors = min(target.registers // 8, math.ceil(self.columns / self.lanes))
        self.width = vectors * self.lanes
        tiles = math.ceil(row_count / min((target.registers - 1 - vectors) // vectors, 10))
        # The first `tall` tiles have one row more than the others.
        self.height, self.tall = divmod(row_count, tiles)
        self.chunk = PANEL_BYTES // (self.width * BYTES[self.kind])
        spread = depth * abs(self.depth[-1][2]) * BYTES[self.kind] > 2 * PANEL_BYTES
        self.packs = self.column_stride != 1 or (spread and tiles > 2 and len(self.depth) == 1)

        code = self.code = Kernel()
        code.pointers([left.root, right.root, node])
        self.panel = code.stack(self.kind, self.chunk * self.width) if self.packs else None
        panels, blocks = math.ceil(self.columns / self.width), math.ceil(tiles / TILES_PER_UNIT)
        units = math.prod(node.shape[:batch]) * blocks * panels
        is_parallel = node.size * depth / (2 * self.lanes) > PARALLEL_CYCLES
        code.units = units if is_parallel else 1

        def unit(number: Value) -> None:
            panel, block, item = (
                number % panels,
                number // panels % blocks,
                number // (panels * blocks),
            )
            a, b = (
                code.buffers[x.root].at(
                    self.kind, _offset(item, node.shape[:batch], x.strides[:batch]) + x.offset
                )
                for x in (left, right)
            )
            b = b.at(self.kind, panel * (self.width * self.column_stride))
            c = code.buffers[node].at(
                self.kind, item * (row_count * self.columns) + panel * self.width
            )
            span = (block * tiles // blocks, (block + 1) * tiles // blocks)
            whole, rest = divmod(self.columns, self.width)
            for width, applies in ((whole and self.width, panel < whole), (rest, panel >= whole)):
                if width:
                    with code.when(applies):
                        self._columns(a, b, c, width, span)

        code.loop(code.start if is_parallel else 0, code.stop if is_parallel else units, unit)
        code.ret(0)

    def _columns(self, a: Value, b: Value, c: Value, width: int, span: tuple[Value, Value]) -> None:
        """Compute some tiles of one panel."""
        code, kind, panel = self.code, self.kind, self.panel
        if panel is None:
            self._tiles(a, b, c, width, width, span, self.depth, None)
            return
        *outer, (extent, left_stride, right_stride) = self.depth
        chunks = math.ceil(extent / self.chunk)
        size = math.ceil(extent / chunks / self.lanes) * self.lanes
        chunks, sizes = math.ceil(extent / size), [n for n, _, _ in outer]

        def chunk(number: Value) -> None:
            start = number % chunks * size
            count = (extent - start).intrinsic("smin", size) if chunks > 1 else extent
            left = _offset(number // chunks, sizes, [s for _, s, _ in outer]) + start * left_stride
            right = (
                _offset(number // chunks, sizes, [s for _, _, s in outer]) + start * right_stride
            )
            self._pack(b.at(kind, right), panel, width, count, right_stride)
            padded = math.ceil(width / self.lanes) * self.lanes
            adds = number > 0 if chunks * math.prod(sizes) > 1 else None
            self._tiles(
                a.at(kind, left),
                panel,
                c,
                width,
                padded,
                span,
                [(count, left_stride, self.width)],
                adds,
            )

        code.loop(0, chunks * math.prod(sizes), chunk)

    def _pack(self, b: Value, panel: Value, width: int, count: Value | int, stride: int) -> None:
        """Copy `count` rows into the panel. Its last vector is filled up with the last column."""
        code, kind, lanes = self.code, self.kind, self.lanes
        groups = [[min(j + i, width - 1) for i in range(lanes)] for j in range(0, width, lanes)]

        def row(k: Value) -> None:
            source = b.at(kind, k * stride)
            for group in groups:
                if self.column_stride == 1 and len(set(group)) == lanes:
                    vector = source.at(kind, group[0]).load(kind, lanes)
                else:
                    vector = code.vector(
                        [source.at(kind, j * self.column_stride).load(kind) for j in group]
                    )
                panel.at(kind, k * self.width + group[0]).store(vector)

        def square(number: Value) -> None:
            source, target = (
                b.at(kind, number * lanes),
                panel.at(kind, number * (lanes * self.width)),
            )
            for group in groups:
                columns = [source.at(kind, j * self.column_stride).load(kind, lanes) for j in group]
                for k, vector in enumerate(_transposed(columns)):
                    target.at(kind, k * self.width + group[0]).store(vector)

        if stride != 1 or self.column_stride == 1:
            code.loop(0, count, row)
        elif isinstance(count, int):
            code.loop(0, count // lanes, square)
            code.loop(count - count % lanes, count, row)
        else:
            with code.when(count >= lanes):
                code.loop(0, count // lanes, square)
            with code.when(count % lanes > 0):
                code.loop(count - count % lanes, count, row)

    def _tiles(
        self,
        a: Value,
        b: Value,
        c: Value,
        width: int,
        readable: int,
        span: tuple[Value, Value],
        depth: Sequence[tuple[Value | int, int, int]],
        adds: Value | None,
    ) -> None:
        """`readable` columns of `b` may be loaded. If `adds`, the result has a partial sum."""
        code, kind = self.code, self.kind
        parts = [(j, min(self.lanes, readable - j)) for j in range(0, readable, self.lanes)]

        def accumulate(
            level: int, left: Value, right: Value, rows: list[Value], totals: Sequence[Value]
        ) -> Sequence[Value]:
            if level < len(depth):
                extent, left_stride, right_stride = depth[level]
                if level == len(depth) - 1 and isinstance(extent, int) and extent <= 5:
                    for k in range(extent):
                        place = (left + k * left_stride, right.at(kind, k * right_stride))
                        totals = accumulate(level + 1, *place, rows, totals)
                    return totals
                return code.loop(
                    0,
                    extent,
                    lambda k, *sums: accumulate(
                        level + 1,
                        left + k * left_stride,
                        right.at(kind, k * right_stride),
                        rows,
                        sums,
                    ),
                    totals,
                )
            vectors = [right.at(kind, j).load(kind, lanes) for j, lanes in parts]
            scalars, sums = (row.at(kind, left).load(kind) for row in rows), iter(totals)
            return [vector.fma(scalar, next(sums)) for scalar in scalars for vector in vectors]

        def tile(first: Value, height: int) -> None:
            if len(self.rows) == 1:
                top = a.at(kind, first * self.row_strides[0])
                rows = [top.at(kind, i * self.row_strides[0]) for i in range(height)]
            else:
                rows = [
                    a.at(kind, _offset(first + i, self.rows, self.row_strides))
                    for i in range(height)
                ]
            zeros = [code.constant(kind, 0).splat(lanes) for _ in rows for _, lanes in parts]
            totals = accumulate(0, code.constant("i64", 0), b, rows, zeros)
            corner = c.at(kind, first * self.columns)
            places = [
                (corner.at(kind, i * self.columns + j), min(lanes, width - j))
                for i in range(height)
                for j, lanes in parts
            ]
            results = [
                x if x.lanes == n else x.shuffle(range(n))
                for x, (_, n) in zip(totals, places, strict=True)
            ]
            if adds is not None:
                with code.when(adds):
                    for (place, lanes), result in zip(places, results, strict=True):
                        place.store(place.load(kind, lanes) + result)
            with code.when(code.constant("i1", True) if adds is None else adds ^ True):
                for (place, _), result in zip(places, results, strict=True):
                    place.store(result)

        def either_height(number: Value) -> None:
            if self.tall:
                with code.when(number < self.tall):
                    tile(number * (self.height + 1), self.height + 1)
            with code.when(number >= self.tall):
                tile(number * self.height + self.tall, self.height)

        code.loop(*span, either_height)
