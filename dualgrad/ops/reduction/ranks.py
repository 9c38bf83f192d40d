"""Where the elements of given ranks lie, along the last dimension of an array.

NaN ranks above every number, and the earlier of two equal elements comes first. Only a search for
some of the ranks of 8-byte numbers may find another element in place of an equal one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import BYTES, Value
from dualgrad.native.loops import Strided, Variable, loops, shared, span, when
from dualgrad.ops.indexing import kernels

#: Up to this length, a plain stable sort beats the vectorised sorts and partitions.
_SHORT = 64
#: Up to this many first ranks are best kept in order while the other elements pass by.
_FEW = 16
#: An index takes up this many bits of a word, and its element's key the others.
_INDEX_BITS = 32


def as_native(lanes: Array) -> Array:
    """The same numbers in a dtype that native code can order."""
    if lanes.itemsize >= 4:
        return lanes
    return lanes.astype(np.int32 if lanes.dtype.kind in "biu" else np.float32)


def _rows(lanes: Array) -> Array:
    return as_native(lanes if lanes.ndim == 2 else lanes.reshape(-1, lanes.shape[-1]))


def _take(lanes: Array, index: Array) -> Array:
    return kernels.take(lanes, index, lanes.ndim - 1)


def _key(element: Value, descending: bool) -> Value:
    """An integer of the same size, whose order is the one wanted."""
    key, bits = element, 8 * BYTES[element.scalar]
    if element.is_float:
        top = 2 ** (bits - 1) - 1
        pattern = (element + 0).convert("bitcast", f"i{bits}")  # The sum turns -0.0 into 0.0.
        key = element.differs(element).select(top, pattern ^ (pattern >> bits - 1 & top))
    return key ^ -1 if descending else key


@loops
def _insert(rows: Strided, leaders: Strided, *, descending: bool) -> None:
    """An insertion sort of indices, which drops whatever falls off its end."""
    size, last = rows.shape[1], leaders.shape[1] - 1
    for row in shared(rows.shape[0], size * 4):
        lane, found = rows.at(row), leaders.at(row)
        bar = Variable(_key(lane[0], descending))
        for i in span(size):
            key = _key(lane[i], descending)
            with when((i <= last) | (key < bar.value())):
                end = i.intrinsic("smin", last)
                found[_make_room(lane, found, end, key, descending)] = i
                bar.set(_key(lane[found[end]], descending))


def _make_room(lane: Strided, found: Strided, end: Value, key: Value, descending: bool) -> Value:
    """Move up the indices before `end` that rank after the key, and give the place left free."""

    def move(place: Value) -> tuple[Value, Sequence[Value]]:
        found[place] = before = found[place - 1]
        yields = key < _key(lane[before], descending)
        return yields & (place > 1), [place - cast(yields, "i64")]

    free = Variable(end)
    with when(end > 0):
        free.set(end.code.repeat([end], move)[0])
    return free.value()


@loops
def _pack(rows: Strided, words: Strided, *, descending: bool) -> None:
    for row in shared(rows.shape[0], rows.shape[1] * 2):
        lane, packed = rows.at(row), words.at(row)
        for i in span(rows.shape[1]):
            packed[i] = cast(_key(lane[i], descending), "i64") << _INDEX_BITS | i


def _by_packing(rows: Array, start: int, stop: int, descending: bool) -> Array:
    """Only NumPy's unstable sorts are vectorised. With its index, no key equals another."""
    _pack(rows, words := np.empty(rows.shape, np.int64), descending=descending)
    if stop == start + 1 or 2 * stop <= rows.shape[1]:
        words.partition(stop - 1)
        words = words[:, :stop]
    if stop > start + 1:
        words.sort()
    found = words[:, start:stop]  # A part gets its own memory, so as not to keep the whole alive.
    return np.bitwise_and(found, 2**_INDEX_BITS - 1, found if found.size == rows.size else None)


def _by_mending(rows: Array, start: int, stop: int, descending: bool) -> Array:
    """For keys that leave no room for an index: an unstable sort, whose ties are then ordered."""
    size = rows.shape[1]
    if descending:  # Negating would misplace NaN and the lowest integer.
        return size - 1 - _by_mending(rows[:, ::-1], size - stop, size - start, False)[:, ::-1]
    if size <= _SHORT:
        return rows.argsort(1, "stable")[:, start:stop]
    if 2 * (stop - start) <= size:
        edges = [rank for rank in {start, stop - 1} if 0 < rank < size - 1] or [start]
        found = np.sort(rows.argpartition(edges)[:, start:stop])
        return _take(found, stable_order(_take(rows, found)))
    order, ranked = rows.argsort(), np.sort(rows)
    rises = (ranked[:, 1:] != ranked[:, :-1]) & (ranked[:, :-1] == ranked[:, :-1])
    if not rises.all():
        order[:, 1:] += rises.cumsum(1) << (bits := size.bit_length())
        order.sort()
        order &= (1 << bits) - 1
    return order[:, start:stop]


def of_ranks(lanes: Array, start: int, stop: int, descending: bool = False) -> Array:
    """Where the elements of ranks `start` to `stop` lie."""
    size, shape = lanes.shape[-1], (*lanes.shape[:-1], stop - start)
    if 0 in shape:
        return np.empty(shape, np.int64)
    rows = _rows(lanes)
    if stop <= _FEW:
        _insert(rows, found := np.empty((len(rows), stop), np.int64), descending=descending)
        found = found[:, start:] if start else found
    elif rows.itemsize == 4 and size <= 2**_INDEX_BITS:
        found = _by_packing(rows, start, stop, descending)
    else:
        found = _by_mending(rows, start, stop, descending)
    return found if lanes.ndim == 2 else found.reshape(shape)


def stable_order(lanes: Array) -> Array:
    """The indices that sort."""
    return of_ranks(lanes, 0, lanes.shape[-1])


def of_median(lanes: Array, skip_nan: bool) -> Array:
    """Where the lower median lies or, unless they are skipped, the first NaN."""
    missing, size = lanes != lanes, lanes.shape[-1]
    if not np.count_nonzero(missing):
        return of_ranks(lanes, (size - 1) // 2, (size + 1) // 2)
    count = size - missing.sum(-1, keepdims=True)
    index = _take(stable_order(lanes), np.maximum(count - 1, 0) // 2)
    return index if skip_nan else np.where(count < size, missing.argmax(-1, keepdims=True), index)


@loops
def _longest_run(rows: Strided, orders: Strided, found: Strided) -> None:
    for row in shared(rows.shape[0], rows.shape[1] * 4):
        lane, order = rows.at(row), orders.at(row)
        run, longest, end = (Variable(row.code.constant("i64", 0)) for _ in range(3))
        for i in span(rows.shape[1], 1):
            run.set(lane[order[i]].equals(lane[order[i - 1]]).select(run.value() + 1, 0))
            end.set((run.value() > longest.value()).select(i, end.value()))
            longest.set(longest.value().intrinsic("smax", run.value()))
        found[row] = order[end.value()]


def of_mode(lanes: Array) -> Array:
    """Where the smallest of the most frequent elements last occurs."""
    rows, found = _rows(lanes), np.empty((*lanes.shape[:-1], 1), np.int64)
    _longest_run(rows, stable_order(rows), found.ravel())
    return found
