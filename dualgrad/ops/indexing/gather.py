"""Gathering and scattering along one dimension, from which all other indexing is composed.

In the primitives the index has as many dimensions as the input. Away from `dim`, each of its
sizes is the input's or 1. The index has passed `checked_index`.
"""

from __future__ import annotations

import functools
import math
from operator import gt

from dualgrad.core import dtypes
from dualgrad.core.modes import current_mode
from dualgrad.core.shapes import broadcast, resized, wrap_dim
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array, Shape
from dualgrad.native.copies import copied
from dualgrad.ops.families import ALONG_DIMS, MOVING, Pointwise
from dualgrad.ops.indexing import kernels
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.splitting import Key, subscript
from dualgrad.ops.shape.views import _expand, _reshape


@primitive(Pointwise("iu"), differentiable=False)
def _check_index(index: Array, low: int, size: int, name: str, error: type[Exception]) -> Array:
    least, greatest = kernels.extremes(index) if index.size else (0, size - 1)
    if index.size and (least < low or greatest >= size):
        bad = least if least < low else greatest
        raise error(f"{name}: index {bad} is out of range for a dimension of size {size}")
    return index.copy() if least >= 0 else index % size


def checked_index(
    name: str, index: Tensor, size: int, negative: bool = False, error: type[Exception] = IndexError
) -> Tensor:
    """The index as `int64` from 0 to `size - 1`. With `negative`, it may count from the end.

    It is a copy, so that changing the index before backward does not move the gradient.
    """
    if index._data.dtype is not dtypes.int64.numpy:
        if (dtype := index.dtype).category is not dtypes.Category.INTEGER:
            raise error(f"{name}: indices must be integers, got {dtype}; convert with .long()")
        index = index.long()
    if index._tags is None and current_mode().eager and kernels.all_below(index._data, size):
        return wrap(index._data.copy())
    return _check_index(index, -size if negative else 0, size, name, error)


@primitive(MOVING)
def take_along(input: Array, index: Array, dim: int) -> Array:
    """The elements that the index picks."""
    return kernels.take(input, index, dim)


@primitive(MOVING)
def put_along(input: Array, index: Array, values: Array, dim: int) -> Array:
    """A copy with `values`, shaped like `take_along`'s result, written in. The last write wins."""
    return kernels.update(copied(input, "C"), index, values, dim, "put")


@primitive(ALONG_DIMS)
def add_along(input: Array, index: Array, values: Array, dim: int) -> Array:
    """A copy with `values`, shaped like `take_along`'s result, added in."""
    if wide := dtypes.WIDER.get(input.dtype):  # A backward pass on arrays skips the family.
        total = kernels.update(input.astype(wide, "C"), index, values.astype(wide), dim, "sum")
        return total.astype(input.dtype)
    return kernels.update(copied(input, "C"), index, values, dim, "sum")


@primitive(ALONG_DIMS)
def reduce_along(input: Array, index: Array, values: Array, dim: int, combine: str) -> Array:
    """Like `add_along`, combining by "prod", "amax" or "amin"."""
    return kernels.update(copied(input, "C"), index, values, dim, combine)


def slice_index(name: str, index: Tensor, shape: Shape, dim: int, negative: bool = False) -> Tensor:
    """A vector of indices of whole slices, checked and laid out for the primitives."""
    layout = _slice_layout(name, index._data.shape, len(shape), dim)
    return shaped(checked_index(name, index, shape[dim], negative), layout)


@functools.lru_cache(512)
def _slice_layout(name: str, index: Shape, ndim: int, dim: int) -> Shape:
    if len(index) > 1:
        raise IndexError(f"{name}: the index must be a vector, got shape {index}")
    return resized((1,) * ndim, dim, math.prod(index))


def shaped(input: Tensor, shape: Shape) -> Tensor:
    """The elements in a shape that is known to fit, for a primitive to read."""
    return input if input._data.shape == shape else _reshape(input, shape)


