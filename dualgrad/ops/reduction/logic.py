"""Reductions of truth values."""

from __future__ import annotations

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import wrap_dims
from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Dims
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import ne
from dualgrad.ops.promotion import same_dtype
from dualgrad.ops.reduction.extrema import _amax, _amin
from dualgrad.ops.reduction.sums import _count_nonzero
from dualgrad.ops.registry import METHOD, OUT, operator


def _quantified(name: str, input: Tensor, dim: Dims | None, keepdim: bool) -> Tensor:
    dims = () if dim in ((), []) else wrap_dims(name, dim, input._data.ndim)
    truth = input if (dtype := input.dtype) is dtypes.bool_ else input != 0
    if 0 in input._data.shape:  # An empty set has no extreme.
        result = _count_nonzero(truth, dims, keepdim) == (0 if name == "all" else 1)
    else:
        result = (_amin if name == "all" else _amax)(truth, dims, keepdim)
    return result.byte() if dtype is dtypes.uint8 else result


@operator(METHOD | OUT)
@numpy_keywords
def all(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero, along dimensions or in the whole tensor."""
    return _quantified("all", input, dim, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def any(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Whether some element is not zero, along dimensions or in the whole tensor."""
    return _quantified("any", input, dim, keepdim)


@operator(METHOD)
@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """The number of elements that are not zero, along dimensions or in the whole tensor."""
    return _count_nonzero(input, wrap_dims("count_nonzero", dim, input._data.ndim), False)


@operator(METHOD)
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements. NaN equals nothing."""
    if input._data.shape != other._data.shape:
        return False
    return not np.count_nonzero(read(ne(input, other), "equal()"))


@operator(METHOD)
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    """Whether `abs(input - other) <= atol + rtol * abs(other)` everywhere."""
    same_dtype("allclose", input, other)
    return bool(all(input.detach().isclose(other.detach(), rtol, atol, equal_nan)))
