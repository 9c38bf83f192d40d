"""Copies or adds one array into another, whatever their strides, on dualgrad's threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core.types import Array, Shape
from dualgrad.native import arrays, jit, threads
from dualgrad.native.ir import BYTES, Value, transposed
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.walks import MAX_DIMS

#: NumPy copies fewer elements than this just as fast.
SMALL = 4096
#: The elements in a unit of work, and the side of one that transposes.
UNIT, SIDE = 2048, 32
#: An axis that is shorter does not make the innermost loop.
SHORT = 8
#: More bytes than this come from the system, whose pages are zero until they are touched.
_LAZY = 1 << 24

_KERNEL, _DTYPE, _ITEM = range(3)
# A job: these words, and then the axes from the innermost out.
_TARGET, _SOURCE, _COUNT, _WIDTH, _HEIGHT, _AXES = range(6)


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, also where the two overlap."""
    if target.size < SMALL or not _mover(target.dtype, False)(target, source):
        # NumPy minds overlap in an assignment, except between vectors of different strides.
        risky = target.ndim == 1 == source.ndim and target.strides != source.strides
        target[...] = source.copy() if risky and np.may_share_memory(target, source) else source


def add_into(target: Array, source: Array) -> None:
    """`target += source`."""
    if not _mover(target.dtype, True)(target, source):
        np.add(target, source, target)


def copied(array: Array, order: Any = "C") -> Array:
    """`array.copy(order)`."""
    if array.size < SMALL:
        return array.copy(order)
    copy_into(result := np.empty_like(array, order=order), array)
    return result


