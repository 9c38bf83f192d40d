"""Largest and smallest elements. NaN counts as both."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, overload

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.arguments import one_dim, orderable_dims
from dualgrad.ops.reduction.kernels import reduce_array
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape


class Selected(NamedTuple):
    """Elements of a tensor, and where they were along a dimension."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


def selected(input: Tensor, index: Tensor, dim: int, keepdim: bool = True) -> Selected:
    """The elements at an index that was found in `one_dim(input)`."""
    ndim = input._data.ndim
    values = take_along(input if ndim else input[None], index, dim)
    if keepdim and ndim:
        return Selected(values, index)
    shape = index._data.shape[:dim] + index._data.shape[dim + 1 :]
    return Selected(_reshape(values, shape), _reshape(index, shape))


@primitive(ALONG_DIMS)
def _amax(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.maximum, input, dims, keepdim)


@primitive(ALONG_DIMS)
def _amin(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.minimum, input, dims, keepdim)


@primitive(ALONG_DIMS, differentiable=False)
def _argmax(input: Array, dim: int, keepdim: bool) -> Array:
    return input.argmax(dim, keepdims=keepdim)


@primitive(ALONG_DIMS, differentiable=False)
def _argmin(input: Array, dim: int, keepdim: bool) -> Array:
    return input.argmin(dim, keepdims=keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def amax(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """The largest element along dimensions, or of all. Ties share the gradient equally."""
    return _amax(input, orderable_dims("amax", input, dim), keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def amin(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """The smallest element along dimensions, or of all. Ties share the gradient equally."""
    return _amin(input, orderable_dims("amin", input, dim), keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`amin` and `amax` together."""
    dims = orderable_dims("aminmax", input, dim)
    return Extremes(_amin(input, dims, keepdim), _amax(input, dims, keepdim))


def _position(
    name: str, find: Callable[..., Tensor], input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    if dim is None and 0 in input._data.shape:
        raise IndexError(f"{name}: there is no element to pick in shape {input._data.shape}")
    dims = orderable_dims(name, input, dim)
    if len(dims) == 1:
        return find(input, dims[0], keepdim)
    flat = find(flattened(input), 0, False)
    return flat.reshape((1,) * input.ndim) if keepdim else flat


@operator(METHOD | OUT)
@numpy_keywords
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along a dimension, or in the flat order."""
    return _position("argmax", _argmax, input, dim, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along a dimension, or in the flat order."""
    return _position("argmin", _argmin, input, dim, keepdim)


def _extreme(
    name: str, input: Tensor, dim: int | Tensor | None, keepdim: bool, other: Tensor | None
) -> Tensor | Selected:
    largest = name == "max"
    if isinstance(dim, Tensor):
        dim, other = None, dim
    if other is not None:
        return input.maximum(other) if largest else input.minimum(other)
    if isinstance(dim, (tuple, list)):
        raise TypeError(f"{name}: dim must be one integer, got {dim}; a{name}() takes several")
    dims = orderable_dims(name, input, dim)
    if dim is None:
        return (_amax if largest else _amin)(input, dims, keepdim)
    source, dim = one_dim(name, input, dim)
    return selected(input, (_argmax if largest else _argmin)(source, dim, True), dim, keepdim)


@overload
def max(input: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, other: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@operator(METHOD | OUT)  # type: ignore[misc]
@numpy_keywords
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | Selected:
    """The largest element, the largest along `dim` with its index, or the larger of each pair.

    Along `dim`, the first of several equal elements gets the gradient. Otherwise they share it.
    """
    return _extreme("max", input, dim, keepdim, other)


@overload
def min(input: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, other: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@operator(METHOD | OUT)  # type: ignore[misc]
@numpy_keywords
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | Selected:
    """The smallest element, the smallest along `dim` with its index, or the smaller of each pair.

    Along `dim`, the first of several equal elements gets the gradient. Otherwise they share it.
    """
    return _extreme("min", input, dim, keepdim, other)
