"""Native loops that read or write at an index, for which NumPy needs a table of every place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native.elementwise import FUNCTIONS, NATIVE_DTYPES
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, refuse_unless_below, span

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
def _walk(
    whole: Strided, index: Strided, picked: Strided, *, dim: int, action: str, width: int
) -> None:
    """`width` neighbours in the last dimension go at once. They must share their index."""
    size, jump, scalar = whole.shape[dim], whole.strides[dim], whole.scalar
    # Only the index moves along `dim` of the whole.
    strides = [stride * int(d != dim) for d, stride in enumerate(whole.strides)]

    def advance(starts: Sequence[Value], count: Value, lanes: int) -> Sequence[Value]:
        steps = [each[-1] * lanes for each in (strides, index.strides, picked.strides)]

        def step(_: Value, *places: Value) -> Sequence[Value]:
            lane, entry, own = places
            refuse_unless_below(position := entry.load("i64"), size)
            element = lane.at("i8", position * jump)
            if action == "take":
                own.store(element.load(scalar, lanes))
            else:
                element.store(
                    _COMBINE[action](element.load(scalar, lanes), own.load(scalar, lanes))
                )
            return [place.at("i8", by) for place, by in zip(places, steps, strict=True)]

        return count.code.each(0, count, step, starts)

    def visit(*arrays: Strided) -> None:
        count, *inner = arrays[-1].shape
        if inner:
            for i in span(count):
                visit(*[array.at(i) for array in arrays])
            return
        rest = advance([array.start for array in arrays], count // width, width)
        if width > 1:
            advance(rest, count % width, 1)

    visit(replace(whole, shape=picked.shape, strides=strides), index, picked)


def suits(whole: Array, index: Array) -> bool:
    """Whether there are native loops for these dtypes."""
    return whole.dtype in NATIVE_DTYPES and index.dtype == np.int64


def walk(whole: Array, index: Array, picked: Array, dim: int, action: str) -> None:
    """With "take", fill `picked` from `whole`. Otherwise combine it into `whole`, in order."""
    # Broadcasting also refuses any shape that would lead the loops outside an array.
    shape = (*whole.shape[:dim], index.shape[dim], *whole.shape[dim + 1 :])
    index, picked = (x if x.shape == shape else np.broadcast_to(x, shape) for x in (index, picked))
    picked = picked.astype(whole.dtype, copy=False)
    dense = whole.strides[-1] == picked.strides[-1] == whole.itemsize
    width = _WIDTH if dense and dim < whole.ndim - 1 and not index.strides[-1] else 1
    if not _walk(whole, index, picked, dim=dim, action=action, width=width):
        raise IndexError(f"an index is out of range for a dimension of size {whole.shape[dim]}")
