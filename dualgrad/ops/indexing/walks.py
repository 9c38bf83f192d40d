"""Native loops that read or write at an index, for which NumPy needs a table of every place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import mul

from dualgrad.native.elementwise import FUNCTIONS
from dualgrad.native.ir import BYTES, Value
from dualgrad.native.loops import Strided, loops, refuse_unless_below, shared, span

#: The elements in one vector.
_WIDTH = 8
_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "put": lambda old, new: new,
    "sum": FUNCTIONS["add"][1],
    "prod": FUNCTIONS["mul"][1],
    "amax": FUNCTIONS["maximum"][1],
    "amin": FUNCTIONS["minimum"][1],
}


@loops
def walk(whole: Strided, index: Strided, picked: Strided, *, dim: int, action: str) -> None:
    """With "take", fill `picked` from `whole`. Otherwise combine it into `whole`, in order."""
    size, jump, scalar = whole.shape[dim], whole.strides[dim], whole.scalar
    shape = [*whole.shape[:dim], index.shape[dim], *whole.shape[dim + 1 :]]
    # Only the index moves along `dim` of the whole.
    strides = [stride * int(d != dim) for d, stride in enumerate(whole.strides)]
    lanes = replace(whole, shape=shape, strides=strides)
    arrays = lanes, index.broadcast(shape), picked.broadcast(shape)
    steps = [array.strides[-1] for array in arrays]

    def element(lane: Value, entry: Value) -> Value:
        refuse_unless_below(position := entry.load("i64"), size)
        return lane.at("i8", position * jump)

    def move(width: int, lane: Value, entry: Value, own: Value) -> None:
        place = element(lane, entry)
        if action == "take":
            own.store(place.load(scalar, width))
        else:
            place.store(_COMBINE[action](place.load(scalar, width), own.load(scalar, width)))

    def collect(width: int, lane: Value, entry: Value, own: Value) -> None:
        """Take elements from anywhere, and store them at once."""
        found = []
        for _ in range(width):
            found.append(element(lane, entry).load(scalar))
            lane, entry = lane.at("i8", steps[0]), entry.at("i8", steps[1])
        own.store(own.code.vector(found))

    def advance(
        starts: Sequence[Value], count: Value, width: int, work: Callable[..., None] = move
    ) -> Sequence[Value]:
        jumps = [step * width for step in steps]

        def step(_: Value, *places: Value) -> Sequence[Value]:
            work(width, *places)
            return [place.at("i8", by) for place, by in zip(places, jumps, strict=True)]

        return count.code.each(0, count // width, step, starts)

    def along_row(starts: Sequence[Value], count: Value) -> None:
        is_dense = [step.equals(BYTES[scalar]) for step in steps]
        ways = [(is_dense[0] & is_dense[2] & steps[1].equals(0), move)]  # They share their index.
        for suits, work in ways + [(is_dense[2], collect)] * (action == "take"):
            rest = suits.select(count % _WIDTH, count)
            starts, count = advance(starts, count - rest, _WIDTH, work), rest
        advance(starts, count, 1)

    def visit(*parts: Strided) -> None:
        if len(parts[0].shape) == 1:
            along_row([part.start for part in parts], parts[0].shape[0])
            return
        for i in span(parts[0].shape[0]):
            visit(*[part.at(i) for part in parts])

    if len(shape) == 1 or (dim == 0 and action != "take"):
        visit(*arrays)
        return
    cycles = functools.reduce(mul, shape[1:])
    for i in shared(shape[0], steps[1].equals(0).select(cycles // 4, cycles * 2)):
        visit(*[array.at(i) for array in arrays])
