"""Reading and updating arrays at an index along one dimension, laid out as `gather.py` says."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dualgrad.core.shapes import resized
from dualgrad.core.types import Array, Shape

#: The ways to combine a value with the element that it is written to.
UFUNCS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _is_vector(index: Array, dim: int) -> bool:
    """Whether the index picks whole slices."""
    return bool(index.size == index.shape[dim] > 0)


def _key(shape: Shape, index: Array, dim: int) -> tuple[Any, ...]:
    """NumPy's spelling of the elements that an index picks."""
    if _is_vector(index, dim):
        return (*[slice(None)] * dim, index.reshape(-1))
    sizes, trailing = resized(shape, dim, 0), range(len(shape) - 1, -1, -1)
    grid = [np.arange(n).reshape(n, *[1] * d) for n, d in zip(sizes, trailing, strict=True)]
    return (*grid[:dim], index, *grid[dim + 1 :])


def _lane_starts(shape: Shape, dim: int) -> Array:
    before, after = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    starts = np.arange(before)[:, None] * (shape[dim] * after) + np.arange(after)
    return starts.reshape(resized(shape, dim, 1))


_cached_lane_starts = functools.lru_cache(128)(_lane_starts)


def _flat(array: Array, index: Array, dim: int) -> Array:
    """The picked elements' places in the flat order, which is the index NumPy is fastest with."""
    shape = array.shape
    if len(shape) == 1:
        return index
    starts = _cached_lane_starts if 0 < array.size <= 1024 * shape[dim] else _lane_starts
    after = math.prod(shape[dim + 1 :])
    return starts(shape, dim) + (index if after == 1 else index * after)


def take(input: Array, index: Array, dim: int) -> Array:
    """The elements that the index picks."""
    if not input.flags.c_contiguous:  # `ndarray.take` would first copy all of it.
        return np.ascontiguousarray(input[_key(input.shape, index, dim)])
    if _is_vector(index, dim):
        return input.take(index.reshape(-1), dim)
    return input.take(_flat(input, index, dim))


def update(target: Array, index: Array, values: Array, dim: int, combine: str) -> Array:
    """Write into `target`, combining as `UFUNCS` says or, for "put", letting the last write win."""
    dense = target.flags.c_contiguous
    if not values.size:
        return target
    if combine == "put" and (_is_vector(index, dim) or not dense):
        target[_key(target.shape, index, dim)] = values
    elif combine == "put":
        target.reshape(-1)[_flat(target, index, dim).reshape(-1)] = values.reshape(-1)
    elif dense:
        flat = _flat(target, index, dim).reshape(-1)
        UFUNCS[combine].at(target.reshape(-1), flat, values.reshape(-1))
    else:
        UFUNCS[combine].at(target, _key(target.shape, index, dim), values)
    return target
