"""Kernels that are written as plain loops, and run as native code for arrays of any size.

They serve primitives whose index work would take NumPy dozens of passes. The function runs once
for each set of dtypes and ranks, to write the code: its numbers are `Value`s, and the body of each
`for` over a `span` runs one time. Every index into a `Strided` is checked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from operator import add, mul
from typing import Any

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native import arrays, jit, threads
from dualgrad.native.elementwise import NATIVE_DTYPES, cast
from dualgrad.native.ir import BYTES, Value, scalar_of
from dualgrad.native.kernel import Kernel

#: How a kernel ends: as written, by refusing its data, or by a fault of its own.
_FINISHED, _REFUSED, _FAULTY = range(3)
#: The words of a job, which a kernel gets as its table.
_END, _UNITS, _CYCLES, _ARGUMENTS = range(4)
#: The words of the table that describes a kernel. Each argument has a kind of two words.
_CODE, _COUNT, _KINDS = range(3)
#: An array's kind is its dtype and rank. A number's is its type and one of these.
_NUMBERS = {int: -1, float: -2}
#: How many indices `together` takes at once.
LANES = 8
#: Keeps the code that a branch leads to out of the loop's way.
_SELDOM = '!{!"branch_weights", i32 1, i32 100000}'

_Kind = tuple[Any, int]


def _end_if(condition: Value, end: int) -> None:
    code = condition.code
    ending, going_on = code.new_block(), code.new_block()
    code.write(f"br {condition.any()}, label %{ending}, label %{going_on}, !prof {_SELDOM}")
    code.enter(ending)
    code.parameters[0].set_word(_END, end)
    code.ret(0)
    code.write("unreachable")
    code.enter(going_on)


@dataclass(frozen=True)
class Strided:
    """An array inside a kernel. `x.at(i)` is a row, and `x[i]` an element of a vector.

    An index may be a vector, as from `together`. The elements are then vectors too.
    """

    array: arrays.ArrayObject
    start: Value
    scalar: str
    shape: list[Value]
    strides: list[Value]
    #: After a vector index, how many bytes from `start` each lane lies.
    offsets: Sequence[Value] = ()

    def at(self, index: Value | int) -> Strided:
        _end_if(self.shape[0].compare("ule", index), _FAULTY)
        row, jump = replace(self, shape=self.shape[1:], strides=self.strides[1:]), self.strides[0]
        if isinstance(index, int) or index.lanes == 1:
            return replace(row, start=self.start.at("i8", jump * index))
        own = [index.lane(i) * jump for i in range(index.lanes)]
        return replace(row, offsets=[*map(add, own, self.offsets)] or own)

    def merged(self, start: int, stop: int | None = None) -> Strided:
        """Of a contiguous array: with the dimensions from `start` to `stop` as one."""
        _end_if(self.array.is_contiguous() ^ True, _FAULTY)
        one = self.start.code.constant("i64", 1)
        rest = slice(len(self.shape) if stop is None else stop, None)
        size, step = (
            functools.reduce(mul, x, one) for x in (self.shape[start:stop], self.shape[rest])
        )
        strides = [*self.strides[:start], step * BYTES[self.scalar], *self.strides[rest]]
        return replace(self, shape=[*self.shape[:start], size, *self.shape[rest]], strides=strides)

    def transposed(self) -> Strided:
        """With the dimensions in reverse."""
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def broadcast(self, shape: Sequence[Value]) -> Strided:
        """Repeated along the dimensions of size 1, to fill a shape of as many."""
        strides = []
        for own, size, stride in zip(self.shape, shape, self.strides, strict=True):
            _end_if(own.differs(size) & own.differs(1), _FAULTY)
            strides.append(own.equals(1).select(0, stride))
        return replace(self, shape=list(shape), strides=strides)

    def _places(self) -> list[Value]:
        assert not self.shape
        return [self.start.at("i8", offset) for offset in self.offsets] or [self.start]

    def value(self) -> Value:
        """Of one element."""
        return self.start.code.vector([place.load(self.scalar) for place in self._places()])

    def set(self, value: Value) -> None:
        assert value.scalar == self.scalar and value.lanes in (1, len(self.offsets))
        for i, place in enumerate(self._places()):
            place.store(value.lane(i))

    def add(self, value: Value) -> None:
        """`+=`, with one check where that takes two."""
        self.set(self.value() + value)

    def __getitem__(self, index: Value | int) -> Value:
        return self.at(index).value()

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.at(index).set(value)


def span(stop: Value, start: Value | int = 0) -> Iterator[Value]:
    """`range`."""
    code = stop.code
    first = code.matched(stop, start)[1]
    with when(first < stop):
        before, (body, last, after) = code.block, (code.new_block() for _ in range(3))
        code.write(f"br label %{body}")
        code.enter(body)
        index = code.emit("i64", 1, f"phi i64 [{first.name}, %{before}], [%{last}.next, %{last}]")
        yield index
        code.write(f"br label %{last}")
        code.enter(last)
        code.write(f"%{last}.next = add {index}, 1")
        code.write(
            f"br {Value(code, 'i64', 1, f'%{last}.next') < stop}, label %{body}, label %{after}"
        )
        code.enter(after)


def shared(stop: Value, cycles: Value) -> Iterator[Value]:
    """`span`, divided among the threads if its turns, of about `cycles` each, are work enough.

    All of a kernel's writes must be inside it, and no turn may touch what another one writes.
    """
    job, first, last = stop.code.parameters
    with when(last < 0):  # The first call only learns how much there is to do.
        job.set_word(_UNITS, stop)
        job.set_word(_CYCLES, stop * cycles)
        stop.code.ret(0)
    return span(last, first)


def together(stop: Value, cycles: Value | None = None) -> Iterator[Value]:
    """`range`, a vector of `LANES` indices at a time. With `cycles` for each vector it is `shared`.

    A last vector that is short of indices repeats its last one.
    """
    code, groups = stop.code, stop.parts(LANES)
    lanes = code.vector([code.constant("i64", i) for i in range(LANES)])
    for group in span(groups) if cycles is None else shared(groups, cycles):
        yield (group * LANES + lanes).intrinsic("smin", stop - 1)


def sum_over(indices: Value, terms: Value) -> Value:
    """The sum of a vector's lanes, with each of the indices from `together` counted once."""
    before = indices.shuffle([LANES, *range(LANES - 1)], indices - 1)
    return indices.differs(before).select(terms, 0).folded(add)


