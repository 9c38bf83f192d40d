"""A sum or an extreme along adjacent dimensions of a contiguous array, for eager mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dualgrad.native import arrays, jit, threads
from dualgrad.native.elementwise import FUNCTIONS, cast
from dualgrad.native.ir import Value, scalar_of
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.walks import MAX_DIMS

#: A longer reduction goes in two rounds, for the sake of its accuracy and of the threads.
MAX_LENGTH = 4096
#: The vectors that are folded at once, which hides the latency of each step.
UNROLL = 4
_NOTHING = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}

_KERNEL, _DTYPE, _WIDTH, _FIRST, _STOP, _KEEPS = range(6)
_SOURCE, _RESULT, _LENGTH, _AFTER = range(4)


@lru_cache(256)
def reduction(
    ufunc: np.ufunc, dtype: np.dtype[Any], dims: tuple[int, ...], keepdim: bool
) -> Callable[..., Any]:
    """A function of one array, which gives None if native code does not suit it."""
    name = ufunc.__name__
    if name not in _NOTHING or dtype.char not in "fd" or dims[-1] - dims[0] >= len(dims):
        return lambda _: None
    code, width = _kernel(name, dtype, jit.host())
    threads.start_workers()
    table = [code.address, id(dtype), width, dims[0], dims[-1] + 1, keepdim]
    return arrays.builtin(_entry, table, dtype)


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    table, array, one = code.table, code.argument(0), code.constant("i64", 1)
    job, shape = code.stack("i64", 4), code.stack("i64", MAX_DIMS)
    code.decline_if(code.is_array(array) ^ True)
    is_other = array.dtype().differs(table.word(_DTYPE)) | (array.ndim() > MAX_DIMS)
    code.decline_if(is_other | (array.is_contiguous() ^ True))

    def measure(dim: Value, ndim: Value, *counts: Value) -> Sequence[Value]:
        size, is_before, is_after = (
            array.size(dim),
            dim < table.word(_FIRST),
            dim >= table.word(_STOP),
        )
        stays = is_before | is_after
        shape.set_word(ndim, stays.select(size, one))
        parts = zip((is_before, stays ^ True, is_after), counts, strict=True)
        grown = (stays | (table.word(_KEEPS) > 0)).select(ndim + 1, ndim)
        return [grown, *(inside.select(count * size, count) for inside, count in parts)]

    ndim, before, length, after = code.loop(0, array.ndim(), measure, [one - 1, one, one, one])
    size = before * length * after
    code.decline_if(size.equals(0) | (length > MAX_LENGTH))
    result = code.new_array(table.word(_DTYPE, "ptr"), ndim, shape)
    for word, value in enumerate((array.data(), result.data(), length, after)):
        job.set_word(word, value)
    units = before * after.parts(table.word(_WIDTH))
    code.run(table.word(_KERNEL, "ptr"), job, units, size // 4 + units * 8)
    code.ret(result.pointer)
    return code


@cache
def _kernel(name: str, dtype: np.dtype[Any], target: Target) -> tuple[jit.Code, int]:
    """It reduces [before, length, after]. Also returns how many of `after` make a unit."""
    code, kind, combine = Kernel(), scalar_of(dtype), FUNCTIONS[name][1]
    wide = "double" if name == "add" else kind
    lanes, nothing = target.lanes(wide), code.constant(wide, _NOTHING[name])
    width, job = lanes * UNROLL, code.table
    source, result = job.word(_SOURCE, "ptr"), job.word(_RESULT, "ptr")
    length, after = job.word(_LENGTH), job.word(_AFTER)

    def folded(start: Value, count: Value, step: Value | int, total: Value) -> Value:
        def fold(i: Value, total: Value) -> Sequence[Value]:
            return [combine(total, cast(start.at(kind, i * step).load(kind, total.lanes), wide))]

        return code.each(0, count, fold, [total])[0]

    def along_row(row: Value) -> None:
        start, total = source.at(kind, row * length), nothing.splat(width)
        for size in (width, lanes, 1):
            while total.lanes > size:
                half = total.lanes // 2
                total = combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
            left = length if size == width else length % (width if size == lanes else lanes)
            total = folded(start.at(kind, length - left), left // size, size, total)
        result.at(kind, row).store(cast(total, kind))

    def down_columns(unit: Value) -> None:
        outer, column = unit // after.parts(width), unit % after.parts(width) * width
        stop = (column + width).intrinsic("smin", after)
        for size in (width, lanes, 1):

            def columns(i: Value, size: int = size, first: Value = column) -> None:
                start = source.at(kind, outer * length * after + first + i * size)
                total = folded(start, length, after, nothing.splat(size))
                result.at(kind, outer * after + first + i * size).store(cast(total, kind))

            code.each(0, count := (stop - column) // size, columns)
            column += count * size

    def along_short_row(row: Value) -> None:
        total = folded(source.at(kind, row * length), length, 1, nothing)
        result.at(kind, row).store(cast(total, kind))

    with code.when(after.equals(1) & (length >= 2 * lanes)):
        code.loop(code.start, code.stop, along_row)
    with code.when(after.equals(1) & (length < 2 * lanes)):
        code.loop(code.start, code.stop, along_short_row)
    with code.when(after > 1):
        code.loop(code.start, code.stop, down_columns)
    code.ret(0)
    return jit.compile_functions([code], target)[0], width
