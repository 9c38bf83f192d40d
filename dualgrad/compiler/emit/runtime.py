"""The native entry point of every program, which is only a table of checks and calls to follow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.compiler.emit import tuning
from dualgrad.core.types import Array
from dualgrad.native import arrays, jit, threads
from dualgrad.native.ir import Value
from dualgrad.native.kernel import LIGHT_CYCLES, Kernel

#: Statuses besides 0, and `FAILED`. Argument i having another layout is `MISMATCH + i`.
OVERLAP, MISMATCH = 2, 3
#: How an input is used. Two that share memory must both be just read, and one need no gradient.
WRITTEN, DIFFERENTIATED = 1, 2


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
    cycles: int


def builtin(inputs: Sequence[Expected], calls: Sequence[Call]) -> Callable[..., int]:
    """A function of arrays that checks the first ones, makes the calls, and returns a status.

    The caller must keep the calls' code alive.
    """
    words = [
        len(inputs),
        *tuning.first_state(any(x.cycles < LIGHT_CYCLES and x.units > 1 for x in calls)),
    ]
    for expected in inputs:
        words += [id(expected.dtype), len(expected.shape), expected.use, *expected.span()]
        words += itertools.chain(*zip(expected.shape, expected.strides, strict=True))
    if any(call.units != 1 for call in calls):
        threads.start_workers()
    return arrays.builtin(_entry, [*words, *records(calls)])


def records(calls: Sequence[Call]) -> list[int]:
    """The calls as words: the most buffers that any has, a record for each, and 0."""
    words = [max([len(call.places) for call in calls], default=0)]
    for code, units, places, cycles in calls:
        words += [code.address, units, len(places), cycles, *itertools.chain(*places)]
    return [*words, 0]


def in_turn(count: int) -> jit.Code:
    """A kernel that makes calls on one thread. After `count` arguments comes their `records`."""
    code = Kernel()

    def call(kernel: Value, buffers: Value, units: Value, _: Value) -> Value:
        return code.call(kernel, "i64", buffers, code.constant("i64", 0), units)

    code.ret(_make_calls(code.table.word(count, "ptr"), lambda i: code.table.word(i, "ptr"), call))
    return jit.compile_functions([code], jit.host())[0]


def _make_calls(words: Value, base: Callable[[Value], Value], call: Callable[..., Value]) -> Value:
    """Follow `records` of at least one call, until they end or a call fails."""
    code = words.code
    buffers = code.scratch("ptr", words.word(0))

    def step(record: Value, _: Value) -> tuple[Value, Sequence[Value]]:
        def locate(k: Value) -> None:
            buffers.set_word(k, base(record.word(k * 2 + 4)).at("i8", record.word(k * 2 + 5)))

        code.loop(0, record.word(2), locate)
        status = call(record.word(0, "ptr"), buffers, record.word(1), record.word(3))
        following = record.at("i64", record.word(2) * 2 + 4)
        return status.equals(0) & following.word(0).differs(0), [following, status]

    return code.repeat([words.at("i64", 1), code.constant("i64", 0)], step)[1]


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    count, zero = code.table.word(0), code.constant("i64", 0)
    #: For each input: its lowest byte, its end and its use.
    spans = code.scratch("i64", count * 3)

    def finish(status: Value) -> None:
        code.ret(code.call("PyLong_FromLongLong", "ptr", status))

    def check_layout(i: Value, record: Value) -> Sequence[Value]:
        array, ndim, use = code.argument(i), record.word(1), record.word(2)
        wrong = array.dtype().differs(record.word(0)) | array.ndim().differs(ndim)
        with code.when(wrong | ((use & WRITTEN).differs(0) & array.is_read_only())):
            finish(i + MISMATCH)

        def check_dim(dim: Value) -> None:
            size, stride = record.word(dim * 2 + 5), record.word(dim * 2 + 6)
            moved = array.stride(dim).differs(stride) & (size > 1)
            with code.when(array.size(dim).differs(size) | moved):
                finish(i + MISMATCH)

        code.each(0, ndim, check_dim)
        first = array.data("i64")
        for word, value in enumerate((first + record.word(3), first + record.word(4), use)):
            spans.set_word(i * 3 + word, value)
        return [record.at("i64", ndim * 2 + 5)]

    def check_overlap(i: Value) -> None:
        low, high, use = (spans.word(i * 3 + word) for word in range(3))

        def against(j: Value) -> None:
            with code.when((low < spans.word(j * 3 + 1)) & (spans.word(j * 3) < high)):
                other = spans.word(j * 3 + 2)
                with code.when((((use | other) & WRITTEN) | (use & other)).differs(0)):
                    finish(zero + OVERLAP)

        code.loop(0, i, against)

    def run(shares_light: Value) -> Value:
        def call(kernel: Value, buffers: Value, units: Value, cycles: Value) -> Value:
            return code.shared_call(kernel, buffers, units, cycles, shares_light)

        return _make_calls(calls, lambda i: code.argument(i).data(), call)

    first_input = code.table.at("i64", 1 + len(tuning.first_state(False)))
    (calls,) = code.each(0, count, check_layout, [first_input])
    code.each(1, count, check_overlap)
    with code.when(calls.word(1).equals(0)):
        finish(zero)
    with code.without_gil():
        status = tuning.emit_tuned(code.table.at("i64", 1), run)
    finish(status)
    return code
