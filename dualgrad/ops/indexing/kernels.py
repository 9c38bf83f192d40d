"""Reading and updating arrays at an index along one dimension, laid out as `gather.py` says."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core.shapes import resized
from dualgrad.core.types import Array, Shape
from dualgrad.native.elementwise import NATIVE_DTYPES
from dualgrad.ops.indexing.walks import walk

#: The ways to combine a value with the element that it is written to.
UFUNCS: dict[str, np.ufunc]
UFUNCS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}
#: Up to this many elements, NumPy takes whole slices sooner than native code is called.
_FEW = 1024
_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


def extremes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest element, or NaN. On a few, NumPy's reductions take far longer."""
    return array.item(array.argmin()), array.item(array.argmax())


def all_below(index: Array, size: int) -> bool:
    """Whether all of an `int64` index is from 0 to `size - 1`."""
    unsigned = index.view(_UINT64)  # A negative index looks huge, so one pass checks both ends.
    return not index.size or bool(unsigned.item(unsigned.argmax()) < size)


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


def _flat(shape: Shape, index: Array, dim: int) -> Array:
    """The picked elements' places in the flat order, which is the index NumPy is fastest with."""
    before, after = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    starts = np.arange(before)[:, None] * (shape[dim] * after) + np.arange(after)
    return starts.reshape(resized(shape, dim, 1)) + (index if after == 1 else index * after)


def _out_of_range(size: int) -> IndexError:
    return IndexError(f"an index is out of range for a dimension of size {size}")


def take(input: Array, index: Array, dim: int) -> Array:
    """The elements that the index picks."""
    count = index.shape[dim]
    if 0 < count == index.size <= _FEW and input.size <= _FEW:
        return input.take(index.ravel(), dim)
    if input.dtype in NATIVE_DTYPES and index.dtype is _INT64:
        result = np.empty(resized(input.shape, dim, count), input.dtype)
        if not walk(input, index, result, dim=dim, action="take"):
            raise _out_of_range(input.shape[dim])
        return result
    if not input.flags.c_contiguous:  # `ndarray.take` would copy it all.
        return np.ascontiguousarray(input[_key(input.shape, index, dim)])
    if input.ndim == 1 or _is_vector(index, dim):
        return input.take(index.ravel(), dim)
    return input.take(_flat(input.shape, index, dim))


def update(target: Array, index: Array, values: Array, dim: int, combine: str) -> Array:
    """Write into `target`, combining as `UFUNCS` says or, for "put", letting the last write win.

    It must share no memory with the others.
    """
    if target.dtype is values.dtype in NATIVE_DTYPES and index.dtype is _INT64:
        if not walk(target, index, values, dim=dim, action=combine):
            raise _out_of_range(target.shape[dim])
        return target
    if not values.size:
        return target
    key: Any  # NumPy's annotations leave out the slices that `ufunc.at` takes.
    if target.ndim == 1:
        view, key = target, index
    elif (combine == "put" and _is_vector(index, dim)) or not target.flags.c_contiguous:
        view, key = target, _key(target.shape, index, dim)
    else:
        view, key, values = target.ravel(), _flat(target.shape, index, dim).ravel(), values.ravel()
    if combine == "put":
        view[key] = values
    else:
        UFUNCS[combine].at(view, key, values)
    return target
