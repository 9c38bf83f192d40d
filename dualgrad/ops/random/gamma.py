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
from dualgrad.core.generator import Generator
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops.families import FLOATING
from dualgrad.ops.pointwise.natively import natively
from dualgrad.ops.random.continuous import exponential_law
from dualgrad.ops.random.draws import check_floats, draw, draw_given
from dualgrad.ops.random.samplers import Sampler
from dualgrad.ops.registry import operator, primitive

#: Below this `x`, an alternating series converges in `_TERMS` terms and cancels little.
_SERIES_BELOW, _TERMS = 2.0, 24
#: Elsewhere the integral is cut off where its exponent has fallen by this much.
_DECAY = 36.0
_NODES = 32


@natively
def _by_series(a: Tensor, x: Tensor, order: int) -> Tensor:
    """Towards -∞: expand `exp(-x exp(u))`, and integrate term by term."""
    total = a * 0
    for k in reversed(range(_TERMS)):
        total = total * x + (-1) ** k / math.factorial(k) * (1 / (a + k)) ** (order + 1)
    return x.exp() * total * (math.factorial(order) * (1 if order % 2 else -1))


@natively
def _by_quadrature(a: Tensor, x: Tensor, order: int) -> Tensor:
    """Towards the side on which the integrand only falls."""
    gap = x - a
    end = (2 * _DECAY / (gap.abs() + gap.hypot((2 * _DECAY * x).sqrt()))).copysign(gap)
    for _ in range(3):  # Newton's method. The exponent is concave, so it errs on the long side.
        growth = end.expm1()
        end = end + (a * end - x * growth + _DECAY) / (gap + x * growth)
    total = a * 0
    for root, weight in np.transpose(np.polynomial.legendre.leggauss(_NODES)).tolist():
        u = end * (node := (root + 1) / 2)
        total = total + weight / 2 * node**order * (a * u - x * u.expm1()).exp()
    return end ** (order + 1) * total


@primitive(FLOATING)
def gamma_tail_moment(a: Array, x: Array, order: int) -> Array:
    """`Mₙ`, towards an infinity that depends on `a` and `x` but not on the order."""
    all_a, all_x = np.empty(shape := np.broadcast(a, x).shape), np.empty(shape)
    all_a[...], all_x[...] = a, x
    result, small = np.empty(all_x.shape, x.dtype), all_x < _SERIES_BELOW
    for method, chosen in ((_by_series, small), (_by_quadrature, ~small)):
        if (places := chosen.ravel().nonzero()[0]).size:
            result.put(places, method(all_a.take(places), all_x.take(places), order=order))
    return result


@primitive(FLOATING)
def _gamma_quantile(concentration: Array, draw: Array) -> Array:
    """The draw as a function of the concentration. Unlike drawing, this can be run again."""
    return draw.copy()


@functools.cache
def _unit_range(dtype: DType) -> tuple[float, float]:
    """The numbers next to 0 and below 1. Half precision needs its subnormal ones for range."""
    info = dtypes.finfo(dtype)
    return 2.0**-24 if dtype is dtypes.float16 else info.tiny, 1 - info.eps / 2


_any_gamma_law = Sampler(
    "random_standard_gamma",
    lambda call, a: call("double", a),
    ((0, math.inf, "_standard_gamma: concentrations cannot be negative"),),
)


def _gamma_law(source: np.random.Generator, concentration: Array) -> Array:
    draws = _any_gamma_law(source, concentration)
    return np.maximum(draws, _unit_range(dtypes.FROM_NUMPY[draws.dtype])[0], out=draws)


@operator()
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Positive draws from gamma distributions of scale 1, differentiable by the concentrations."""
    check_floats("_standard_gamma", input)
    return _gamma_quantile(input, draw_given(_gamma_law, input, generator))


_next_gamma_law = Sampler(
    "random_standard_gamma",
    lambda call, a: call("double", a + 1),
    ((math.ulp(0), math.inf, "_sample_dirichlet: concentrations must be positive"),),
)


@fused()
def _log_gammas(larger: Tensor, waits: Tensor, a: Tensor) -> Tensor:
    """Gamma(a) is Gamma(a + 1) U^(1/a), whose logarithm survives where draws would underflow."""
    return larger.log() - waits / a


@fused()
def _inside_unit_range(shares: Tensor, dtype: DType) -> Tensor:
    return shares.clamp(*_unit_range(dtype)).to(dtype)


@operator()
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws from the simplex along the last dimension, differentiable by the concentrations."""
    check_floats("_sample_dirichlet", input)
    a = input.double()
    larger = _gamma_quantile(a + 1, draw_given(_next_gamma_law, a, generator))
    waits = draw("_sample_dirichlet", exponential_law, a._data.shape, a.dtype, generator)
    shares = _log_gammas(larger, waits, a).softmax(-1)
    return _inside_unit_range(shares, input.dtype)
