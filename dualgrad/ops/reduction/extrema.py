"""Largest and smallest elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dualgrad.core.shapes import wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import METHOD, OUT, operator, primitive


@primitive(ALONG_DIMS)
def _amax(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return np.maximum.reduce(input, dims, keepdims=keepdim)


@primitive(ALONG_DIMS)
def _amin(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return np.minimum.reduce(input, dims, keepdims=keepdim)


@primitive(ALONG_DIMS, differentiable=False)
def _argmax(input: Array, dim: int, keepdim: bool) -> Array:
    return input.argmax(dim, keepdims=keepdim)


@primitive(ALONG_DIMS, differentiable=False)
def _argmin(input: Array, dim: int, keepdim: bool) -> Array:
    return input.argmin(dim, keepdims=keepdim)


def _orderable_dims(name: str, input: Tensor, dim: Dims | None) -> tuple[int, ...]:
    if input.dtype.is_complex:
        raise RuntimeError(f"{name}: complex numbers have no order; take abs() or real first")
    dims = wrap_dims(name, dim, input.ndim)
    if any(input._data.shape[d] == 0 for d in dims):
        error = RuntimeError if dim is None else IndexError
        raise error(f"{name}: there is no element to pick along an empty dim of {input.shape}")
    return dims


@operator(METHOD | OUT)
def amax(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """The largest element along dimensions, or of all. Ties share the gradient equally."""
    return _amax(input, _orderable_dims("amax", input, dim), keepdim)


@operator(METHOD | OUT)
def amin(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """The smallest element along dimensions, or of all. Ties share the gradient equally."""
    return _amin(input, _orderable_dims("amin", input, dim), keepdim)


def _position(
    name: str, find: Callable[..., Tensor], input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    _orderable_dims(name, input, dim)
    if dim is None or not input.ndim:
        return find(input.reshape(-1), 0, False).reshape((1,) * input.ndim if keepdim else ())
    return find(input, wrap_dim(name, dim, input.ndim), keepdim)


@operator(METHOD | OUT)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along a dimension, or in the flat order."""
    return _position("argmax", _argmax, input, dim, keepdim)


@operator(METHOD | OUT)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along a dimension, or in the flat order."""
    return _position("argmin", _argmin, input, dim, keepdim)
