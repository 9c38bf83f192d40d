"""A matrix product of any size, for eager mode.

It runs on dualgrad's own threads, which, unlike BLAS's, never wait for one that is not running.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native import arrays, jit, threads
from dualgrad.native.copies import copied
from dualgrad.native.ir import BYTES, Function, Value, scalar_of
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.tiles import PANEL_BYTES, TILES_PER_UNIT, Size, Tiling
from dualgrad.native.walks import MAX_DIMS, WALK_WORDS, Walk, broadcast_walks, copy_bytes

#: With fewer rows or columns most of a tile would be wasted, and BLAS does better.
THIN = 3
#: Up to this many multiplications, the call costs more than that waste.
TINY = 64
#: From this many multiplications in one matrix, BLAS's blocking wins.
HUGE = 2**28
#: The depth and the size of a result from which the depth is split in two.
LONG, SHARED = 256, 4096
#: The columns of a result, and the size of a left operand, from which that is worth transposing.
WIDE, BULKY = 384, 1 << 14

_KERNEL, _SUM, _DTYPE, _ITEM, _HEIGHT, _WIDTH = range(6)
# A job: these words, the strides of either matrix in elements, and a walk over either batch.
_RESULT, _ROWS, _DEPTH, _COLUMNS, _BLOCKS, _ADDED, _STRIDES, _WALKS = *range(7), 10
_JOB_WORDS = _WALKS + 2 * WALK_WORDS


@cache
def product_of(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """`left @ right`, plus a row if one is given. None if the dtype or the shapes do not suit."""
    if dtype.char not in "fd":
        return lambda *_: None
    (code, tiling), kind = kernel_of(dtype, jit.host()), scalar_of(dtype)
    (adding,) = jit.compile_functions([_sum_of_halves(kind, tiling.lanes)], jit.host())
    threads.start_workers()
    table = [code.address, adding.address, id(dtype), dtype.itemsize, tiling.height, tiling.width]

    def by_rows(left: Array, *others: Array) -> Any:
        return product_of(dtype)(copied(left), *others)

    return arrays.builtin(_entry, table, (code, adding), by_rows)


def _walks(job: Value) -> list[Walk]:
    return [Walk(job.at("i64", _WALKS + i * WALK_WORDS)) for i in range(2)]


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    table, (left, right) = code.table, (operands := [code.argument(0), code.argument(1)])
    job, shape = code.stack("i64", _JOB_WORDS), code.stack("i64", MAX_DIMS)
    for x in operands:
        code.decline_if(code.is_array(x) ^ True)
        code.decline_if(x.dtype().differs(table.word(_DTYPE)) | (x.ndim() < 2))
    ndim, item = left.ndim().intrinsic("smax", right.ndim()), table.word(_ITEM)
    (rows, depth), (inner, columns) = ([x.size(x.ndim() - i) for i in (2, 1)] for x in operands)
    code.decline_if((ndim > MAX_DIMS) | depth.differs(inner))
    for i, (x, walk) in enumerate(zip(operands, _walks(job), strict=True)):
        walk.start(x.data(), item)
        for j in range(2):
            stride = x.stride(x.ndim() - (2 - j))
            code.decline_if((stride & (item - 1)).differs(0))
            job.set_word(_STRIDES + 2 * i + j, stride >> (item // 4 + 1))

    leads = [x.ndim() - 2 for x in operands]
    _, items = broadcast_walks(code, operands, leads, _walks(job), shape)
    shape.set_word(ndim - 2, rows)
    shape.set_word(ndim - 1, columns)
    is_one = left.is_contiguous() & right.ndim().equals(2)  # One large product is faster than many.
    rows, items = is_one.select(items * rows, rows), is_one.select(1, items)
    with code.when(is_one):  # A dimension of size 1 may have any stride.
        job.set_word(_STRIDES, depth)
    work = rows * depth * columns
    is_wasteful = ((rows < THIN) | (columns < THIN)) & (work * items > TINY)
    code.decline_if(is_wasteful | work.equals(0) | (work >= HUGE))
    # Every panel passes over the left operand, which is slow where its rows are scattered.
    is_scattered = job.word(_STRIDES + 1).intrinsic("smin", depth) > 16
    code.pass_on_if(is_scattered & (columns >= WIDE) & (rows * depth >= BULKY) & items.equals(1))
    job.set_word(_ADDED, 0)
    with code.when(code.count > 2):
        code.decline_if(code.is_array(row := code.argument(2)) ^ True)
        code.decline_if(row.dtype().differs(table.word(_DTYPE)) | row.ndim().differs(1))
        code.decline_if(row.size(0).differs(columns) | (row.is_contiguous() ^ True))
        job.set_word(_ADDED, row.data())
    result = code.new_array(table.word(_DTYPE, "ptr"), ndim, shape)
    tile = table.word(_HEIGHT), table.word(_WIDTH)
    cycles = items * work // tile[1]
    kernel, count = table.word(_KERNEL, "ptr"), rows * columns

    # A weight's gradient sums over a batch. With half of that each, the threads read the rows that
    # they have just written, and not each other's.
    is_long = (depth >= LONG) & (depth & 1).equals(0) & (count * 2 <= depth * (rows + columns))
    is_long &= items.equals(1) & job.word(_STRIDES).equals(1) & job.word(_ADDED).equals(0)
    with code.when(is_long & (count >= SHARED)):
        halves = code.call("malloc", "ptr", count * item * 2)
        with code.when(halves.differs(code.null)):
            for walk, word in zip(_walks(job), (_STRIDES + 1, _STRIDES + 2), strict=True):
                walk.extend(items + 1, job.word(word) * item * (depth >> 1))
            units = _set_sizes(job, halves, (rows, depth >> 1, columns), tile)
            code.run(kernel, job, units * 2, cycles)
            code.call(table.word(_SUM, "ptr"), "i64", result.data(), halves, count)
            code.call("free", "void", halves)
            code.ret(result.pointer)
    code.run(
        kernel, job, items * _set_sizes(job, result.data(), (rows, depth, columns), tile), cycles
    )
    code.ret(result.pointer)
    return code


def _set_sizes(job: Value, result: Value, sizes: Sequence[Value], tile: Sequence[Size]) -> Value:
    """Returns the units in one item."""
    blocks = sizes[0].parts(tile[0]).parts(TILES_PER_UNIT)
    for word, value in enumerate((result, *sizes, blocks)):
        job.set_word(word, value)
    return blocks * sizes[2].parts(tile[1])


def emit_call(
    kernel: Value,
    kind: str,
    target: Target,
    result: Value,
    operands: Sequence[Sequence[Value]],
    sizes: Sequence[Value],
) -> None:
    """One product inside another kernel. An operand is its address and its two strides."""
    code = kernel.code
    job, tiling = code.stack("i64", _JOB_WORDS), Tiling(code, kind, target)
    for i, (walk, (start, *strides)) in enumerate(zip(_walks(job), operands, strict=True)):
        walk.start(start, code.constant("i64", BYTES[kind]))
        for j, stride in enumerate(strides):
            job.set_word(_STRIDES + 2 * i + j, stride)
    job.set_word(_ADDED, 0)
    units = _set_sizes(job, result, sizes, (tiling.height, tiling.width))
    code.call(kernel, "i64", job, code.constant("i64", 0), units)


def _sum_of_halves(kind: str, lanes: int) -> Function:
    code = Function("i64", "ptr", "ptr", "i64")
    result, halves, count = code.parameters

    def vector(number: Value) -> None:
        at = (number * lanes).intrinsic("smin", count - lanes)
        first, second = (halves.at(kind, i).load(kind, lanes) for i in (at, at + count))
        result.at(kind, at).store(first + second)

    code.loop(0, count.parts(lanes), vector)
    code.ret(0)
    return code


@cache
def kernel_of(dtype: np.dtype[Any], target: Target) -> tuple[jit.Code, Tiling]:
    code, kind = Kernel(), scalar_of(dtype)
    job, tiling = code.table, Tiling(code, kind, target)
    height, width = tiling.height, tiling.width
    chunk = PANEL_BYTES // (width * dtype.itemsize)
    panel, spare = code.stack(kind, chunk * width), code.stack(kind, width)
    #: Where the last columns are computed, if they do not fill a panel.
    margin = code.stack(kind, TILES_PER_UNIT * height * width)
    rows, depth, columns, blocks = (job.word(i) for i in (_ROWS, _DEPTH, _COLUMNS, _BLOCKS))
    left_down, left_across, down, across = (job.word(_STRIDES + i) for i in range(4))
    tiles, panels, chunks = rows.parts(height), columns.parts(width), depth.parts(chunk)

    def unit(number: Value) -> None:
        item, block = number // (panels * blocks), number // panels % blocks
        column, (a, b) = number % panels * width, (walk.address_of(item) for walk in _walks(job))
        first, last = block * tiles // blocks, (block + 1) * tiles // blocks
        valid, top = (columns - column).intrinsic("smin", width), first * height
        corner = job.word(_RESULT, "ptr").at(kind, (item * rows + top) * columns + column)
        is_whole = valid.equals(width)
        c, c_down = is_whole.select(corner, margin), is_whole.select(columns, width)
        by_rows = is_whole & across.equals(1)
        # Copying a panel pays only if its rows lie far apart and several tiles pass over it.
        is_close = depth * down.intrinsic("smax", -down) * dtype.itemsize <= 2 * PANEL_BYTES
        in_place = by_rows & (is_close | (last - first <= 2))

        def part(index: Value) -> None:
            start = index * chunk
            count, source = (depth - start).intrinsic("smin", chunk), b.at(kind, start * down)
            source = source.at(kind, column * across)
            with code.when(by_rows & (in_place ^ True)):
                tiling.pack(source, panel, count, width, (down, 1))
            with code.when((by_rows ^ True) & down.equals(1)):
                tiling.pack(source, panel, count, valid, (1, across))
            with code.when((by_rows ^ True) & down.differs(1)):
                tiling.pack(source, panel, count, valid, (down, across))
            right = in_place.select(source, panel)
            steps = [(count, left_across, in_place.select(down, width))]

            def tile(number: Value) -> None:
                own = [number * height + i for i in range(height)]
                left = a.at(kind, start * left_across)
                starts = [left.at(kind, i.intrinsic("smin", rows - 1) * left_down) for i in own]
                places = [(i < rows).select(c.at(kind, (i - top) * c_down), spare) for i in own]
                with code.when(rows * columns >= BULKY):
                    for place in places:
                        place.prefetch_for_writing()
                tiling.tile(starts, right, steps, places, (width, width), index > 0)

            code.loop(first, last, tile)

        def deliver(row: Value) -> None:
            size = valid * dtype.itemsize
            copy_bytes(corner.at(kind, row * columns), margin.at(kind, row * width), size)

        def add_row(row: Value) -> None:
            place = c.at(kind, row * c_down)
            place.store(place.load(kind, width) + spare.load(kind, width))

        code.loop(0, chunks, part)
        count = (last * height).intrinsic("smin", rows) - top
        with code.when(job.word(_ADDED).differs(0)):
            copy_bytes(spare, job.word(_ADDED, "ptr").at(kind, column), valid * dtype.itemsize)
            code.loop(0, count, add_row)
        with code.when(is_whole ^ True):
            code.loop(0, count, deliver)

    code.loop(code.start, code.stop, unit)
    code.ret(0)
    return jit.compile_functions([code], target)[0], tiling
