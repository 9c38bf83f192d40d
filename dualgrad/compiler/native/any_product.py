"""A matrix product of any size, for eager mode.

It runs on dualgrad's own threads, which, unlike BLAS's, never wait for one that is not running. The
last tile and the last panel overlap the ones before, and write the same values again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dualgrad.compiler.native import jit, runtime
from dualgrad.compiler.native.ir import Value, scalar_of
from dualgrad.compiler.native.kernel import Kernel, Target
from dualgrad.compiler.native.tiles import TILES_PER_UNIT, Tiling
from dualgrad.core.types import Array

#: A panel holds the whole depth. Deeper products are left to BLAS.
MAX_DEPTH = 2048


def product(left: Array, right: Array) -> Array | None:
    """`left @ right` of two float32 or float64 arrays, or None if their shapes do not suit."""
    (rows, depth), columns, size = left.shape[-2:], right.shape[-1], left.itemsize
    if size not in right.strides[-2:]:
        right = np.ascontiguousarray(right)
    run, height, width, _ = _compiled(left.dtype, right.strides[-1] == size, jit.host())
    if width // 4 <= columns < width:
        widened = np.zeros((*right.shape[:-1], width), right.dtype)
        widened[..., :columns] = right
        result = product(left, widened)
        return None if result is None else result[..., :columns].copy()
    if rows < height or columns < width or depth > MAX_DEPTH or max(left.ndim, right.ndim) > 4:
        return None
    batch = left.shape[:-2]
    if batch != right.shape[:-2]:
        batch = np.broadcast_shapes(batch, right.shape[:-2])
        left, right = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (left, right))
    result, unused = np.empty((*batch, rows, columns), left.dtype), (0,) * (2 - len(batch))
    tiles, panels = -(-rows // height), -(-columns // width)
    blocks = -(-tiles // TILES_PER_UNIT)
    counts = (math.prod(batch) * blocks * panels, blocks, tiles, panels, (1, *batch)[-1])
    sizes = (*counts, rows, columns, depth, *unused, *left.strides, *unused, *right.strides)
    run(np.array(sizes), left, right, result)
    return result


@cache
def _compiled(
    dtype: np.dtype[Any], by_rows: bool, target: Target
) -> tuple[Callable[..., int], int, int, Any]:
    code, kind = Kernel(), scalar_of(dtype)
    tiling = Tiling(code, kind, target)
    height, width, panel = tiling.height, tiling.width, code.stack(kind, MAX_DEPTH * tiling.width)
    sizes, left, right, result = (code.table.at("ptr", i).load("ptr") for i in range(4))
    words = [sizes.at("i64", i).load("i64") for i in range(1, 16)]
    blocks, tiles, panels, inner, rows, columns, depth = words[:7]
    strides = [word >> dtype.itemsize.bit_length() - 1 for word in words[7:]]
    *left_batch, left_down, left_across = strides[:4]
    *right_batch, right_down, right_across = strides[4:]

    def unit(number: Value) -> None:
        item, block = number // (panels * blocks), number // panels % blocks
        column = (number % panels * width).intrinsic("smin", columns - width)
        a, b = (
            start.at(kind, item // inner * outer_stride + item % inner * inner_stride)
            for start, (outer_stride, inner_stride) in ((left, left_batch), (right, right_batch))
        )
        steps = (right_down, 1) if by_rows else (1, right_across)
        tiling.pack(b.at(kind, column * right_across), panel, depth, width, steps)

        def tile(index: Value) -> None:
            first = (index * height).intrinsic("smin", rows - height)
            starts = [a.at(kind, (first + i) * left_down) for i in range(height)]
            places = [
                result.at(kind, (item * rows + first + i) * columns + column) for i in range(height)
            ]
            tiling.tile(starts, panel, [(depth, left_across, width)], places, (width, width))

        code.loop(block * tiles // blocks, (block + 1) * tiles // blocks, tile)

    code.loop(code.start, code.stop, unit)
    code.ret(0)
    (compiled,) = jit.compile_functions([code], target)
    call = runtime.Call(compiled, runtime.COUNTED, [(i, 0) for i in range(4)])
    return runtime.builtin([], [call]), height, width, compiled
