"""Sums, means and products."""

from __future__ import annotations

import functools
import math

import numpy as np

from dualgrad.core.shapes import as_ints, broadcast, broadcast_dims, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType, Shape
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_inexact, widened
from dualgrad.ops.reduction.kernels import reduce_array
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape


@primitive(ALONG_DIMS)
def _sum(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.add, input, dims, keepdim)


@primitive(ALONG_DIMS)
def _nansum(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.nansum, input, dims, keepdim)


@primitive(ALONG_DIMS, differentiable=False)
def _count_nonzero(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.count_nonzero, input, dims, keepdim)


@primitive(ALONG_DIMS)
def _prod(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.multiply, input, dims, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def sum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum along dimensions, or of all elements. Integers and booleans add up in `int64`."""
    return _sum(widened(input, dtype), wrap_dims("sum", dim, input._data.ndim), keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def prod(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along dimensions, or of all elements. Its derivatives are exact at zeros."""
    return _prod(widened(input, dtype), wrap_dims("prod", dim, input._data.ndim), keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def mean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average along dimensions, or of all elements."""
    if dtype is not None:
        input = input.to(dtype)
    if input._data.dtype.char not in "fdFD":  # In half precision, only the sum might overflow.
        check_inexact("mean", dtype := input.dtype)
        return mean(input.to(dtype.wide), dim, keepdim).to(dtype)
    shape = input._data.shape
    dims = wrap_dims("mean", dim, len(shape))
    return _sum(input, dims, keepdim) / math.prod(map(shape.__getitem__, dims))


@operator(METHOD | OUT)
@numpy_keywords
def nansum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum of the elements that are not NaN."""
    dims = wrap_dims("nansum", dim, input._data.ndim)
    if dtype is None and input._data.dtype.kind in "fc":
        return _nansum(input, dims, keepdim)
    numbers = where(input == input, input, 0) if input.dtype.is_inexact else input
    return _sum(widened(numbers, dtype), dims, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def nanmean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average of the elements that are not NaN."""
    check_inexact("nanmean", input.dtype)
    if dtype is not None:
        check_inexact("nanmean", dtype)
        input = input.to(dtype)
    if (dtype := input.dtype).is_half:
        return nanmean(input.to(dtype.wide), dim, keepdim).to(dtype)
    dims = wrap_dims("nanmean", dim, input._data.ndim)
    return _nansum(input, dims, keepdim) / _count_nonzero(input == input, dims, keepdim).to(dtype)


@functools.lru_cache(256)
def _repeated_dims(shape: Shape, have: Shape) -> tuple[int, ...]:
    if broadcast("sum_to_size", shape, have) != have:
        raise RuntimeError(f"sum_to_size: {shape} does not broadcast to the shape {have}")
    return broadcast_dims(shape, have)


@operator(names="Tensor.sum_to_size")
def sum_to_size(input: Tensor, *size: Dims) -> Tensor:
    """Undo a broadcast: sum over the dimensions along which `size` would be repeated."""
    shape, have = as_ints("sum_to_size", size), input._data.shape
    if shape == have:
        return input
    total = _sum(widened(input, None), _repeated_dims(shape, have), len(shape) == len(have))
    return total if total._data.shape == shape else _reshape(total, shape)
