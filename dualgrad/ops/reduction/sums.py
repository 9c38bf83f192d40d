"""Sums and means."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, broadcast, broadcast_dims, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import METHOD, OUT, operator, primitive


@primitive(ALONG_DIMS)
def _sum(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    if input.dtype == np.float16:
        return np.add.reduce(input, dims, np.float32, keepdims=keepdim).astype(np.float16)
    return np.add.reduce(input, dims, input.dtype, keepdims=keepdim)


@operator(METHOD | OUT)
def sum(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum along dimensions, or of all elements. Integers and booleans add up in `int64`."""
    if dtype is not None or input._data.dtype.kind in "biu":
        input = input.to(dtype or dtypes.int64)
    return _sum(input, wrap_dims("sum", dim, input._data.ndim), keepdim)


@operator(METHOD | OUT)
def mean(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average along dimensions, or of all elements."""
    dtype = dtype or input.dtype
    if not dtype.is_inexact:
        raise RuntimeError(f"mean: expected floating-point numbers, got {dtype}; use .float()")
    if dtype is dtypes.float16:  # The sum could overflow where the mean does not.
        return mean(input.float(), dim, keepdim).half()
    shape = input._data.shape
    dims = wrap_dims("mean", dim, len(shape))
    return _sum(input.to(dtype), dims, keepdim) / math.prod([shape[d] for d in dims])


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
