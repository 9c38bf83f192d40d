"""Discrete distributions. A draw is a step function of its parameters, so its slope is zero."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Shape
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.families import RANDOM
from dualgrad.ops.random.basic import uniform_law
from dualgrad.ops.random.draws import (
    check_floats,
    draw,
    draw_given,
    integer_limits,
    with_zero_slope,
)
from dualgrad.ops.random.samplers import Call, Sampler
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.repeating import broadcast_tensors

#: NumPy counts in `int64`.
_LARGEST_COUNT = 2.0**62
#: Above this rate NumPy's sampler loses its variance to rounding, and the normal limit is close.
_HIGH_RATE = 1e12


def _bernoulli_law(source: np.random.Generator, chance: Array) -> Array:
    if np.count_nonzero(valid := (chance >= 0) & (chance <= 1)) < valid.size:
        raise RuntimeError(f"bernoulli: p must lie in [0, 1], got {chance[~valid][0]}")
    return (source.random(chance.shape) < chance).astype(chance.dtype)


def _hits(like: Tensor, p: Tensor | float, generator: Generator | None) -> Tensor:
    """Ones and zeros of some dtype, in the shape of a tensor."""
    shape = like._data.shape
    if isinstance(p, Tensor):
        check_floats("bernoulli", p)
        return draw_given(_bernoulli_law, p if p is like else p.expand(shape), generator)
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli: p must lie in [0, 1], got {p}")
    return draw("bernoulli", uniform_law, shape, dtypes.float64, generator) < p


@operator(METHOD | OUT)
def bernoulli(
    input: Tensor, p: Tensor | float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, else zeros. Given `p`, `input` is only a template."""
    hits = _hits(input, input if p is None else p, generator)
    return with_zero_slope(promotion.convert(hits, input.dtype), input)


@operator(names="Tensor.bernoulli_")
def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones with probability `p`, and zeros otherwise."""
    return input.copy_(_hits(input, p, generator))


def _geometric_law(source: np.random.Generator, shape: Shape, dtype: DType, p: float) -> Array:
    waits = source.exponential(-1 / math.log1p(-p) if p < 1 else 0, shape)
    trials = np.floor(waits) + 1
    if dtype.is_inexact:
        return trials
    return np.minimum(trials, min(integer_limits(dtype)[1], _LARGEST_COUNT))


@operator(names="Tensor.geometric_")
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, at most the dtype's largest."""
    if not 0 < p <= 1:
        raise RuntimeError(f"geometric_: p must lie in (0, 1], got {p}")
    trials = draw("geometric_", _geometric_law, input._data.shape, input.dtype, generator, float(p))
    return input.copy_(trials)


_counted = Sampler(
    "random_poisson",
    lambda call, rate: call("i64", rate),
    ((0, _HIGH_RATE, "poisson: rates cannot be negative or NaN"),),
)


def _poisson_law(source: np.random.Generator, rate: Array) -> Array:
    if not np.count_nonzero(high := rate > np.float64(_HIGH_RATE)):
        return _counted(source, rate)
    counts, wide = _counted(source, np.where(high, 0, rate)), rate.astype(np.float64)
    limit = np.rint(wide * (1 + source.standard_normal(wide.shape) / np.sqrt(wide)))
    return np.where(high, limit, counts).astype(rate.dtype)


@operator()
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts drawn from Poisson distributions with the given rates."""
    check_floats("poisson", input)
    return with_zero_slope(draw_given(_poisson_law, input, generator), input)


def _successes(call: Call, count: Value, chance: Value) -> Value:
    setup = count.code.stack("i64", 32)  # Room for a `binomial_t`, whose first word marks it unset.
    setup.set_word(0, 0)
    return call("i64", chance, cast(count, "i64"), setup)


_binomial_law = Sampler(
    "random_binomial",
    _successes,
    (
        (0, _LARGEST_COUNT, "binomial: needs counts from 0 to 2**62"),
        (0, 1, "binomial: needs probabilities from 0 to 1"),
    ),
)


@primitive(RANDOM, differentiable=False)
def _binomial(count: Array, prob: Array, generator: Generator) -> Array:
    return _binomial_law(generator.numpy, count, prob)


@operator()
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials of probability `prob`."""
    check_floats("binomial", count, prob)
    operands: Sequence[Tensor] = promotion.promote("binomial", count, prob)
    if count._data.shape != prob._data.shape:
        operands = broadcast_tensors(*operands)
    return with_zero_slope(_binomial(*operands, generator or default_generator), count, prob)


def _with_replacement(weights: Array, count: int, source: np.random.Generator) -> Array:
    """Look uniform draws up in the running totals. A weight of zero owns an empty interval."""
    rows, columns = weights.shape
    totals = weights.cumsum(1)
    totals /= totals[:, -1:].copy()
    if count == 1:
        return (totals <= source.random((rows, 1))).sum(1, np.int64, keepdims=True)
    # One search serves all rows once each has a range of its own; in integers that is exact.
    scale, row = 2 ** (63 - rows.bit_length()), np.arange(rows, dtype=np.int64)[:, None]
    edges = (totals * scale).astype(np.int64) + row * scale
    draws = source.integers(0, scale, (rows, count)) + row * scale
    return edges.reshape(-1).searchsorted(draws, "right") - row * columns


def _without_replacement(weights: Array, count: int, source: np.random.Generator) -> Array:
    """The first arrivals, in order, among exponential clocks whose rates are the weights."""
    if np.count_nonzero(weights) < weights.size and (least := (weights > 0).sum(1).min()) < count:
        raise RuntimeError(
            f"multinomial: cannot draw {count} distinct indices from {least} non-zero weights; "
            "draw fewer, or pass replacement=True"
        )
    times = np.log(source.standard_exponential(weights.shape)) - np.log(weights)
    first = times.argpartition(count - 1, 1)[:, :count]
    row = np.arange(len(first))[:, None]
    return first[row, times[row, first].argsort(1)]


def _multinomial_law(
    source: np.random.Generator, weights: Array, count: int, replacement: bool
) -> Array:
    shape = (*weights.shape[:-1], count)
    if not weights.size:
        return np.zeros(shape, np.int64)
    rows = weights.reshape(-1, weights.shape[-1]).astype(np.float64)
    least, greatest = rows.min(), rows.max(1, keepdims=True)
    if not (least >= 0 and greatest.min() > 0 and greatest.max() < math.inf):
        raise RuntimeError(
            "multinomial: weights must be finite and non-negative, and not all zero in any row; "
            f"got values from {least} to {greatest.max()}"
        )
    if replacement or count == 1:
        rows /= greatest  # So that their sum cannot overflow.
        return _with_replacement(rows, count, source).reshape(shape)
    return _without_replacement(rows, count, source).reshape(shape)


@operator(METHOD | OUT)
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices along the last dimension, drawn in proportion to the weights there."""
    check_floats("multinomial", input)
    shape, (count,) = input._data.shape, shapes.as_ints("multinomial", num_samples)
    if not (shape and shape[-1] and 0 < count <= (count if replacement else shape[-1])):
        raise RuntimeError(
            f"multinomial: cannot draw {count} indices {'with' if replacement else 'without'} "
            f"replacement from weights of shape {shape}"
        )
    check_fits("multinomial", (*shape[:-1], count), dtypes.int64)
    return draw_given(_multinomial_law, input, generator, count, bool(replacement))
