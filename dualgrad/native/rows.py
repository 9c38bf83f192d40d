"""Runs a kernel that is made for a few rows over arrays with any number of them, for eager mode.

One native function serves every such kernel, going by a table. It matches the arguments with the
table, broadcasts their leading dimensions, allocates the results, and shares out the rows. The
kernel sees only whole units of contiguous rows: anything else goes through scratch memory.
"""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core.types import Shape
from dualgrad.native import arrays, jit, threads
from dualgrad.native.ir import Function, Value
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.memory import allocate_scratch
from dualgrad.native.walks import MAX_DIMS, SLACK, WALK_WORDS, Walk, copy_bytes


class Role(enum.IntEnum):
    """What one of a kernel's buffers is."""

    #: Arguments: one with rows, and a contiguous one that all rows share.
    ROWS, SHARED = 0, 1
    #: Results: one with rows, and one with a row for each unit, for the caller to add up.
    RESULT, PARTS = 2, 3
    CONSTANT, SCRATCH = 4, 5


class Operand(NamedTuple):
    role: Role
    dtype: np.dtype[Any]
    #: Of one row, or of the whole if there are no rows.
    shape: Shape
    #: Where a constant lies in memory, or a result among the results.
    address: int = 0


class Blocks(NamedTuple):
    """How a kernel takes its rows."""

    #: The rows in one unit, and the units in one call.
    height: int = 1
    span: int = 1
    #: Roughly how long a unit takes, and the most units that it will do.
    cycles: int = 0
    most: int = sys.maxsize
    #: Whether the arguments' leading dimensions may differ.
    broadcasts: bool = False
    is_pointwise: bool = False
    #: The first argument whose padding must be zeros, so that it adds nothing to the parts.
    zeroed: int = sys.maxsize


# The table: these words, `Blocks`, and a record for each operand.
_KERNEL, _DRIVER, _OPERANDS, _ARGUMENTS, _RESULTS, _SCRATCH = range(6)
_HEIGHT, _SPAN, _CYCLES, _MOST, _BROADCASTS, _IS_POINTWISE, _ZEROED, _RECORDS = range(6, 14)
_ROLE, _DTYPE, _ITEM, _COUNT, _SPARE, _ADDRESS, _NDIM, _SHAPE = range(8)
_RECORD_WORDS = _SHAPE + MAX_DIMS
# A job: the table, the number of rows, and a walk for each operand.
_TABLE, _TOTAL, _WALKS = range(3)


def over_rows(
    kernel: jit.Code | None,
    operands: Sequence[Operand],
    results: int,
    blocks: Blocks,
    otherwise: Callable[..., Any],
    kept: object = None,
) -> Callable[..., Any]:
    """A function of the arguments, which must be the first operands. It returns the result, or a
    tuple of several, or None if it declines or a check fails. Without a kernel it always declines.

    Arguments of other dtypes or shapes go to `otherwise`. The constants must be among `kept`.
    """
    records, scratch = [], 0
    for role, dtype, shape, address in operands:
        count = math.prod(shape)
        records += [role, id(dtype), dtype.itemsize, count, scratch, address, len(shape)]
        records += (*shape, *[0] * MAX_DIMS)[:MAX_DIMS]
        rows = blocks.height * blocks.span if role in (Role.ROWS, Role.RESULT) else 0
        size = (rows or role is Role.SCRATCH) * count * dtype.itemsize
        scratch += (size + SLACK + 63) // 64 * 64
    roles = [operand.role for operand in operands]
    arguments = roles.count(Role.ROWS) + roles.count(Role.SHARED)
    threads.start_workers()
    head = [kernel.address if kernel else 0, _driver(jit.host()).address, len(operands)]
    table = [*head, arguments, results, scratch, *blocks, *records]
    return arrays.builtin(_entry, table, (kernel, operands, kept), otherwise)


