"""The one native entry point. A program is only a table of checks and calls for it to follow.

It is a Python builtin, whose `self` is the table and whose arguments are NumPy arrays. It reads
their address, shape and strides straight from `PyArrayObject`, which is part of NumPy's stable ABI.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dualgrad.compiler.native import jit, threads, tuning
from dualgrad.compiler.native.elementwise import FAILED
from dualgrad.compiler.native.ir import Function, Value
from dualgrad.compiler.native.kernel import Kernel
from dualgrad.core.types import Array

#: Statuses besides 0, and `FAILED`. Argument i having another layout is `MISMATCH + i`.
OVERLAP, MISMATCH = 2, 3
#: How an input is used. Two that share memory must both be just read, and one need no gradient.
WRITTEN, DIFFERENTIATED = 1, 2

#: In place of a call's units: as many as the first argument says.
COUNTED = -1

# The fields of PyArrayObject, in words after the object's header.
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 0, 1, 2, 3, 5, 6
_WRITEABLE = 0x400
_METH_FASTCALL = 0x80


class Expected(NamedTuple):
    """What an input must be like."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    use: int

    @classmethod
    def like(cls, array: Array, use: int) -> Expected:
        return cls(array.dtype, array.shape, array.strides, use)

    def span(self) -> tuple[int, int]:
        """The bytes that it covers, counted from its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [
            (size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return sum(r for r in reaches if r < 0), sum(
            r for r in reaches if r > 0
        ) + self.dtype.itemsize


class Call(NamedTuple):
    """One kernel, and the argument and byte offset of each of its buffers."""

    code: jit.Code
    units: int
    places: list[tuple[int, int]]
    is_light: bool = False


def builtin(inputs: Sequence[Expected], calls: Sequence[Call]) -> Callable[..., int]:
    """A function of arrays that checks the first ones, makes the calls, and returns a status.

    The caller must keep the calls' code alive.
    """
    words = [threads.state_address(), len(inputs), max([len(c.places) for c in calls], default=0)]
    words += tuning.first_state(any(call.is_light and call.units > 1 for call in calls))
    for expected in inputs:
        words += [id(expected.dtype), len(expected.shape), expected.use, *expected.span()]
        words += [
            word for pair in zip(expected.shape, expected.strides, strict=True) for word in pair
        ]
    if any(call.units != 1 for call in calls):
        threads.start_workers()
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., int] = new(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(_method()), np.array([*words, *_records(calls)], np.int64), None
    )
    return function


def _records(calls: Sequence[Call]) -> list[int]:
    words = []
    for code, units, places, is_light in calls:
        words += [code.address, units, len(places), is_light, *itertools.chain(*places)]
    return [*words, 0]


def over_blocks(calls: Sequence[Call], steps: Sequence[int], arena: int) -> Callable[..., int]:
    """`run(count, *arguments)` makes the calls `count` times, where `count` is a 0-d int64 array.

    Each time, the arguments lie `steps` bytes further on. The arena is not among them: each thread
    has its own.
    """
    most = max(len(call.places) for call in calls)
    table = np.array([len(steps), most, arena, *steps, *_records(calls)], np.int64)
    places = [(1 + len(steps), 0), *((1 + i, 0) for i in range(len(steps)))]
    run = builtin([], [Call(_block_code(), COUNTED, places)])
    return lambda *arguments: run(*arguments, table)


@cache
def _block_code() -> jit.Code:
    code = Kernel()
    table = _word(code.table, 0, "ptr")
    count, most_buffers, arena_size = (_word(table, i) for i in range(3))
    bases, buffers = (code.emit("ptr", 1, f"alloca ptr, {n}") for n in (count + 1, most_buffers))
    arena = code.call("aligned_alloc", "ptr", code.constant("i64", 64), arena_size + 64)
    with code.when(arena.convert("ptrtoint", "i64").equals(0)):
        code.ret(FAILED)
    bases.at("ptr", count).store(arena)

    def block(number: Value, status: Value) -> list[Value]:
        def advance(i: Value) -> None:
            moved = _word(code.table, i + 1, "ptr").at("i8", number * _word(table, i + 3))
            bases.at("ptr", i).store(moved)

        def call(kernel: Value, units: Value, _: Value) -> Value:
            return code.call(kernel, "i64", buffers, code.constant("i64", 0), units)

        code.loop(0, count, advance)
        first = table.at("i64", count + 3)
        return [status | _make_calls(first, buffers, lambda i: _word(bases, i, "ptr"), call)]

    (status,) = code.loop(code.start, code.stop, block, [code.constant("i64", 0)])
    code.call("free", "void", arena)
    code.ret(status)
    return jit.compile_functions([code], jit.host())[0]


def _make_calls(
    first: Value, buffers: Value, base: Callable[[Value], Value], call: Callable[..., Value]
) -> Value:
    """Follow a list of at least one record, until it ends or a call fails."""
    code = first.code

    def step(record: Value, _: Value) -> tuple[Value, Sequence[Value]]:
        def locate(k: Value) -> None:
            start = base(_word(record, k * 2 + 4))
            buffers.at("ptr", k).store(start.at("i8", _word(record, k * 2 + 5)))

        code.loop(0, _word(record, 2), locate)
        status = call(_word(record, 0, "ptr"), _word(record, 1), _word(record, 3) > 0)
        following = record.at("i64", _word(record, 2) * 2 + 4)
        return status.equals(0) & _word(following, 0).differs(0), [following, status]

    return code.repeat([first, code.constant("i64", 0)], step)[1]


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _method() -> _PyMethodDef:
    (code,) = jit.compile_functions([_entry()], jit.host())
    method = _PyMethodDef(b"program", code.address, _METH_FASTCALL, None)
    jit.keep_forever((code, method))
    return method


def _field(array: Value, word: int, scalar: str = "ptr") -> Value:
    return array.at("i8", object.__basicsize__ + 8 * word).load(scalar)


def _word(pointer: Value, index: Value | int, scalar: str = "i64") -> Value:
    return pointer.at("i64", index).load(scalar)


def _entry() -> Function:
    code = Function("ptr", "ptr", "ptr", "i64")
    table, arguments, _ = code.parameters
    table = _field(table, _DATA)
    pool, count, most_buffers = _word(table, 0, "ptr"), _word(table, 1), _word(table, 2)
    buffers = code.emit("ptr", 1, f"alloca ptr, {most_buffers}")
    #: For each input: its lowest byte, its end and its use.
    spans = code.emit("ptr", 1, f"alloca i64, {count * 3}")
    cursor = code.stack("ptr", 1)
    cursor.store(table.at("i64", 3 + len(tuning.first_state(False))))

    def finish(status: Value) -> None:
        code.ret(code.call("PyLong_FromLongLong", "ptr", status))

    def check_layout(i: Value) -> None:
        array, record = _word(arguments, i, "ptr"), cursor.load("ptr")
        ndim, use = _word(record, 1), _word(record, 2)
        wrong = _field(array, _DTYPE, "i64").differs(_word(record, 0))
        wrong |= _field(array, _NDIM, "i32").convert("sext", "i64").differs(ndim)
        wrong |= (use & WRITTEN).differs(0) & (_field(array, _FLAGS, "i32") & _WRITEABLE).equals(0)
        with code.when(wrong):
            finish(i + MISMATCH)

        def check_dim(dim: Value) -> None:
            size, stride = _word(record, dim * 2 + 5), _word(record, dim * 2 + 6)
            moved = _word(_field(array, _STRIDES), dim).differs(stride) & (size > 1)
            with code.when(_word(_field(array, _SHAPE), dim).differs(size) | moved):
                finish(i + MISMATCH)

        with code.when(ndim > 0):
            code.loop(0, ndim, check_dim)
        first = _field(array, _DATA, "i64")
        for word, value in enumerate((first + _word(record, 3), first + _word(record, 4), use)):
            spans.at("i64", i * 3 + word).store(value)
        cursor.store(record.at("i64", ndim * 2 + 5))

    def check_overlap(i: Value) -> None:
        low, high, use = (_word(spans, i * 3 + word) for word in range(3))

        def against(j: Value) -> None:
            with code.when((low < _word(spans, j * 3 + 1)) & (_word(spans, j * 3) < high)):
                other = _word(spans, j * 3 + 2)
                with code.when((((use | other) & WRITTEN) | (use & other)).differs(0)):
                    finish(code.constant("i64", OVERLAP))

        code.loop(0, i, against)

    def data(i: Value | int) -> Value:
        return _field(_word(arguments, i, "ptr"), _DATA)

    def run(shares_light: Value) -> Value:
        def call(kernel: Value, units: Value, is_light: Value) -> Value:
            given = units.equals(COUNTED).select(data(0), table).load("i64")
            units = units.equals(COUNTED).select(given, units)
            each = is_light.select(shares_light.convert("zext", "i64"), threads.CHUNKS_EACH)
            return threads.emit_shared_call(pool, kernel, buffers, units, each)

        return _make_calls(first_call, buffers, data, call)

    with code.when(count > 0):
        code.loop(0, count, check_layout)
    with code.when(count > 1):
        code.loop(1, count, check_overlap)
    first_call = cursor.load("ptr")
    with code.when(_word(first_call, 0).equals(0)):
        finish(code.constant("i64", 0))
    thread = code.call("PyEval_SaveThread", "ptr")
    status = tuning.emit_tuned(table.at("i64", 3), run)
    code.call("PyEval_RestoreThread", "void", thread)
    finish(status)
    return code
