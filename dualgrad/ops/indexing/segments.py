"""Reducing consecutive runs of slices."""

from __future__ import annotations

from dualgrad.core import dtypes
from dualgrad.core.shapes import resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Scalar
from dualgrad.ops.checks import require
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.indexing.scatter import combination
from dualgrad.ops.indexing.searching import count_below
from dualgrad.ops.indexing.updates import Update, identity
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.splitting import existing_dim


def _bounds(
    data: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int, unsafe: bool
) -> Tensor:
    """Where each segment starts, and where the last one ends."""
    given = offsets if lengths is None else lengths
    if given is None or (lengths is not None and offsets is not None):
        raise RuntimeError("segment_reduce: pass one of lengths and offsets")
    fits = given.ndim == axis + 1 and given.shape[:-1] == data.shape[:axis]
    if not fits or given.dtype.category is not dtypes.Category.INTEGER:
        raise RuntimeError(
            f"segment_reduce: the segments must be integers along a last dim that follows the "
            f"data's {data._data.shape[:axis]}, got {given.dtype} of shape {given._data.shape}"
        )
    bounds, size = given.long(), data.shape[axis]
    if lengths is not None:
        bounds = cat([bounds.new_zeros((*bounds.shape[:-1], 1)), bounds.cumsum(-1)], -1)
    elif not bounds.shape[-1]:
        raise RuntimeError("segment_reduce: offsets needs one entry more than there are segments")
    if not unsafe:
        message = "segment_reduce: no segment may have a negative length"
        require(bounds[..., 1:] >= bounds[..., :-1], RuntimeError, message)
        inside = (bounds >= 0) & (bounds <= size) if lengths is None else bounds[..., -1] == size
        message = f"segment_reduce: the segments must fit the {size} slices along axis {axis}"
        require(inside, RuntimeError, message)
    return bounds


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
    bounds = _bounds(data, lengths, offsets, axis, unsafe)
    trailing = (..., *[None] * (data.ndim - axis - 1))
    slot = count_below(bounds, iota(data.shape[axis]).expand(data.shape[: axis + 1]), True)
    # The slices outside all segments go to a spare slot at either end.
    count = bounds.shape[-1] - 1
    slots = data.new_full(resized(data.shape, axis, count + 2), identity(combine, data.dtype))
    update = Update(slots, slot[trailing], data, axis, "sum" if combine == "mean" else combine)
    result = update.result(slots).narrow(axis, 1, count)
    if initial is not None and combine in ("amax", "amin"):
        return where(result < initial if combine == "amax" else result > initial, initial, result)
    if initial is not None:
        result = result * initial if combine == "prod" else result + initial
    if combine != "mean":
        return result
    sizes = (bounds[..., 1:] - bounds[..., :-1])[trailing]
    return result / (sizes if initial is None else sizes.maximum(1))