def zeros(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """`np.zeros`. The threads fill the parts that they will go on to use."""
    if not 16 * SMALL <= math.prod(shape) <= _LAZY // dtype.itemsize:
        return np.zeros(shape, dtype)
    copy_into(result := np.empty(shape, dtype), np.zeros((), dtype))
    return result


@cache
def _mover(dtype: np.dtype[Any], adds: bool) -> Callable[..., Any]:
    """It declines arrays that may overlap, differ in dtype, or do not broadcast."""
    if dtype.itemsize not in (4, 8) or dtype.kind not in ("f" if adds else "fciu"):
        return lambda *_: None
    code = _kernel("float" if dtype.itemsize == 4 else "double", adds, jit.host())
    threads.start_workers()
    return arrays.builtin(_entry, [code.address, id(dtype), dtype.itemsize], (code, dtype))


class _Axis(NamedTuple):
    """An extent, and its stride in bytes in either array."""

    extent: Value
    writes: Value
    reads: Value


def _axis(job: Value, number: Value | int) -> _Axis:
    return _Axis(*[job.word(number * 3 + _AXES + i) for i in range(3)])


def _set_axis(job: Value, number: Value | int, axis: Sequence[Value | int]) -> None:
    for i, value in enumerate(axis):
        job.set_word(number * 3 + _AXES + i, value)


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    target, source, item = code.argument(0), code.argument(1), code.table.word(_ITEM)
    job = code.stack("i64", _AXES + 3 * (MAX_DIMS + 2))
    for x in (target, source):
        code.decline_if(code.is_array(x) ^ True)
        code.decline_if(x.dtype().differs(code.table.word(_DTYPE)))
    code.decline_if((target.ndim() > MAX_DIMS) | (source.ndim() > target.ndim()))
    (start, end), (other_start, other_end) = target.bounds(item), source.bounds(item)
    code.decline_if(target.is_read_only() | ((start < other_end) & (other_start < end)))
    size = _list_axes(code, job, target, source)
    count = _merge_axes(code, job, target.ndim(), item)

    def bring_second(number: Value) -> None:
        """The axis to transpose with, or else one that is long enough to fill a unit."""
        second, other = _axis(job, 1), _axis(job, number)
        is_longer = (other.extent > second.extent) & (across.extent * second.extent < UNIT // 4)
        with code.when(is_scattered.select(other.reads.equals(item), is_longer)):
            _set_axis(job, 1, other)
            _set_axis(job, number, second)

    across = _axis(job, 0)
    is_scattered = across.reads.intrinsic("smax", -across.reads) > item
    code.each(2, count, bring_second)
    down = _axis(job, 1)
    with code.when(is_short := (across.extent < SHORT) & (down.extent > across.extent)):
        _set_axis(job, 0, down)
        _set_axis(job, 1, across)
    width = (is_scattered & down.reads.equals(item)).select(item * 0 + SIDE, UNIT)
    across, down = _axis(job, 0), _axis(job, 1)
    width = is_short.select(UNIT // SHORT, width).intrinsic("smin", across.extent)
    height = code.constant("i64", UNIT) // width
    for word, value in enumerate((target.data(), source.data(), count, width, height)):
        job.set_word(word, value)
    planes = size // (across.extent * down.extent)
    units = planes * down.extent.parts(height) * across.extent.parts(width)
    cycles = is_scattered.select(size, size * item // 16)
    code.run(code.table.word(_KERNEL, "ptr"), job, units, cycles)
    code.ret(code.call("PyBool_FromLong", "ptr", size))
    return code


def _list_axes(
    code: arrays.Builtin, job: Value, target: arrays.ArrayObject, source: arrays.ArrayObject
) -> Value:
    """List them in the order of the target's memory, and return the number of elements."""

    def insert(number: Value, size: Value) -> Sequence[Value]:
        dim, theirs = target.ndim() - number - 1, source.ndim() - number - 1
        _set_axis(job, number, (extent := target.size(dim), target.stride(dim), 0))
        code.decline_if(extent.equals(0))
        with code.when(theirs >= 0), code.when(source.size(theirs).differs(1)):
            code.decline_if(source.size(theirs).differs(extent))
            _set_axis(job, number, (extent, target.stride(dim), source.stride(theirs)))

        def sink(step: Value) -> None:
            inner, outer = _axis(job, number - step - 1), _axis(job, number - step)
            with code.when(outer.writes < inner.writes):
                _set_axis(job, number - step - 1, outer)
                _set_axis(job, number - step, inner)

        code.each(0, number, sink)
        return [size * extent]

    return code.each(0, target.ndim(), insert, [code.constant("i64", 1)])[0]


def _merge_axes(code: arrays.Builtin, job: Value, ndim: Value, item: Value) -> Value:
    """Join those that follow each other in both arrays. Returns how many are left: two or more."""

    def merge(number: Value, count: Value) -> Sequence[Value]:
        axis, last = _axis(job, number), _axis(job, (count - 1).intrinsic("smax", 0))
        joins = axis.writes.equals(last.writes * last.extent) & (count > 0)
        joins &= axis.reads.equals(last.reads * last.extent)
        is_new = (axis.extent > 1) & (joins ^ True)
        with code.when(joins):
            _set_axis(job, count - 1, (last.extent * axis.extent, last.writes, last.reads))
        with code.when(is_new):
            _set_axis(job, count, axis)
        return [is_new.select(count + 1, count)]

    (count,) = code.each(0, ndim, merge, [code.constant("i64", 0)])
    for spare in range(2):
        _set_axis(job, count + spare, (1, item, 0))
    return count.intrinsic("smax", 2)


@cache
def _kernel(kind: str, adds: bool, target: Target) -> jit.Code:
    """A unit is a block of the two innermost axes."""
    code, item, lanes = Kernel(), BYTES[kind], target.lanes(kind)
    job = code.table
    across, down, width, height = _axis(job, 0), _axis(job, 1), job.word(_WIDTH), job.word(_HEIGHT)
    is_dense = across.writes.equals(item)
    #: For each stride of the source that allows it, how to load a vector.
    loads: dict[int, Callable[[Value], Value]] = {
        item: lambda at: at.load(kind, lanes),
        0: lambda at: at.load(kind).splat(lanes),
        -item: lambda at: at.at(kind, 1 - lanes).load(kind, lanes).shuffle(range(lanes)[::-1]),
    }
    by_lines = is_dense & (across.reads.equals(item) | across.reads.equals(0))
    by_lines |= is_dense & across.reads.equals(-item)
    by_squares = is_dense & down.reads.equals(item) & (by_lines ^ True)

    def put(place: Value, value: Value) -> None:
        place.store(place.load(kind, value.lanes) + value if adds else value)

    def outer(number: Value, write: Value, read: Value, rest: Value) -> Sequence[Value]:
        extent, writes, reads = _axis(job, number)
        index = rest % extent
        return write.at("i8", index * writes), read.at("i8", index * reads), rest // extent

    def unit(number: Value) -> None:
        wide, high = across.extent.parts(width), down.extent.parts(height)
        left, top = number % wide * width, number // wide % high * height
        columns = (across.extent - left).intrinsic("smin", width)
        rows = (down.extent - top).intrinsic("smin", height)
        starts = job.word(_TARGET, "ptr"), job.word(_SOURCE, "ptr"), number // (wide * high)
        write, read, _ = code.each(2, job.word(_COUNT), outer, starts)

        def places(i: Value, j: Value) -> tuple[Value, Value]:
            return (
                write.at("i8", (top + i) * down.writes + (left + j) * across.writes),
                read.at("i8", (top + i) * down.reads + (left + j) * across.reads),
            )

        def square(i: Value, j: Value) -> None:
            to, start = places(i * lanes, j * lanes)
            vectors = [start.at("i8", across.reads * k).load(kind, lanes) for k in range(lanes)]
            for k, vector in enumerate(transposed(vectors)):
                put(to.at("i8", down.writes * k), vector)

        def band(i: Value) -> None:
            code.each(0, columns // lanes, partial(square, i))

        def line(i: Value) -> None:
            to, start = places(i, i * 0)
            for stride, load in loads.items():

                def vector(j: Value, stride: int = stride, load: Any = load) -> None:
                    put(to.at(kind, j * lanes), load(start.at("i8", j * (lanes * stride))))

                with code.when(is_dense & across.reads.equals(stride)):
                    code.each(0, columns // lanes, vector)

            def element(j: Value) -> None:
                put(to.at("i8", j * across.writes), start.at("i8", j * across.reads).load(kind))

            is_begun = by_lines | (by_squares & (i < rows - rows % lanes))
            code.each(is_begun.select(columns - columns % lanes, 0), columns, element)

        with code.when(by_squares):
            code.each(0, rows // lanes, band)
        code.loop(0, rows, line)

    code.loop(code.start, code.stop, unit)
    code.ret(0)
    return jit.compile_functions([code], target)[0]