class _Leading(NamedTuple):
    """The dimensions that count the rows: how many, their sizes, and their order in memory."""

    ndim: Value
    shape: Value
    order: Value


def _record(table: Value, position: Value) -> Value:
    return table.at("i64", position * _RECORD_WORDS + _RECORDS)


def _walk(job: Value, position: Value) -> Walk:
    return Walk(job.at("i64", position * WALK_WORDS + _WALKS))


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    table, shape = code.table, code.stack("i64", 2 * MAX_DIMS)
    job = code.scratch("i64", table.word(_OPERANDS) * WALK_WORDS + _WALKS)
    lead = _match(code)
    code.decline_if(table.word(_KERNEL).equals(0))
    total = _broadcast(code, lead, shape)
    units = total.parts(table.word(_HEIGHT))
    code.decline_if(total.equals(0) | (units > table.word(_MOST)))
    job.set_word(_TABLE, table)
    job.set_word(_TOTAL, total)
    leading = _Leading(lead, shape, _order(code, lead, shape))
    code.loop(0, code.count, lambda i: _describe(code, i, leading, _walk(job, i)))
    result = _allocate(code, job, leading, units)
    status = code.run(table.word(_DRIVER, "ptr"), job, units, units * table.word(_CYCLES))
    code.give(result, status)
    return code


def _match(code: arrays.Builtin) -> Value:
    """Pass on arguments that are not for this table. Returns how many dimensions count the rows."""

    def match(i: Value, lead: Value) -> Sequence[Value]:
        array, record = code.argument(i), _record(code.table, i)
        code.decline_if(code.is_array(array) ^ True)
        code.decline_if(array.ndim() > MAX_DIMS)
        extra = array.ndim() - record.word(_NDIM)
        fits = record.word(_ROLE).equals(Role.ROWS).select(extra > 0, extra.equals(0))
        code.pass_on_if((fits ^ True) | array.dtype().differs(record.word(_DTYPE)))

        def match_dim(dim: Value) -> None:
            code.pass_on_if(array.size(extra + dim).differs(record.word(dim + _SHAPE)))

        code.each(0, record.word(_NDIM), match_dim)
        return [lead.intrinsic("smax", extra)]

    code.pass_on_if(code.count.differs(code.table.word(_ARGUMENTS)))
    return code.loop(0, code.count, match, [code.constant("i64", 0)])[0]


def _broadcast(code: arrays.Builtin, lead: Value, shape: Value) -> Value:
    """Write the shape of the leading dimensions, and return the number of rows."""
    is_strict = code.table.word(_BROADCASTS).equals(0)
    code.each(0, lead, lambda dim: shape.set_word(dim, 1))

    def merge(i: Value) -> None:
        array, record = code.argument(i), _record(code.table, i)
        missing = lead - array.ndim() + record.word(_NDIM)

        def merge_dim(dim: Value) -> None:
            size, known = array.size(dim - missing), shape.word(dim)
            stretches = is_strict.select(i.equals(0), size.equals(1) | known.equals(1))
            code.pass_on_if(size.differs(known) & (stretches ^ True))
            shape.set_word(dim, size.equals(1).select(known, size))

        with code.when(record.word(_ROLE).equals(Role.ROWS)):
            code.pass_on_if(is_strict & (missing > 0))
            code.loop(missing, lead, merge_dim)

    def multiply(dim: Value, total: Value) -> Sequence[Value]:
        return [total * shape.word(dim)]

    code.loop(0, code.count, merge)
    return code.each(0, lead, multiply, [code.constant("i64", 1)])[0]


