"""Running totals, products and extremes, and sums in log space."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType
from dualgrad.ops import promotion
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.lanes import of_running_extreme, running_extreme, search_lanes
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_ordered, one_dim, widened
from dualgrad.ops.reduction.extrema import Selected, selected
from dualgrad.ops.reduction.kernels import accumulate_array
from dualgrad.ops.reduction.recurrence import recur
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape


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


# Note [Sums in log space]
# Each term is divided by the largest before it is summed. That factor cancels, so it is a constant
# to every derivative, and the weights come from exact differences however large the elements are.
# Where every element is -inf the sum is 0. It is replaced by 1, so that the slopes there are 0.


def _finite(top: Tensor) -> Tensor:
    limit = float(dtypes.limits(top._data.dtype).max)
    return top.maximum(-limit).minimum(limit)


def _decay(scales: Array) -> Array:
    """What a running sum is multiplied by when its scale moves on."""
    return np.exp(np.concatenate([scales[..., :1], scales[..., :-1]], -1) - scales)


def _rescaled_log(total: Tensor, top: Tensor) -> Tensor:
    return where(top == -math.inf, 1, total).log() + top


@operator(METHOD | OUT, names="logsumexp special.logsumexp")
@numpy_keywords
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along dimensions, without overflow. All `-inf` has gradient 0."""
    if input.dtype.is_half:
        return logsumexp(input.to(input.dtype.wide), dim, keepdim).to(input.dtype)
    input = promotion.convert(input, promotion.inexact(input.dtype))
    dims = wrap_dims("logsumexp", dim, input._data.ndim)
    if 0 in input._data.shape:
        return input.sum(dims, keepdim).log()
    top = input.detach().real.amax(dims, True)
    total = (input - _finite(top)).exp().sum(dims, keepdim)
    return _rescaled_log(total, top if keepdim else _reshape(top, total._data.shape))


def _windings(terms: Tensor, logs: Tensor, dim: int) -> Tensor:
    """Whole turns that keep each phase near that of the larger of the term and the sum before."""
    before = logs.roll(1, dim)
    is_first = logs.new_ones(logs.shape, dtype=dtypes.int64).cumsum(dim) == 1
    follows = (terms.real < before.real) & ~is_first
    turns = (where(follows, before.imag, terms.imag) - logs.imag) / (2 * math.pi)
    return recur(follows.to(turns.dtype), turns.round().nan_to_num(0, 0, 0), dim, False)


@operator(METHOD | OUT)
@numpy_keywords
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along a dimension, without overflow or underflow."""
    if input.dtype.is_half:
        return logcumsumexp(input.to(input.dtype.wide), dim).to(input.dtype)
    input = promotion.convert(input, promotion.inexact(input.dtype))
    source, dim = one_dim("logcumsumexp", input, dim)
    top = search_lanes(source.real, dim, running_extreme, (True,))
    scale = _finite(top)
    decay = promotion.convert(search_lanes(scale, dim, _decay, ()), source.dtype)
    result = _rescaled_log(recur(decay, (source - scale).exp(), dim, False), top)
    if result.is_complex():
        result = result + 2j * math.pi * _windings(source.detach(), result.detach(), dim)
    return result if input.ndim else result[0]
