"""Discrete distributions. A draw is a step function of its parameters, so its slope is zero."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.checks import require
from dualgrad.ops.families import RANDOM
from dualgrad.ops.random.basic import check_floats, integer_limits, unit_doubles, with_zero_slope
from dualgrad.ops.registry import METHOD, OUT, operator, primitive

#: NumPy counts in `int64`.
_LARGEST_COUNT = 2.0**62


@operator(METHOD | OUT)
def bernoulli(
    input: Tensor, p: Tensor | float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, else zeros. Given `p`, `input` is only a template."""
    chance = input if p is None else p
    if isinstance(chance, Tensor):
        check_floats("bernoulli", chance)
        require((chance >= 0) & (chance <= 1), RuntimeError, "bernoulli: p must lie in [0, 1]")
        chance = chance if p is None else chance.expand(input.shape)
    elif not 0 <= chance <= 1:
        raise RuntimeError(f"bernoulli: p must lie in [0, 1], got {chance}")
    hits = unit_doubles(input._data.shape, generator) < chance
    return with_zero_slope(hits.to(input.dtype), input)


@operator(names="Tensor.bernoulli_")
def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones with probability `p`, and zeros otherwise."""
    return input.copy_(bernoulli(input, p, generator=generator))


@operator(names="Tensor.geometric_")
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, at most the dtype's largest."""
    if not 0 < p <= 1:
        raise RuntimeError(f"geometric_: p must lie in (0, 1], got {p}")
    rate = math.log1p(-p) if p < 1 else -math.inf
    trials = ((-unit_doubles(input.shape, generator)).log1p() / rate).floor() + 1
    if not input.dtype.is_inexact:
        trials = trials.clamp(max=min(integer_limits(input.dtype)[1], _LARGEST_COUNT))
    return input.copy_(trials)


@primitive(RANDOM, differentiable=False)
def _poisson(rate: Array, generator: Generator) -> Array:
    if not (valid := rate >= 0).all():
        raise RuntimeError(f"poisson: rates cannot be negative or NaN, got {rate[~valid][0]}")
    wide = rate.astype(np.float64)
    # NumPy's sampler loses its variance to rounding at high rates, where the normal limit is close.
    high = wide > 1e12
    counts = np.array(generator.numpy.poisson(np.where(high, 0, wide)), np.float64)
    if (rates := wide[high]).size:
        noise = generator.numpy.standard_normal(rates.size)
        counts[high] = np.rint(rates * (1 + noise / np.sqrt(rates)))
    return counts.astype(rate.dtype, copy=False)


@operator()
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts drawn from Poisson distributions with the given rates."""
    check_floats("poisson", input)
    return with_zero_slope(_poisson(input, generator or default_generator), input)


@primitive(RANDOM, differentiable=False)
def _binomial(count: Array, prob: Array, generator: Generator) -> Array:
    wide = count.astype(np.float64)
    if not (valid := (wide >= 0) & (wide <= _LARGEST_COUNT) & (prob >= 0) & (prob <= 1)).all():
        raise RuntimeError(
            "binomial: needs a count from 0 to 2**62 and a probability from 0 to 1, "
            f"got {count[~valid][0]} and {prob[~valid][0]}"
        )
    return np.array(generator.numpy.binomial(wide.astype(np.int64), prob), count.dtype)


@operator()
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials of probability `prob`."""
    check_floats("binomial", count, prob)
    shape = shapes.broadcast("binomial", count.shape, prob.shape)
    operands = [x.expand(shape) for x in promotion.promote("binomial", count, prob)]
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
    if (least := np.count_nonzero(weights, 1).min()) < count:
        raise RuntimeError(
            f"multinomial: cannot draw {count} distinct indices from {least} non-zero weights; "
            "draw fewer, or pass replacement=True"
        )
    times = np.log(source.standard_exponential(weights.shape)) - np.log(weights)
    first = times.argpartition(count - 1, 1)[:, :count]
    return np.take_along_axis(first, np.take_along_axis(times, first, 1).argsort(1), 1)


@primitive(RANDOM, differentiable=False)
def _multinomial(weights: Array, count: int, replacement: bool, generator: Generator) -> Array:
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
        return _with_replacement(rows, count, generator.numpy).reshape(shape)
    return _without_replacement(rows, count, generator.numpy).reshape(shape)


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
    return _multinomial(input, count, bool(replacement), generator or default_generator)
