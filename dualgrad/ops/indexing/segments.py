"""Reducing consecutive runs of slices."""

from __future__ import annotations

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_matrix, resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Scalar
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, Variable, filled, loops, refuse_unless_below, span, when
from dualgrad.ops import promotion
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.indexing.gather import shaped
from dualgrad.ops.indexing.kernels import all_below
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.indexing.scatter import combination
from dualgrad.ops.indexing.updates import Update, identity
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.splitting import along, existing_dim, subscript


def _segments(data: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int) -> Tensor:
    """Whichever of the two was given, in `int64`."""
    given = offsets if lengths is None else lengths
    if given is None or (lengths is not None and offsets is not None):
        raise RuntimeError("segment_reduce: pass one of lengths and offsets")
    shape, outer = given._data.shape, data._data.shape[:axis]
    if not shape or shape[:-1] != outer or given.dtype.category is not dtypes.Category.INTEGER:
        raise RuntimeError(
            f"segment_reduce: the segments must be integers along a last dim that follows the "
            f"data's {outer}, got {given.dtype} of shape {shape}"
        )
    if lengths is None and not shape[-1]:
        raise RuntimeError("segment_reduce: offsets needs one entry more than there are segments")
    return promotion.convert(given, dtypes.int64)


@loops
def _count_edges(edges: Strided, counts: Strided, first: Value) -> None:
    (_, total), (_, size) = edges.shape, counts.shape
    for n in span(edges.shape[0]):
        done = Variable(filled(0, counts))
        for passed in span(total + 1):
            start, end = done.value(), Variable(size)
            with when(passed < total):
                end.set(edges.at(n)[passed])
            refuse_unless_below(end.value() - start, size - start + 1)
            for i in span(end.value(), start):
                counts.at(n)[i] = passed + first
            done.set(end.value())


def edges_passed(edges: Array, size: int, first: int = 0) -> Array | None:
    """For each of `size` places, `first` plus how many of a lane's edges are there or before.

    None unless the edges rise from 0 to at most `size`.
    """
    rows = edges.reshape(as_matrix(edges.shape))
    counts = np.empty((len(rows), size), np.int64)
    return counts.reshape(*edges.shape[:-1], size) if _count_edges(rows, counts, first) else None


def _slots(segments: Array, size: int, are_lengths: bool, unsafe: bool) -> Array:
    """The segment of each slice, from 1. Those outside all go to a spare slot at either end."""
    edges = np.add.accumulate(segments, -1) if are_lengths else segments
    if unsafe:
        edges = np.maximum.accumulate(edges.clip(0, size), -1)
    slots = edges_passed(edges, size, int(are_lengths))
    must_fill = are_lengths and not unsafe
    if slots is None or (must_fill and not all_below(slots, edges.shape[-1] + 1)):
        if ((segments if are_lengths else np.diff(segments)) < 0).any():
            raise RuntimeError("segment_reduce: no segment may have a negative length")
        raise RuntimeError(f"segment_reduce: the segments must fit the {size} slices of the data")
    return slots


@operator()
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Scalar | None = None,
) -> Tensor:
    """The "sum", "mean", "prod", "max" or "min" of consecutive segments along an axis.

    Segments are given by their `lengths`, or by the `offsets` of their starts and of the last end.
    Each reduction starts from `initial`. `unsafe` skips the check of the segments.
    """
    if indices is not None:
        raise RuntimeError("segment_reduce: pass lengths or offsets; index_reduce() takes indices")
    if not data.is_floating_point():
        raise RuntimeError(f"segment_reduce: expected floating-point data, got {data.dtype}")
    combine = combination("segment_reduce", reduce, data)
    axis = existing_dim("segment_reduce", data, axis)
    segments, shape = _segments(data, lengths, offsets, axis), data._data.shape
    count, trailing = segments._data.shape[-1] - (lengths is None), (1,) * (len(shape) - axis - 1)
    slot = search_lanes(segments, axis, _slots, (shape[axis], lengths is not None, bool(unsafe)))
    slots = _full(resized(shape, axis, count + 2), identity(combine, data.dtype), data.dtype)
    index = shaped(slot, shape[: axis + 1] + trailing)
    update = Update(slots, index, data, axis, "sum" if combine == "mean" else combine)
    result = subscript(update.result(slots), along(axis, slice(1, -1)))
    if initial is not None and combine in ("amax", "amin"):
        return where(result < initial if combine == "amax" else result > initial, initial, result)
    if initial is not None:
        result = result * initial if combine == "prod" else result + initial
    if combine != "mean":
        return result
    sizes = (segments.diff() if lengths is None else segments).reshape(
        *shape[:axis], count, *trailing
    )
    return result / (sizes if initial is None else sizes.maximum(1))