def when(condition: Value) -> AbstractContextManager[None]:
    """`if`."""
    return condition.code.when(condition)


class Variable:
    """A number or a vector that a loop changes."""

    def __init__(self, initial: Value) -> None:
        self._type = initial.scalar, initial.lanes
        self._place = initial.code.stack(*self._type)
        self.set(initial)

    def value(self) -> Value:
        return self._place.load(*self._type)

    def set(self, value: Value) -> None:
        assert (value.scalar, value.lanes) == self._type
        self._place.store(value)

    def add(self, value: Value) -> None:
        self.set(self.value() + value)


def filled(number: float, like: Strided, lanes: int = 1) -> Value:
    """A constant in the dtype of an array."""
    return like.start.code.constant(like.scalar, number).splat(lanes)


def converted(value: Value, like: Strided) -> Value:
    """A number in the dtype of an array."""
    return cast(value, like.scalar)


def refuse_unless_below(index: Value, size: Value) -> None:
    """End the kernel unless `0 <= index < size`."""
    _end_if(size.compare("ule", index), _REFUSED)


def _entry() -> arrays.Builtin:
    """Runs the kernel that its table describes, or passes on arguments of other kinds."""
    code = arrays.Builtin()
    job, kernel = code.scratch("i64", code.count + _ARGUMENTS), code.table.word(_CODE, "ptr")
    code.pass_on_if(code.count.differs(code.table.word(_COUNT)))
    for position in span(code.count):
        argument, place = code.argument(position), job.at("i64", position + _ARGUMENTS)
        kind, rank = (code.table.word(2 * position + _KINDS + i) for i in range(2))
        with when(rank >= 0):
            code.pass_on_if(code.is_array(argument) ^ True)
            code.pass_on_if(argument.dtype().differs(kind) | argument.ndim().differs(rank))
            place.store(argument.pointer)
        own_type = argument.pointer.at("i8", object.__basicsize__ - 8).load("i64")
        code.pass_on_if((rank < 0) & own_type.differs(kind))
        with when(rank.equals(_NUMBERS[float])):
            place.store(code.call("PyFloat_AsDouble", "double", argument.pointer))
        with when(rank.equals(_NUMBERS[int])):
            overflow = code.stack("i32", 1)
            place.store(
                code.call("PyLong_AsLongLongAndOverflow", "i64", argument.pointer, overflow)
            )
            code.decline_if(overflow.load("i32").differs(0))
    job.set_word(_END, _FINISHED)
    job.set_word(_UNITS, 0)
    with code.without_gil():
        code.call(kernel, "i64", job, code.constant("i64", 0), code.constant("i64", -1))
    with when(job.word(_UNITS) > 0):
        code.run(kernel, job, job.word(_UNITS), job.word(_CYCLES))
    code.decline_if(job.word(_END).equals(_FAULTY))
    code.ret(code.call("PyBool_FromLong", "ptr", cast(job.word(_END).equals(_FINISHED), "i64")))
    return code


