"""Reducing consecutive runs of slices."""

from __future__ import annotations

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Scalar
from dualgrad.ops import promotion
from dualgrad.ops.indexing.gather import expanded
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.indexing.scatter import combination
from dualgrad.ops.indexing.updates import Update, identity
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.splitting import along, existing_dim, subscript
from dualgrad.ops.shape.views import _reshape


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


def _slots(segments: Array, size: int, are_lengths: bool, unsafe: bool) -> Array:
    """The segment of each slice, from 1. Those outside all go to a spare slot at either end."""
    *outer, count = segments.shape
    edges = np.zeros((*outer, count + 2 + are_lengths), np.int64)
    edges[..., 1 + are_lengths : -1] = np.add.accumulate(segments, -1) if are_lengths else segments
    edges[..., -1] = size
    if unsafe:
        edges = np.maximum.accumulate(np.minimum(edges, size), -1)
    sizes = edges[..., 1:] - edges[..., :-1]
    left_over = are_lengths and not unsafe and np.count_nonzero(sizes[..., -1])
    if left_over or np.count_nonzero(sizes < 0):
        if (sizes[..., 1:-1] < 0).any():
            raise RuntimeError("segment_reduce: no segment may have a negative length")
        raise RuntimeError(f"segment_reduce: the segments must fit the {size} slices of the data")
    return (np.arange(sizes.size) % sizes.shape[-1]).repeat(sizes.ravel()).reshape(*outer, size)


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
    start = promotion.convert(identity(combine, data.dtype), data.dtype)
    slots = expanded(start, resized(shape, axis, count + 2))
    index = _reshape(slot, shape[: axis + 1] + trailing)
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
