"""Gamma and Dirichlet draws that move with their concentrations.

A draw `x` moves so that its quantile stays put. With `t = x exp(u)`, and for either sign of `∞`,

    dx/da = x ((log x - digamma(a)) M₀ + M₁),   Mₙ = ∫₀^∞ uⁿ exp(a u - x expm1(u)) du.

The derivatives of the moments `Mₙ` are moments again, so one primitive gives every order.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops.checks import require
from dualgrad.ops.families import FLOATING, RANDOM
from dualgrad.ops.random.basic import check_floats, unit_doubles
from dualgrad.ops.registry import operator, primitive

#: Below this `x`, an alternating series converges in `_TERMS` terms and cancels little.
_SERIES_BELOW, _TERMS = 2.0, 24
_COEFFICIENTS = np.array([(-1) ** k / math.factorial(k) for k in range(_TERMS)])
#: Elsewhere the integral is cut off where its exponent has fallen by this much.
_DECAY = 36.0
_NODES = 32
#: The elements whose nodes fit in the cache together.
_BLOCK = 1024


def _by_series(a: Array, x: Array, order: int) -> Array:
    """Towards -∞: expand `exp(-x exp(u))`, and integrate term by term."""
    terms, divisors = np.empty((_TERMS, len(x))), a + np.arange(_TERMS)[:, None]
    terms[0], known = 1, 1
    while known < _TERMS:  # Each round doubles the powers of x that are known.
        more = terms[known : 2 * known]
        np.multiply(terms[: len(more)], terms[known - 1] * x, more)
        known *= 2
    for _ in range(order + 1):
        terms /= divisors
    total = _COEFFICIENTS @ terms
    return (-1) ** (order + 1) * math.factorial(order) * np.exp(x) * total


@functools.cache
def _gauss_legendre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes[:, None] + 1) / 2, weights / 2


def _by_quadrature(a: Array, x: Array, order: int) -> Array:
    """Towards the side on which the integrand only falls."""
    gap = x - a
    end = np.copysign(2 * _DECAY, gap) / (abs(gap) + np.hypot(gap, np.sqrt(2 * _DECAY * x)))
    for _ in range(3):  # Newton's method. The exponent is concave, so it errs on the long side.
        growth = np.expm1(end)
        end += (a * end - x * growth + _DECAY) / (gap + x * growth)
    nodes, weights = _gauss_legendre()
    u = nodes * end
    # `expm1` is scalar code. Without it the exponent is off by `x` times the rounding error.
    growth = np.exp(u) - 1 if x.max() < 100 else np.expm1(u)
    return end ** (order + 1) * ((weights * nodes[:, 0] ** order) @ np.exp(a * u - x * growth))


@primitive(FLOATING)
def gamma_tail_moment(a: Array, x: Array, order: int) -> Array:
    """`Mₙ`, towards an infinity that depends on `a` and `x` but not on the order."""
    all_a, all_x = (each.astype(np.float64).ravel() for each in np.broadcast_arrays(a, x))
    result, small = np.empty(all_x.size, x.dtype), all_x < _SERIES_BELOW
    for method, chosen in ((_by_series, small), (_by_quadrature, ~small)):
        places = np.flatnonzero(chosen)
        for start in range(0, len(places), _BLOCK):
            block = places[start : start + _BLOCK]
            result[block] = method(all_a[block], all_x[block], order)
    return result.reshape(np.broadcast(a, x).shape)


@primitive(RANDOM, differentiable=False)
def _draw_gamma(concentration: Array, generator: Generator) -> Array:
    if not (valid := concentration >= 0).all():
        raise RuntimeError(
            f"_standard_gamma: concentrations cannot be negative, got {concentration[~valid][0]}"
        )
    return np.array(generator.numpy.standard_gamma(concentration.astype(np.float64, copy=False)))


@primitive(FLOATING)
def _gamma_quantile(concentration: Array, draw: Array) -> Array:
    """The draw as a function of the concentration. Unlike drawing, this can be run again."""
    return draw.copy()


@functools.cache
def _least(dtype: DType) -> float:
    """What small draws are raised to. Half precision needs its subnormal numbers for range."""
    return 2.0**-24 if dtype is dtypes.float16 else dtypes.finfo(dtype).tiny


def _gamma_doubles(concentration: Tensor, generator: Generator | None) -> Tensor:
    draw = _draw_gamma(concentration, generator or default_generator)
    return _gamma_quantile(concentration, draw.clamp(min=_least(draw.dtype)))


@operator()
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Positive draws from gamma distributions of scale 1, differentiable by the concentrations."""
    check_floats("_standard_gamma", input)
    draws = _gamma_doubles(input.double(), generator)
    return draws.clamp(min=_least(input.dtype)).to(input.dtype)


@operator()
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws from the simplex along the last dimension, differentiable by the concentrations."""
    check_floats("_sample_dirichlet", input)
    require(input > 0, RuntimeError, "_sample_dirichlet: concentrations must be positive")
    # Gamma(a) is Gamma(a + 1) U^(1/a), whose logarithm survives where small draws would underflow.
    a, below_one = input.double(), 1 - dtypes.finfo(input.dtype).eps / 2
    logs = _gamma_doubles(a + 1, generator).log() + (-unit_doubles(a.shape, generator)).log1p() / a
    weights = (logs - logs.detach().amax(-1, keepdim=True)).exp() if logs.numel() else logs
    shares = weights / weights.sum(-1, keepdim=True)
    return shares.clamp(_least(input.dtype), below_one).to(input.dtype)
