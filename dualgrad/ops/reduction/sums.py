"""Sums, means and products."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints, broadcast, broadcast_dims, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_inexact, widened
from dualgrad.ops.reduction.kernels import reduce_array
from dualgrad.ops.registry import METHOD, OUT, operator, primitive


@primitive(ALONG_DIMS)
def _sum(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    return reduce_array(np.add, input, dims, keepdim)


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
    dtype, shape = input.dtype, input._data.shape
    check_inexact("mean", dtype)
    if dtype.is_half:  # The sum could overflow where the mean does not.
        return mean(input.to(input.dtype.wide), dim, keepdim).to(input.dtype)
    dims = wrap_dims("mean", dim, len(shape))
    return _sum(input, dims, keepdim) / math.prod([shape[d] for d in dims])


@fused()
def _nan_as_zero(input: Tensor) -> Tensor:
    return where(input == input, input, 0)


@operator(METHOD | OUT)
@numpy_keywords
def nansum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum of the elements that are not NaN."""
    numbers = _nan_as_zero(input) if input.dtype.is_inexact else input
    return _sum(widened(numbers, dtype), wrap_dims("nansum", dim, input.ndim), keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def nanmean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average of the elements that are not NaN."""
    check_inexact("nanmean", input.dtype)
    input = input.to(dtype)
    check_inexact("nanmean", input.dtype)
    if input.dtype.is_half:
        return nanmean(input.to(input.dtype.wide), dim, keepdim).to(input.dtype)
    dims, counted = wrap_dims("nanmean", dim, input.ndim), input == input
    return _sum(where(counted, input, 0), dims, keepdim) / sum(counted, dims, keepdim)


@operator(names="Tensor.sum_to_size")
def sum_to_size(input: Tensor, *size: Dims) -> Tensor:
    """Undo a broadcast: sum over the dimensions along which `size` would be repeated."""
    shape, have = as_ints("sum_to_size", size), input._data.shape
    if shape == have:
        return input
    if broadcast("sum_to_size", shape, have) != have:
        raise RuntimeError(f"sum_to_size: {shape} does not broadcast to the shape {have}")
    total = sum(input, broadcast_dims(shape, have), keepdim=len(shape) == len(have))
    return total if total._data.shape == shape else total.reshape(shape)
