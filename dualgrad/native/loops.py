"""Kernels that are written as plain loops, and run as native code for arrays of any size.

They serve primitives whose index work would take NumPy dozens of passes. The function runs once
for each set of dtypes and ranks, to write the code: its numbers are `Value`s, and the body of each
`for` over a `span` runs one time. Every access to an array is checked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from operator import attrgetter, mul
from typing import NoReturn

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native import arrays
from dualgrad.native.elementwise import NATIVE_DTYPES, cast
from dualgrad.native.ir import BYTES, Function, Value, scalar_of

#: The blocks in which a kernel ends: as written, by refusing its data, or by a fault of its own.
_FINISHED, _REFUSED, _FAULTY = _ENDS = ("finished", "refused", "faulty")
_KIND = attrgetter("dtype", "ndim")


def _jump(code: Function, block: str, then: str | None = None) -> None:
    code.write(f"br label %{block}")
    code.enter(then or code.new_block())


def _end_if(condition: Value, end: str) -> None:
    with when(condition):
        _jump(condition.code, end)


@dataclass(frozen=True)
class Strided:
    """An array inside a kernel. `x.at(i)` is a row, and `x[i]` an element of a vector."""

    array: arrays.ArrayObject
    start: Value
    scalar: str
    shape: list[Value]
    strides: list[Value]

    def at(self, index: Value | int) -> Strided:
        _end_if(self.shape[0].compare("ule", index), _FAULTY)
        start = self.start.at("i8", self.strides[0] * index)
        return Strided(self.array, start, self.scalar, self.shape[1:], self.strides[1:])

    def merged(self, dim: int) -> Strided:
        """Of a contiguous array: with the dimensions from `dim` on as one."""
        _end_if(self.array.is_contiguous() ^ True, _FAULTY)
        size = functools.reduce(mul, self.shape[dim:], self.start.code.constant("i64", 1))
        strides = [*self.strides[:dim], size.code.constant("i64", BYTES[self.scalar])]
        return Strided(self.array, self.start, self.scalar, [*self.shape[:dim], size], strides)

    def value(self) -> Value:
        """Of one element."""
        assert not self.shape
        return self.start.load(self.scalar)

    def set(self, value: Value) -> None:
        assert not self.shape and value.scalar == self.scalar
        self.start.store(value)

    def add(self, value: Value) -> None:
        """`+=`, with one check where that takes two."""
        self.set(self.value() + value)

    def __getitem__(self, index: Value | int) -> Value:
        return self.at(index).value()

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.at(index).set(value)


def span(stop: Value) -> Iterator[Value]:
    """`range`."""
    code = stop.code
    counter, test = code.stack("i64", 1), code.new_block()
    counter.set_word(0, 0)
    _jump(code, test, test)
    with when((index := counter.word(0)) < stop):
        yield index
        counter.set_word(0, index + 1)
        _jump(code, test)


def when(condition: Value) -> AbstractContextManager[None]:
    """`if`."""
    return condition.code.when(condition)


def converted(value: Value, like: Strided) -> Value:
    """A number in the dtype of an array."""
    return cast(value, like.scalar)


def refuse_unless_below(index: Value, size: Value) -> None:
    """End the kernel unless `0 <= index < size`."""
    _end_if(size.compare("ule", index), _REFUSED)


def loops(write: Callable[..., None]) -> Callable[..., bool]:
    """Make a function of arrays, and of keywords to compile for. It is false if it refused them.

    It must write only to arrays that its caller has just made.
    """

    def faulty(*given: object) -> NoReturn:
        shapes = [x.shape if type(x) is np.ndarray else type(x).__name__ for x in given]
        raise AssertionError(f"{write.__name__}: the kernel does not fit its arguments, {shapes}")

    @functools.cache
    def compiled(
        kinds: tuple[tuple[np.dtype[np.generic], int], ...], **options: Hashable
    ) -> Callable[..., bool]:
        assert all(dtype in NATIVE_DTYPES for dtype, _ in kinds), kinds

        def emit() -> arrays.Builtin:
            code, arguments = arrays.Builtin(), []
            for position, (dtype, ndim) in enumerate(kinds):
                code.pass_on_if(code.is_array(array := code.argument(position)) ^ True)
                layout = ([*map(field, range(ndim))] for field in (array.size, array.stride))
                arguments.append(Strided(array, array.data(), scalar_of(dtype), *layout))
            end, last = code.stack("i64", 1), code.new_block()
            with code.without_gil():
                write(*arguments, **options)
                _jump(code, _FINISHED, _FINISHED)
                for number, following in enumerate([*_ENDS[1:], last]):
                    end.set_word(0, number)
                    _jump(code, last, following)
            code.pass_on_if(end.word(0).equals(_ENDS.index(_FAULTY)))
            is_finished = cast(end.word(0).equals(_ENDS.index(_FINISHED)), "i64")
            code.ret(code.call("PyBool_FromLong", "ptr", is_finished))
            return code

        return arrays.builtin(emit, [], otherwise=faulty)

    @functools.wraps(write)
    def run(*arguments: Array, **options: Hashable) -> bool:
        return compiled(tuple(map(_KIND, arguments)), **options)(*arguments)

    return run