def flattened(input: Tensor) -> Tensor:
    """The elements as a vector, for a primitive to read."""
    shape = input._data.shape
    return input if len(shape) == 1 else _reshape(input, (math.prod(shape),))


@functools.lru_cache(512)
def common_shape(name: str, first: Shape, second: Shape) -> Shape:
    """The shape that two broadcast to."""
    return broadcast(name, first, second)


def expanded(input: Tensor, shape: Shape) -> Tensor:
    """The tensor in a shape that it broadcasts to, for a primitive to read."""
    own = input._data.shape
    if own == shape:
        return input
    padded = (1,) * (len(shape) - len(own)) + own
    return _expand(input if padded == own else _reshape(input, padded), shape)


def exceeds(shape: Shape, limit: Shape) -> bool:
    """Whether any size is above its limit."""
    return shape != limit and any(map(gt, shape, limit))


@functools.lru_cache(512)
def corner(name: str, shape: Shape, index: Shape, dim: int) -> Shape:
    """The part of a shape that an index of as many dimensions reaches."""
    wanted = resized(index, dim, shape[dim])
    if len(index) != len(shape) or exceeds(wanted, shape):
        raise RuntimeError(
            f"{name}: an index of shape {index} does not fit an input of shape {shape}; "
            f"it needs as many dims, and away from dim {dim} none may be larger"
        )
    return wanted


@functools.lru_cache(512)
def first_elements(shape: Shape) -> Key:
    """The key of the part that starts each dimension and has this shape."""
    return (*map(slice, shape), ...)


def cropped(input: Tensor, shape: Shape) -> Tensor:
    """The first elements along each dimension."""
    return input if input._data.shape == shape else subscript(input, first_elements(shape))


@operator(METHOD | OUT)
@numpy_keywords
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For each place in `index`, the element of `input` there, but at that index along `dim`."""
    dim = wrap_dim("gather", dim, input._data.ndim)
    if 0 in index._data.shape:
        return input.reshape(-1)[:0].reshape(index.shape).clone()
    if not (input._data.ndim and index._data.ndim):
        source, places = (x if x.ndim else x[None] for x in (input, index))
        return gather(source, dim, places).reshape(index.shape)
    shape = corner("gather", input._data.shape, index._data.shape, dim)
    index = checked_index("gather", index, shape[dim], error=RuntimeError)
    return take_along(cropped(input, shape), index, dim)


@operator(METHOD | OUT)
@numpy_keywords
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along a dimension at a vector of indices."""
    dim = wrap_dim("index_select", dim, input._data.ndim)
    if input._data.ndim:
        return take_along(input, slice_index("index_select", index, input._data.shape, dim), dim)
    if index.numel() != 1:
        raise RuntimeError(f"index_select: a 0-d tensor takes one index, got {index.numel()}")
    return index_select(input[None], 0, index)[0]


@operator(METHOD | OUT)
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at indices into the flat order, in the shape of `index`."""
    flat = flattened(checked_index("take", index, input.numel(), negative=True))
    return shaped(take_along(flattened(input), flat, 0), index._data.shape)


@operator(METHOD | OUT)
@numpy_keywords
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the two broadcast away from `dim`. Without `dim`, both are flattened."""
    if dim is None:
        input, indices, dim = input.reshape(-1), indices.reshape(-1), 0
    shape, places = input._data.shape, indices._data.shape
    if len(shape) != len(places):
        raise RuntimeError(
            f"take_along_dim: the input has shape {shape} and the indices {places}; "
            "they need as many dims"
        )
    dim = wrap_dim("take_along_dim", dim, len(shape))
    if not shape:
        return take_along_dim(input, indices)[0]
    whole = common_shape("take_along_dim", shape, resized(places, dim, shape[dim]))
    index = checked_index("take_along_dim", indices, shape[dim], negative=True, error=RuntimeError)
    return take_along(expanded(input, whole), index, dim)
