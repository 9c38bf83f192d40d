"""Gathering and scattering along one dimension, from which all other indexing is composed.

In the three primitives the index has as many dimensions as the input. Away from `dim`, each of its
sizes is the input's or 1. The index has passed `checked_index`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import resized, wrap_dim
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.core.types import Array
from dualgrad.ops import writes
from dualgrad.ops.families import ALONG_DIMS, DYNAMIC, Pointwise
from dualgrad.ops.registry import METHOD, OUT, operator, primitive


@primitive(Pointwise("iu"), differentiable=False)
def _check_index(index: Array, low: int, size: int, name: str, error: type[Exception]) -> Array:
    if index.size:
        least, greatest = np.minimum.reduce(index, None), np.maximum.reduce(index, None)
        if least < low or greatest >= size:
            bad = least if least < low else greatest
            raise error(f"{name}: index {bad} is out of range for a dimension of size {size}")
        if least < 0:
            return np.where(index < 0, index + size, index)
    return index.copy()


def checked_index(
    name: str, index: Tensor, size: int, negative: bool = False, error: type[Exception] = IndexError
) -> Tensor:
    """The index as `int64` from 0 to `size - 1`. With `negative`, it may count from the end."""
    if index.dtype.category is not dtypes.Category.INTEGER:
        raise error(f"{name}: indices must be integers, got {index.dtype}; convert with .long()")
    return _check_index(index.to(dtypes.int64), -size if negative else 0, size, name, error)


def _key(shape: tuple[int, ...], index: Array, dim: int) -> tuple[Any, ...]:
    """NumPy's spelling of the elements that an index picks."""
    if index.size == index.shape[dim] and index.size:
        return (*[slice(None)] * dim, index.reshape(-1))
    trailing = range(len(shape) - 1, -1, -1)
    grid = [np.arange(n).reshape(n, *[1] * d) for n, d in zip(shape, trailing, strict=True)]
    return (*grid[:dim], index, *grid[dim + 1 :])


@primitive(ALONG_DIMS)
def take_along(input: Array, index: Array, dim: int) -> Array:
    """The elements that the index picks."""
    if index.size == index.shape[dim] and index.size:
        return input.take(index.reshape(-1), dim)
    return input[_key(resized(input.shape, dim, 0), index, dim)]


def _put_into(target: Array, index: Array, values: Array, dim: int) -> Array:
    target[_key(resized(target.shape, dim, 0), index, dim)] = values
    return target


@primitive(ALONG_DIMS)
def put_along(input: Array, index: Array, values: Array, dim: int) -> Array:
    """A copy with `values`, shaped like `take_along`'s result, written in. The last write wins."""
    return _put_into(input.copy(), index, values, dim)


@primitive(ALONG_DIMS)
def add_along(input: Array, index: Array, values: Array, dim: int) -> Array:
    """A copy with `values`, shaped like `take_along`'s result, added in."""
    result = input.copy()
    if values.size:
        # `ufunc.at` is fast only for one flat index.
        before, after = math.prod(input.shape[:dim]), math.prod(input.shape[dim + 1 :])
        rows = np.arange(before).reshape(*input.shape[:dim], *[1] * (input.ndim - dim))
        columns = np.arange(after).reshape(input.shape[dim + 1 :])
        flat = (rows * input.shape[dim] + index) * after + columns
        np.add.at(result.reshape(-1), flat.reshape(-1), values.reshape(-1))
    return result


def put_along_(target: Tensor, index: Tensor, values: Tensor, dim: int) -> None:
    """`put_along` in place. Untracked, it takes time in proportion to the values alone."""
    if writes.is_untracked(target, (index, values)):
        writes.check_writable(target)
        _put_into(target._data, index._data, values._data, dim)
        storage_of(target).written()
    else:
        target.copy_(put_along(target, index, values, dim))


@operator(METHOD | OUT)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For each place in `index`, the element of `input` there, but at that index along `dim`."""
    dim = wrap_dim("gather", dim, input.ndim)
    if not index.numel():
        return input.reshape(-1)[:0].reshape(index.shape).clone()
    if not (input.ndim and index.ndim):
        source, places = (x if x.ndim else x[None] for x in (input, index))
        return gather(source, dim, places).reshape(index.shape)
    wanted = resized(index._data.shape, dim, input._data.shape[dim])
    if index.ndim != input.ndim or any(n > m for n, m in zip(wanted, input.shape, strict=True)):
        raise RuntimeError(
            f"gather: an index of shape {index._data.shape} does not fit an input of shape "
            f"{input._data.shape}; away from dim {dim} it must be no larger"
        )
    if wanted != input._data.shape:
        input = input[tuple(map(slice, wanted))]
    return take_along(input, checked_index("gather", index, wanted[dim], error=RuntimeError), dim)


@primitive(DYNAMIC, differentiable=False)
def _nonzero(input: Array) -> Array:
    return np.ascontiguousarray(np.argwhere(input))


@operator(METHOD | OUT)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a tensor for each dim."""
    return _nonzero(input if input.ndim else input[None]).unbind(1) if as_tuple else _nonzero(input)
