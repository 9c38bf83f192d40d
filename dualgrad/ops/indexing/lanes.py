"""Searches within each lane of a tensor, whose results are constants to every derivative.

A lane is the elements along one dimension. The functions on arrays here take it to be the last.
In their order, NaN ranks above every number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.elementwise import NATIVE_DTYPES
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, span
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing import kernels
from dualgrad.ops.registry import primitive

#: Up to this length, a plain stable sort beats the vectorised sorts and partitions.
_SHORT = 64


def check_ordered(name: str, input: Tensor) -> None:
    """Refuse complex numbers."""
    if input._data.dtype.kind == "c":
        raise RuntimeError(f"{name}: complex numbers have no order; take abs() or real first")


@primitive(ALONG_DIMS, differentiable=False)
def search_lanes(
    input: Array, dim: int, search: Callable[..., Array], arguments: tuple[Any, ...]
) -> Array:
    """`search(lanes, *arguments)` along a dimension, whose size it may change."""
    if dim == input.ndim - 1:
        return np.ascontiguousarray(search(input, *arguments))
    return np.ascontiguousarray(search(input.swapaxes(dim, -1), *arguments).swapaxes(dim, -1))


def _take(lanes: Array, index: Array) -> Array:
    return kernels.take(lanes, index, lanes.ndim - 1)


def stable_order(lanes: Array) -> Array:
    """The indices that sort. Only NumPy's unstable sort is vectorised, so this mends its ties."""
    size = lanes.shape[-1]
    if size <= _SHORT or lanes.itemsize <= 2:
        return lanes.argsort(-1, "stable")
    order, ranked = lanes.argsort(-1), np.sort(lanes, -1)
    rises = (ranked[..., 1:] != ranked[..., :-1]) & (ranked[..., :-1] == ranked[..., :-1])
    if rises.all():
        return order
    bits = size.bit_length()
    order[..., 1:] += rises.cumsum(-1) << bits
    order.sort(-1)
    return order & ((1 << bits) - 1)


def of_ranks(lanes: Array, start: int, stop: int, descending: bool = False) -> Array:
    """Where the elements of ranks `start` to `stop` lie. The order of all of them is stable."""
    size = lanes.shape[-1]
    if descending:  # Negating would misplace NaN and the lowest integer.
        return size - 1 - of_ranks(lanes[..., ::-1], size - stop, size - start)[..., ::-1]
    if size <= _SHORT or not 0 < 2 * (stop - start) <= size:
        return stable_order(lanes)[..., start:stop]
    edges = [rank for rank in {start, stop - 1} if 0 < rank < size - 1] or [start]
    found = np.sort(lanes.argpartition(edges, -1)[..., start:stop], -1)
    return _take(found, stable_order(_take(lanes, found)))


def of_median(lanes: Array, skip_nan: bool) -> Array:
    """Where the lower median lies or, unless they are skipped, the first NaN."""
    missing, size = lanes != lanes, lanes.shape[-1]
    if not np.count_nonzero(missing):
        return of_ranks(lanes, (size - 1) // 2, (size + 1) // 2)
    count = size - missing.sum(-1, keepdims=True)
    index = _take(stable_order(lanes), np.maximum(count - 1, 0) // 2)
    return index if skip_nan else np.where(count < size, missing.argmax(-1, keepdims=True), index)


def _latest(marks: Array) -> Array:
    """The index of the last mark so far, or 0."""
    return np.maximum.accumulate(marks * np.arange(marks.shape[-1]), -1)


def of_mode(lanes: Array) -> Array:
    """Where the smallest of the most frequent elements last occurs."""
    order = stable_order(lanes)
    ranked, starts = _take(lanes, order), np.zeros(lanes.shape, bool)
    np.not_equal(ranked[..., 1:], ranked[..., :-1], starts[..., 1:])
    seen = np.arange(lanes.shape[-1]) - _latest(starts)
    return _take(order, seen.argmax(-1, keepdims=True))


def running_extreme(lanes: Array, largest: bool) -> Array:
    """The largest or smallest element so far. NaN counts as both."""
    return (np.maximum if largest else np.minimum).accumulate(lanes, -1)


@loops
def _records(rows: Strided, places: Strided, *, largest: bool) -> None:
    def scan(lane: Strided, found: Strided) -> None:
        def step(i: Value, best: Value, place: Value) -> list[Value]:
            new = lane[i]
            wins = (new >= best if largest else new <= best) | new.differs(new)
            found[i] = place = wins.select(i, place)
            return [wins.select(new, best), place]

        (length,) = lane.shape
        length.code.loop(0, length, step, [lane[0], length * 0])

    for row in span(rows.shape[0]):
        scan(rows.at(row), places.at(row))


def of_running_extreme(lanes: Array, largest: bool) -> Array:
    """Where `running_extreme` last occurred."""
    if lanes.size > 16 * _SHORT and lanes.dtype in NATIVE_DTYPES and lanes.dtype.kind != "b":
        rows = lanes.reshape(-1, lanes.shape[-1])
        _records(rows, places := np.empty(rows.shape, np.int64), largest=largest)
        return places.reshape(lanes.shape)
    return _latest((lanes == running_extreme(lanes, largest)) | (lanes != lanes))