def _kind_of(argument: object) -> _Kind | None:
    if type(argument) is np.ndarray and argument.dtype in NATIVE_DTYPES:
        return np.dtype(argument.dtype.name), argument.ndim
    return (type(argument), _NUMBERS[type(argument)]) if type(argument) in _NUMBERS else None


def _argument(job: Value, position: int, kind: Any, rank: int) -> Strided | Value:
    if rank < 0:
        return job.word(position, "i64" if kind is int else "double")
    array = arrays.ArrayObject(job.word(position, "ptr"))
    shape, strides = ([*map(field, range(rank))] for field in (array.size, array.stride))
    return Strided(array, array.data(), scalar_of(kind), shape, strides)


class _Variants:
    """A kernel's code for each kind of arguments so far. Each passes others on to the next."""

    def __init__(self, write: Callable[..., None], **options: Hashable) -> None:
        self._write = functools.partial(write, **options)
        self._known: dict[tuple[_Kind, ...], Callable[..., bool | None]] = {}
        self.call: Callable[..., bool | None] = self._add

    def _add(self, *arguments: Any) -> bool | None:
        kinds = tuple(filter(None, map(_kind_of, arguments)))
        if len(kinds) < len(arguments):
            return None
        if kinds not in self._known:
            code = Kernel()
            self._write(*[_argument(code.table, i, *k) for i, k in enumerate(kinds, _ARGUMENTS)])
            code.ret(0)
            (compiled,) = jit.compile_functions([code], jit.host())
            threads.start_workers()
            table = [compiled.address, len(kinds), *[n for k, rank in kinds for n in (id(k), rank)]]
            self.call = self._known[kinds] = arrays.builtin(_entry, table, compiled, self.call)
        # Native code knows a dtype by its identity, and NumPy can make equal ones.
        pairs = zip(arguments, kinds, strict=True)
        return self._known[kinds](*[x if rank < 0 else x.view(kind) for x, (kind, rank) in pairs])


def loops(write: Callable[..., None]) -> Callable[..., bool]:
    """Make a function of arrays and numbers, and of keywords to compile for.

    It is false if it refused them. It must write only to arrays that its caller has just made.
    """
    variants = functools.cache(functools.partial(_Variants, write))

    @functools.wraps(write)
    def run(*arguments: Array | float, **options: Hashable) -> bool:
        if (is_finished := variants(**options).call(*arguments)) is None:
            shapes = [x.shape if type(x) is np.ndarray else x for x in arguments]
            raise AssertionError(
                f"{write.__name__}: the kernel does not fit its arguments, {shapes}"
            )
        return is_finished

    return run
