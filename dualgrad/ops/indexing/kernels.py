"""Reading and updating arrays at an index along one dimension, laid out as `gather.py` says."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dualgrad.core.shapes import resized
from dualgrad.core.types import Array, Shape
from dualgrad.ops.indexing import walks

#: The ways to combine a value with the element that it is written to.
UFUNCS: dict[str, np.ufunc]
UFUNCS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
#: This many elements cost less to copy, or to keep, than the calls that would avoid it.
_FEW = 1024


def extremes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest element, or NaN. On a few, NumPy's reductions take far longer."""
    return array.item(array.argmin()), array.item(array.argmax())


def _is_vector(index: Array, dim: int) -> bool:
    """Whether the index picks whole slices."""
    return bool(index.size == index.shape[dim] > 0)


def _key(shape: Shape, index: Array, dim: int) -> tuple[Array | slice, ...]:
    """NumPy's spelling of the elements that an index picks."""
    if _is_vector(index, dim):
        return (*[slice(None)] * dim, index.reshape(-1))
    sizes, trailing = resized(shape, dim, 0), range(len(shape) - 1, -1, -1)
    grid = [np.arange(n).reshape(n, *[1] * d) for n, d in zip(sizes, trailing, strict=True)]
    return (*grid[:dim], index, *grid[dim + 1 :])


def _lanes(shape: Shape, dim: int) -> tuple[Array, Array | None]:
    """Where each lane starts in the flat order, and the step along it unless that is 1."""
    before, after = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    starts = np.arange(before)[:, None] * (shape[dim] * after) + np.arange(after)
    return starts.reshape(resized(shape, dim, 1)), None if after == 1 else np.array(after)


_cached_lanes = functools.lru_cache(128)(_lanes)


def _flat(array: Array, index: Array, dim: int) -> Array:
    """The picked elements' places in the flat order, which is the index NumPy is fastest with."""
    shape = array.shape
    starts, step = (_cached_lanes if 0 < array.size <= _FEW * shape[dim] else _lanes)(shape, dim)
    return starts + (index if step is None else index * step)


def take(input: Array, index: Array, dim: int) -> Array:
    """The elements that the index picks."""
    # NumPy is faster only where it can copy runs of elements.
    if index.size > _FEW and not _is_vector(index, dim) and walks.suits(input, index):
        result = np.empty(resized(input.shape, dim, index.shape[dim]), input.dtype)
        walks.walk(input, index, result, dim, "take")
        return result
    if input.size > _FEW and not input.flags.c_contiguous:  # `ndarray.take` would copy it all.
        return np.ascontiguousarray(input[_key(input.shape, index, dim)])
    if input.ndim == 1 or _is_vector(index, dim):
        return input.take(index.ravel(), dim)
    return input.take(_flat(input, index, dim))


def update(target: Array, index: Array, values: Array, dim: int, combine: str) -> Array:
    """Write into `target`, combining as `UFUNCS` says or, for "put", letting the last write win."""
    if not values.size:
        return target
    whole_slices = combine == "put" and _is_vector(index, dim)
    if values.size > _FEW and not whole_slices and walks.suits(target, index):
        unshared = values.copy() if np.may_share_memory(target, values) else values
        walks.walk(target, index, unshared, dim, combine)
        return target
    key: Any  # NumPy's annotations leave out the slices that `ufunc.at` takes.
    if target.ndim == 1:
        view, key = target, index
    elif whole_slices or not target.flags.c_contiguous:
        view, key = target, _key(target.shape, index, dim)
    else:
        view, key, values = target.ravel(), _flat(target, index, dim).ravel(), values.reshape(-1)
    if combine == "put":
        view[key] = values
    else:
        UFUNCS[combine].at(view, key, values)
    return target
