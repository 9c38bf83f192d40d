"""Emits a `contract` node, whose sizes and strides are known."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.compiler.plan.steps import Product
from dualgrad.native.ir import BYTES, Value, scalar_of
from dualgrad.native.kernel import PARALLEL_CYCLES, Kernel, Target
from dualgrad.native.tiles import PANEL_BYTES, TILES_PER_UNIT, Depth, Tiling

#: Rows are cut into shorter runs until threads have about this many units to share.
ENOUGH_UNITS = 4


def emit_product(step: Product, target: Target) -> list[Kernel]:
    return [_Emitter(step, target).code]


def _offset(index: Value, extents: Sequence[int], strides: Sequence[int]) -> Value:
    """Where the element with a flat index lies."""
    total = index.code.constant("i64", 0)
    for extent, stride in zip(extents[:0:-1], strides[:0:-1], strict=True):
        total, index = total + index % extent * stride, index // extent
    return total + index * strides[0] if extents else total


class _Emitter:
    def __init__(self, step: Product, target: Target) -> None:
        (node,), left, right = step.writes, step.left, step.right
        batch, split = node.params[0], sum(node.params)
        code, kind = self.code, self.kind = Kernel(), scalar_of(node.dtype)
        items, self.columns = node.shape[:batch], node.shape[-1]
        self.rows, self.row_strides = node.shape[batch:-1], left.strides[batch:split]
        extents = node.args[0].shape[split:]
        self.depth = list(zip(extents, left.strides[split:], right.strides[batch:-1], strict=True))
        self.column_stride, row_count = right.strides[-1], math.prod(self.rows)

        self.tiling = Tiling(code, kind, target, self.columns)
        width, tiles = self.tiling.width, math.ceil(row_count / self.tiling.height)
        # The first `tall` tiles have one row more than the others.
        self.height, self.tall = divmod(row_count, tiles)
        self.chunk = PANEL_BYTES // (width * BYTES[kind])
        spread = math.prod(extents) * abs(self.depth[-1][2]) * BYTES[kind] > 2 * PANEL_BYTES
        packs = self.column_stride != 1 or (spread and tiles > 2 and len(self.depth) == 1)
        code.pointers([left.root, right.root, node])
        self.panel = code.stack(kind, self.chunk * width) if packs else None

        panels, blocks = math.ceil(self.columns / width), math.ceil(tiles / TILES_PER_UNIT)
        code.cycles = node.size * math.prod(extents) / (2 * self.tiling.lanes)
        is_parallel = code.cycles > PARALLEL_CYCLES
        if is_parallel:
            wanted = math.ceil(ENOUGH_UNITS / (math.prod(items) * panels))
            blocks = max(blocks, min(wanted, tiles // 3))
        units = math.prod(items) * blocks * panels
        code.units = units if is_parallel else 1

        def unit(number: Value) -> None:
            panel, block, item = (
                number % panels,
                number // panels % blocks,
                number // (panels * blocks),
            )
            a, b = (
                code.buffers[x.root].at(kind, _offset(item, items, x.strides[:batch]) + x.offset)
                for x in (left, right)
            )
            b = b.at(kind, panel * (width * self.column_stride))
            c = code.buffers[node].at(kind, item * (row_count * self.columns) + panel * width)
            span = (block * tiles // blocks, (block + 1) * tiles // blocks)
            whole, rest = divmod(self.columns, width)
            for columns, applies in ((whole and width, panel < whole), (rest, panel >= whole)):
                if columns:
                    with code.when(applies):
                        self._columns(a, b, c, columns, span)

        code.loop(code.start if is_parallel else 0, code.stop if is_parallel else units, unit)
        code.ret(0)

    def _columns(self, a: Value, b: Value, c: Value, width: int, span: tuple[Value, Value]) -> None:
        """Compute some tiles of one panel."""
        kind, panel, lanes = self.kind, self.panel, self.tiling.lanes
        if panel is None:
            self._tiles(a, b, c, (width, width), span, self.depth, None)
            return
        *outer, (extent, left_stride, right_stride) = self.depth
        size = math.ceil(extent / math.ceil(extent / self.chunk) / lanes) * lanes
        chunks, sizes = math.ceil(extent / size), [n for n, _, _ in outer]

        def chunk(number: Value) -> None:
            start = number % chunks * size
            count = (extent - start).intrinsic("smin", size) if chunks > 1 else extent
            left = _offset(number // chunks, sizes, [s for _, s, _ in outer]) + start * left_stride
            right = (
                _offset(number // chunks, sizes, [s for _, _, s in outer]) + start * right_stride
            )
            self.tiling.pack(
                b.at(kind, right), panel, count, width, (right_stride, self.column_stride)
            )
            widths = (width, math.ceil(width / lanes) * lanes)
            adds = number > 0 if chunks * math.prod(sizes) > 1 else None
            depth = [(count, left_stride, self.tiling.width)]
            self._tiles(a.at(kind, left), panel, c, widths, span, depth, adds)

        self.code.loop(0, chunks * math.prod(sizes), chunk)

    def _tiles(
        self,
        a: Value,
        b: Value,
        c: Value,
        widths: tuple[int, int],
        span: tuple[Value, Value],
        depth: Depth,
        adds: Value | None,
    ) -> None:
        code, kind = self.code, self.kind

        def tile(first: Value, height: int) -> None:
            if len(self.rows) == 1:
                top = a.at(kind, first * self.row_strides[0])
                rows = [top.at(kind, i * self.row_strides[0]) for i in range(height)]
            else:
                offsets = (_offset(first + i, self.rows, self.row_strides) for i in range(height))
                rows = [a.at(kind, offset) for offset in offsets]
            corner = c.at(kind, first * self.columns)
            results = [corner.at(kind, i * self.columns) for i in range(height)]
            self.tiling.tile(rows, b, depth, results, widths, adds)

        def either_height(number: Value) -> None:
            if self.tall:
                with code.when(number < self.tall):
                    tile(number * (self.height + 1), self.height + 1)
            with code.when(number >= self.tall):
                tile(number * self.height + self.tall, self.height)

        code.loop(*span, either_height)
