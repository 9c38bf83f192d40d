"""Logarithms of sums of exponentials.

Note [Sums in log space]
Each term is divided by the largest before it is summed. That factor cancels, so it is a constant
to every derivative, and the weights come from exact differences however large the elements are.
Where every element is -inf the sum is 0. It is replaced by 1, so that the slopes there are 0.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.ops import promotion
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.lanes import (
    running_extreme,
    search_lanes,
)
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import one_dim
from dualgrad.ops.reduction.recurrence import recur
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape


def _finite(top: Tensor) -> Tensor:
    limit = float(dtypes.limits(top._data.dtype).max)
    return top.maximum(-limit).minimum(limit)


def _decay(scales: Array) -> Array:
    """What a running sum is multiplied by when its scale moves on."""
    return np.exp(np.concatenate([scales[..., :1], scales[..., :-1]], -1) - scales)


def _nonzero_total(total: Tensor, top: Tensor) -> Tensor:
    return where(top == -math.inf, 1, total)


@fused()
def _scaled_exp(input: Tensor, top: Tensor) -> Tensor:
    return (input - _finite(top)).exp()


@fused()
def _rescaled_log(total: Tensor, top: Tensor) -> Tensor:
    return _nonzero_total(total, top).log() + top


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
    total = _scaled_exp(input, top).sum(dims, keepdim)
    return _rescaled_log(total, top if keepdim else _reshape(top, total._data.shape))


class RunningSums(NamedTuple):
    """The running sums of exponentials, each divided by `exp(top)`."""

    #: The largest real part so far.
    top: Tensor
    terms: Tensor
    #: What carries one sum over to the next.
    decay: Tensor
    totals: Tensor


def running_sums(input: Tensor, dim: int) -> RunningSums:
    """See Note [Sums in log space]."""
    top = search_lanes(input.real, dim, running_extreme, (True,))
    scale = _finite(top)
    decay = promotion.convert(search_lanes(scale, dim, _decay, ()), input.dtype)
    terms = (input - scale).exp()
    return RunningSums(top, terms, decay, _nonzero_total(recur(decay, terms, dim, False), top))


@primitive(ALONG_DIMS)
def _logcumsumexp(input: Array, dim: int) -> Array:
    """Of real numbers. In single precision, a long sum would stop growing."""
    return np.logaddexp.accumulate(input, dim, np.float64).astype(input.dtype, copy=False)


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
    if source.is_complex():
        sums = running_sums(source, dim)
        result = sums.totals.log() + sums.top
        result = result + 2j * math.pi * _windings(source.detach(), result.detach(), dim)
    else:
        result = _logcumsumexp(source, dim)
    return result if input.ndim else result[0]
