"""Reads a strided or broadcast array as if it were contiguous, a stretch at a time.

A walk is a few words: the array's address, its item size, and its runs, from the innermost out.
A run is an extent and a stride, and stands for as many dimensions as follow each other in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from dualgrad.native.arrays import ArrayObject, Builtin
from dualgrad.native.ir import BYTES, Value

MAX_DIMS = 14
_DATA, _ITEM, _RUNS, _FIRST = range(4)
WALK_WORDS = _FIRST + 2 * MAX_DIMS
#: A copy may write this many bytes past its end.
SLACK = 32
Pair = tuple[Value, Value]


class Walk:
    def __init__(self, words: Value) -> None:
        self.words, self.code = words, words.code

    def data(self) -> Value:
        return self.words.word(_DATA, "ptr")

    def _run(self, number: Value | int) -> Pair:
        place = self.words.at("i64", number * 2 + _FIRST)
        return place.word(0), place.word(1)

    def start(self, data: Value, item: Value) -> None:
        """Begin as one element."""
        words: list[Value | int] = [data, item, 1, 1, item, 1, 0]
        for word, value in enumerate(words):
            self.words.set_word(word, value)

    def extend(self, extent: Value, stride: Value) -> None:
        """Add the next dimension outwards."""
        runs = self.words.word(_RUNS)
        inner, step = self._run(runs - 1)
        joins = stride.equals(inner * step)
        is_new = inner.differs(1) & (joins ^ True)
        place = self.words.at("i64", is_new.select(runs, runs - 1) * 2 + _FIRST)
        with self.code.when(extent > 1):
            place.set_word(0, is_new.select(extent, inner * extent))
            place.set_word(1, joins.select(step, stride))
            self.words.set_word(_RUNS, is_new.select(runs + 1, runs))

    def _is_contiguous(self) -> Value:
        return self.words.word(_RUNS).equals(1) & self._run(0)[1].equals(self.words.word(_ITEM))

    def fetch(self, first: Value, count: Value, spare: Value) -> Value:
        """The address of `count` elements in order: their own, or else `spare`, with a copy."""
        code, item, found = self.code, self.words.word(_ITEM), self.code.stack("ptr", 1)
        (width, across), (height, down) = self._run(0), self._run(1)

        def piece(done: Value) -> tuple[Value, Sequence[Value]]:
            """Whole lines of the innermost run, as far as the next one goes, or a part of one."""
            column, row, rest = (first + done) % width, (first + done) // width, count - done
            source = self.address_of(row // height, 2).at(
                "i8", row % height * down + column * across
            )
            length = (width - column).intrinsic("smin", rest)
            lines = length.equals(width).select(
                (rest // width).intrinsic("smin", height - row % height), 1
            )
            is_whole = length.equals(count) & across.equals(item)
            found.store(is_whole.select(source, spare))
            with code.when(is_whole ^ True):
                _copy(spare.at("i8", done * item), source, (lines, length), (down, across), item)
            done += lines * length
            return done < count, [done]

        found.store(self.data().at("i8", first * item))
        with code.when(self._is_contiguous() ^ True):
            code.repeat([code.constant("i64", 0)], piece)
        return found.load("ptr")

    def address_of(self, number: Value, inner: int = 0) -> Value:
        """Where an element starts or, with `inner`, a block of that many runs."""

        def outer(run: Value, start: Value, rest: Value) -> Sequence[Value]:
            extent, stride = self._run(run)
            return start.at("i8", rest % extent * stride), rest // extent

        return self.code.each(inner, self.words.word(_RUNS), outer, (self.data(), number))[0]


def broadcast_walks(
    code: Builtin,
    arrays: Sequence[ArrayObject],
    leads: Sequence[Value],
    walks: Sequence[Walk],
    shape: Value,
) -> tuple[Value, Value]:
    """Extend each array's walk over its first `lead` dimensions, and write their common shape.

    Returns that shape's dimensions and elements. It declines if they are empty or do not broadcast.
    """
    ndim = reduce(lambda a, b: a.intrinsic("smax", b), leads)

    def extend(back: Value, items: Value) -> Sequence[Value]:
        size, strides = code.constant("i64", 1), []
        for array, lead in zip(arrays, leads, strict=True):
            own, stride = code.stack("i64", 1), code.stack("i64", 1)
            own.set_word(0, 1)
            stride.set_word(0, 0)
            with code.when(lead >= back), code.when(array.size(lead - back).differs(1)):
                own.store(array.size(lead - back))
                stride.store(array.stride(lead - back))
                code.decline_if(own.word(0).equals(0) | (size.differs(own.word(0)) & (size > 1)))
            size = size.intrinsic("smax", own.word(0))
            strides.append(stride.word(0))
        shape.set_word(ndim - back, size)
        for walk, step in zip(walks, strides, strict=True):
            walk.extend(size, step)
        return [items * size]

    return ndim, code.each(1, ndim + 1, extend, [code.constant("i64", 1)])[0]


def copy_bytes(target: Value, source: Value, count: Value) -> None:
    target.code.call("memcpy", "ptr", target, source, count)


def _copy(target: Value, source: Value, shape: Pair, strides: Pair, item: Value) -> None:
    """Copy a strided matrix to contiguous memory."""
    code, (lines, length), (down, across) = target.code, shape, strides
    size = length * item
    is_dense, repeats = across.equals(item) & (size >= SLACK), across.equals(0)

    def each_line(
        applies: Value, count: Value, move: Callable[[Value, Value, Value], None]
    ) -> None:
        def line(i: Value) -> None:
            to, start = target.at("i8", i * size), source.at("i8", i * down)
            code.loop(0, count, lambda j: move(to, start, j))

        with code.when(applies):
            code.loop(0, lines, line)

    def vector(to: Value, start: Value, j: Value) -> None:
        at = (j * SLACK).intrinsic("smin", size - SLACK)  # The last one overlaps the one before.
        to.at("i8", at).store(start.at("i8", at).load("i8", SLACK))

    def spread(kind: str, to: Value, start: Value, j: Value) -> None:
        to.at("i8", j * SLACK).store(start.load(kind).splat(SLACK // BYTES[kind]))

    def element(kind: str, to: Value, start: Value, j: Value) -> None:
        to.at(kind, j).store(start.at("i8", j * across).load(kind))

    each_line(is_dense, size.parts(SLACK), vector)
    for kind in ("i8", "i32", "i64"):
        with code.when(item.equals(BYTES[kind]) & (is_dense ^ True)):
            each_line(repeats, size.parts(SLACK), partial(spread, kind))
            each_line(repeats ^ True, length, partial(element, kind))
