"""Logarithms of sums of exponentials.

Note [Sums in log space]
Each term is divided by the largest before it is summed. That factor cancels, so it is a constant
to every derivative, and the weights come from exact differences however large the elements are.
Where every element is -inf the sum is 0. It is replaced by 1, so that the slopes there are 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.shapes import wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.native import vector_math
from dualgrad.native.elementwise import cast, maximum
from dualgrad.native.ir import Value
from dualgrad.native.scans import scan
from dualgrad.ops import promotion
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import one_dim
from dualgrad.ops.reduction.extrema import _amax
from dualgrad.ops.reduction.recurrence import recur
from dualgrad.ops.reduction.scans import accumulate_array
from dualgrad.ops.reduction.sums import _sum
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape


def _finite(top: Tensor) -> Tensor:
    limit = float(dtypes.limits(top._data.dtype).max)
    return top.maximum(-limit).minimum(limit)


def _running_maximum(lanes: Array) -> Array:
    return accumulate_array(np.maximum, lanes, lanes.ndim - 1, False)


def _previous(lanes: Array) -> Array:
    """The element before each one. The first stays."""
    return np.concatenate([lanes[..., :1], lanes[..., :-1]], -1)


@fused()
def _nonzero_total(total: Tensor, top: Tensor) -> Tensor:
    return where(top == -math.inf, 1, total)


@fused()
def _scaled_exp(input: Tensor, top: Tensor) -> Tensor:
    return (input - _finite(top)).exp()


@fused()
def _decay(before: Tensor, top: Tensor) -> Tensor:
    """What a running sum is multiplied by when its scale moves on."""
    return _scaled_exp(_finite(before), top)


@fused()
def _rescaled_log(total: Tensor, top: Tensor) -> Tensor:
    return _nonzero_total(total, top).log() + top


@operator(METHOD | OUT, names="logsumexp special.logsumexp")
@numpy_keywords
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along dimensions, without overflow. All `-inf` has gradient 0."""
    if input._data.dtype.char not in "fdFD":
        inexact = promotion.inexact(input.dtype)
        return logsumexp(input.to(inexact.wide), dim, keepdim).to(inexact)
    dims = wrap_dims("logsumexp", dim, input._data.ndim)
    if 0 in input._data.shape:
        return input.sum(dims, keepdim).log()
    top = _amax(input.detach().real, dims, True)
    total = _sum(_scaled_exp(input, top), dims, keepdim)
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
    top = search_lanes(input.real, dim, _running_maximum, ())
    before = search_lanes(top, dim, _previous, ())
    terms, decay = _scaled_exp(input, top), promotion.convert(_decay(before, top), input.dtype)
    return RunningSums(top, terms, decay, _nonzero_total(recur(decay, terms, dim, False), top))


def _add_in_log_space(
    _: Value, state: Sequence[Value] | None, element: Sequence[Value]
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The state is the largest element so far, and the sum of the others' terms relative to it."""
    new = cast(element[0], "double")  # In single precision, a long sum would stop growing.
    if state is None:
        return [new], [new, new.code.constant("double", 0).splat(new.lanes)]
    top, rest = state
    ratio = vector_math.exp(-new.equals(top).select(0, (new - top).intrinsic("fabs")))
    top, rest = maximum(top, new), (new > top).select(rest.fma(ratio, ratio), rest + ratio)
    return [top + vector_math.log1p(rest)], [top, rest]


@primitive(ALONG_DIMS)
def _logcumsumexp(input: Array, dim: int) -> Array:
    """Of real numbers."""
    return scan(_add_in_log_space, input.dtype, dim, False, input)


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
    if input._data.dtype.char not in "fdFD":
        inexact = promotion.inexact(input.dtype)
        return logcumsumexp(input.to(inexact.wide), dim).to(inexact)
    source, dim = one_dim("logcumsumexp", input, dim)
    if source._data.dtype.kind == "c":
        sums = running_sums(source, dim)
        result = sums.totals.log() + sums.top
        result = result + 2j * math.pi * _windings(source.detach(), result.detach(), dim)
    else:
        result = _logcumsumexp(source, dim)
    return result if input._data.ndim else result[0]