def _order(code: arrays.Builtin, lead: Value, shape: Value) -> Value:
    """The leading dimensions from the innermost out, as the first full argument has them.

    Only a pointwise function's results keep that order.
    """
    order, reaches = code.stack("i64", MAX_DIMS), code.stack("i64", MAX_DIMS)
    code.each(0, lead, lambda k: order.set_word(k, lead - k - 1))

    def consider(i: Value, is_settled: Value) -> Sequence[Value]:
        array = code.argument(i)

        def measure(k: Value, is_full: Value, inner: Value) -> Sequence[Value]:
            dim = lead - k - 1
            is_long, stride = shape.word(dim) > 1, array.stride(dim)
            reaches.set_word(dim, reach := is_long.select(stride.intrinsic("smax", -stride), inner))
            repeats = is_long & (array.size(dim).equals(1) | stride.equals(0))
            return is_full & (repeats ^ True), reach

        def swap(k: Value) -> None:
            inner, outer = order.word(k - 1), order.word(k)
            with code.when(reaches.word(outer) < reaches.word(inner)):
                order.set_word(k - 1, outer)
                order.set_word(k, inner)

        may_be_full = array.ndim().equals(lead) & (is_settled ^ True)
        is_full, _ = code.each(0, may_be_full.select(lead, 0), measure, (may_be_full, lead * 0))
        with code.when(is_full & (array.is_contiguous() ^ True)):
            code.each(1, lead, lambda _: code.loop(1, lead, swap))
        return [is_settled | is_full]

    code.loop(0, code.count, consider, [code.table.word(_IS_POINTWISE).equals(0) | (lead < 2)])
    return order


def _describe(code: arrays.Builtin, i: Value, leading: _Leading, walk: Walk) -> None:
    array, record = code.argument(i), _record(code.table, i)
    is_shared, own = record.word(_ROLE).equals(Role.SHARED), record.word(_NDIM)
    code.decline_if(is_shared & (array.is_contiguous() ^ True))

    def along_row(back: Value) -> None:
        walk.extend(array.size(array.ndim() - back), array.stride(array.ndim() - back))

    def across_rows(k: Value) -> None:
        dim = leading.order.word(k)
        mine = dim - leading.ndim + array.ndim() - own
        at = mine.intrinsic("smax", 0)
        repeats = (mine < 0) | array.size(at).equals(1)
        walk.extend(leading.shape.word(dim), repeats.select(0, array.stride(at)))

    walk.start(array.data(), record.word(_ITEM))
    with code.when(is_shared ^ True):
        code.each(1, own + 1, along_row)
        code.loop(0, leading.ndim, across_rows)


def _allocate(code: arrays.Builtin, job: Value, leading: _Leading, units: Value) -> Value:
    """Make the results, and return the one object that holds them."""
    table, whole, parts = code.table, code.stack("ptr", 1), code.stack("i64", MAX_DIMS + 1)
    several, (lead, shape, order) = table.word(_RESULTS) > 1, leading
    strides = code.stack("i64", MAX_DIMS)

    def put(position: Value, item: Value) -> None:
        code.call("PyTuple_SetItem", "i32", whole.load("ptr"), position, item)

    parts.store(units)
    whole.store(code.null)
    with code.when(several):
        whole.store(code.checked(code.call("PyTuple_New", "ptr", table.word(_RESULTS))))
        code.loop(0, table.word(_RESULTS), lambda i: put(i, code.none()))

    def lay_out(k: Value, stride: Value) -> Sequence[Value]:
        strides.set_word(order.word(k), stride)
        return [stride * shape.word(order.word(k))]

    def allocate(i: Value) -> None:
        record = _record(table, i)
        has_rows = record.word(_ROLE).equals(Role.RESULT)
        is_result = has_rows | record.word(_ROLE).equals(Role.PARTS)
        with code.when(is_result):
            sizes, first = has_rows.select(shape, parts), has_rows.select(lead, 1)
            own = record.word(_NDIM)
            code.each(0, own, lambda dim: sizes.set_word(first + dim, record.word(dim + _SHAPE)))
            code.each(0, lead, lay_out, [record.word(_ITEM)])
            steps = (table.word(_IS_POINTWISE) > 0).select(strides, code.null)
            dtype = record.word(_DTYPE, "ptr")
            array = code.new_array(dtype, first + own, sizes, steps, whole.load("ptr"))
            _walk(job, i).start(array.data(), record.word(_ITEM))
            with code.when(several):
                put(record.word(_ADDRESS), array.pointer)
            whole.store(several.select(whole.load("ptr"), array.pointer))

    code.loop(code.count, table.word(_OPERANDS), allocate)
    return whole.load("ptr")


