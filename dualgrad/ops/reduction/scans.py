"""Running totals, products and extremes."""

from __future__ import annotations

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.lanes import (
    check_ordered,
    of_running_extreme,
    search_lanes,
)
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.arguments import one_dim, widened
from dualgrad.ops.reduction.extrema import Selected, selected
from dualgrad.ops.reduction.kernels import accumulate_array
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator, primitive


@primitive(ALONG_DIMS)
def _cumsum(input: Array, dim: int) -> Array:
    return accumulate_array(np.add, input, dim)


@primitive(ALONG_DIMS)
def _cumprod(input: Array, dim: int) -> Array:
    return accumulate_array(np.multiply, input, dim)


@operator(METHOD | INPLACE | OUT)
@numpy_keywords
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running total along a dimension. Integers and booleans add up in `int64`."""
    result = _cumsum(*one_dim("cumsum", widened(input, dtype), dim))
    return result if input._data.ndim else result[0]


@operator(METHOD | INPLACE | OUT)
@numpy_keywords
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along a dimension. Its derivatives are exact at zeros."""
    result = _cumprod(*one_dim("cumprod", widened(input, dtype), dim))
    return result if input._data.ndim else result[0]


def _records(name: str, input: Tensor, dim: int, largest: bool) -> Selected:
    check_ordered(name, input)
    source, dim = one_dim(name, input, dim)
    return selected(input, search_lanes(source, dim, of_running_extreme, (largest,)), dim)


@operator(METHOD | OUT)
@numpy_keywords
def cummax(input: Tensor, dim: int) -> Selected:
    """The largest element so far along a dimension, with its latest index."""
    return _records("cummax", input, dim, True)


@operator(METHOD | OUT)
@numpy_keywords
def cummin(input: Tensor, dim: int) -> Selected:
    """The smallest element so far along a dimension, with its latest index."""
    return _records("cummin", input, dim, False)
