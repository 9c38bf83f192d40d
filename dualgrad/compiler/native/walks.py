"""Reads a strided or broadcast array as if it were contiguous, a stretch at a time.

A walk is a few words: the array's address, its item size, and its runs, from the innermost out.
A run is an extent and a stride, and stands for as many dimensions as follow each other in memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from dualgrad.compiler.native.ir import BYTES, Value

MAX_DIMS = 14
_DATA, _ITEM, _RUNS, _FIRST = range(4)
WALK_WORDS = _FIRST + 2 * MAX_DIMS
#: A copy may write this many bytes past its end.
SLACK = 32


class Walk:
    def __init__(self, words: Value) -> None:
        self.words, self.code = words, words.code

    def data(self) -> Value:
        return self.words.word(_DATA, "ptr")

    def _run(self, number: Value | int) -> tuple[Value, Value]:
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

        def plane(done: Value) -> tuple[Value, Sequence[Value]]:
            """What remains of the two innermost runs."""
            column, row = (first + done) % width, (first + done) // width
            start = self.address_of(row // height, 2)

            def line(row: Value, column: Value, done: Value) -> tuple[Value, Sequence[Value]]:
                source = start.at("i8", row * down + column * across)
                length = (width - column).intrinsic("smin", count - done)
                is_whole = length.equals(count) & across.equals(item)
                found.store(is_whole.select(source, spare))
                with code.when(is_whole ^ True):
                    _copy(spare.at("i8", done * item), source, length, across, item)
                done += length
                return (done < count) & (row + 1 < height), [row + 1, column * 0, done]

            done = code.repeat([row % height, column, done], line)[2]
            return done < count, [done]

        found.store(self.data().at("i8", first * item))
        with code.when(self._is_contiguous() ^ True):
            code.repeat([code.constant("i64", 0)], plane)
        return found.load("ptr")

    def address_of(self, number: Value, inner: int = 0) -> Value:
        """Where an element starts or, with `inner`, a block of that many runs."""

        def outer(run: Value, start: Value, rest: Value) -> Sequence[Value]:
            extent, stride = self._run(run)
            return start.at("i8", rest % extent * stride), rest // extent

        return self.code.each(inner, self.words.word(_RUNS), outer, (self.data(), number))[0]


def copy_bytes(target: Value, source: Value, count: Value) -> None:
    target.code.call("memcpy", "ptr", target, source, count)


def _copy(target: Value, source: Value, count: Value, stride: Value, item: Value) -> None:
    code, is_long = target.code, count >= 8
    in_one, repeats = is_long & stride.equals(item), is_long & stride.equals(0)
    with code.when(in_one):
        copy_bytes(target, source, count * item)

    def copy_as(kind: str) -> None:
        lanes = SLACK // BYTES[kind]
        with code.when(repeats):
            vector = source.load(kind).splat(lanes)
            vectors = count.parts(lanes)
            code.loop(0, vectors, lambda i: target.at(kind, i * lanes).store(vector))
        with code.when(repeats ^ True):
            code.loop(
                0, count, lambda i: target.at(kind, i).store(source.at("i8", i * stride).load(kind))
            )

    with code.when(in_one ^ True):
        for kind in ("i8", "i32", "i64"):
            with code.when(item.equals(BYTES[kind])):
                copy_as(kind)