@cache
def _driver(target: Target) -> jit.Code:
    """The kernel that threads share, whose buffers are a job."""
    code = Kernel()
    job, table = code.table, code.table.word(_TABLE, "ptr")
    count, height, total = table.word(_OPERANDS), table.word(_HEIGHT), job.word(_TOTAL)
    buffers = code.scratch("ptr", count)
    memory, scratch = allocate_scratch(table.word(_SCRATCH))
    last_whole = (total // height).intrinsic("smin", code.stop)

    def block(unit: Value, _: Value) -> tuple[Value, Sequence[Value]]:
        is_tail, first = unit >= last_whole, unit * height
        units = is_tail.select(1, (last_whole - unit).intrinsic("smin", table.word(_SPAN)))
        rows = is_tail.select(total - first, units * height)

        def locate(i: Value) -> None:
            record, walk = _record(table, i), _walk(job, i)
            role, each = record.word(_ROLE), record.word(_COUNT)
            spare, row_bytes = scratch.at("i8", record.word(_SPARE)), each * record.word(_ITEM)
            places = {
                Role.RESULT: is_tail.select(spare, walk.data().at("i8", first * row_bytes)),
                Role.PARTS: walk.data().at("i8", unit * row_bytes),
                Role.CONSTANT: record.word(_ADDRESS, "ptr"),
                Role.SCRATCH: spare,
            }
            place = walk.data()
            for other, address in places.items():
                place = role.equals(other).select(address, place)
            buffers.set_word(i, place)
            with code.when(role.equals(Role.ROWS)):
                source = walk.fetch(first * each, rows * each, spare)
                buffers.set_word(i, is_tail.select(spare, source))
                with code.when(is_tail):
                    zeroed = i >= table.word(_ZEROED)
                    _fill_up(code, spare, source, rows * row_bytes, height * row_bytes, zeroed)

        def deliver(i: Value) -> None:
            record = _record(table, i)
            row_bytes = record.word(_COUNT) * record.word(_ITEM)
            with code.when(record.word(_ROLE).equals(Role.RESULT)):
                target = _walk(job, i).data().at("i8", first * row_bytes)
                copy_bytes(target, buffers.word(i, "ptr"), rows * row_bytes)

        code.loop(0, count, locate)
        kernel = table.word(_KERNEL, "ptr")
        status = code.call(kernel, "i64", buffers, code.constant("i64", 0), units)
        with code.when(is_tail):
            code.loop(0, count, deliver)
        return status.equals(0) & (unit + units < code.stop), [unit + units, status]

    status = code.repeat([code.start, code.constant("i64", 0)], block)[1]
    code.call("free", "void", memory)
    code.ret(status)
    return jit.compile_functions([code], target)[0]


def _fill_up(
    code: Function, spare: Value, source: Value, have: Value, size: Value, zeroed: Value
) -> None:
    """Make the last rows a whole unit. Repeating them gives the kernel's checks valid data."""

    def double(have: Value) -> tuple[Value, Sequence[Value]]:
        more = have.intrinsic("smin", size - have)
        copy_bytes(spare.at("i8", have), spare, more)
        return have + more < size, [have + more]

    with code.when(source.differs(spare)):
        copy_bytes(spare, source, have)
    with code.when(zeroed):
        code.call("memset", "ptr", spare.at("i8", have), code.constant("i32", 0), size - have)
    with code.when(zeroed ^ True):
        code.repeat([have], double)
