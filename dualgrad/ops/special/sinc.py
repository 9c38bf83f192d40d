"""`sin(t) / t` with derivatives of every order, where t is x times a `scale` of pi or 1."""

from __future__ import annotations

import math

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.natively import natively
from dualgrad.ops.registry import ELEMENTWISE, OUT, operator
from dualgrad.ops.special.kernels import nth_derivative, polynomial, real_function


def _series(x: Tensor, scale: float, order: int) -> Tensor:
    t, odd = scale * x, order % 2
    powers = range(odd, 24 + 2 * order if order else 3, 2)[::-1]
    terms = [(-1) ** ((j + order) // 2) / (math.factorial(j) * (j + order + 1)) for j in powers]
    series = polynomial(terms, t * t) * scale**order
    return series * t if odd else series


def _wave(x: Tensor, scale: float, quarter: int) -> Tensor:
    """The sine of t, or its cosine. Whole periods are removed before pi is rounded in."""
    if scale == 1:
        return x.cos() if quarter else x.sin()
    half = x.real.round() / 2
    offset, sign = x - 2 * half, 1 - 4 * (half - half.floor())
    angle = 0.5 - where(offset.real < 0, -offset, offset) if quarter else offset
    return sign * (math.pi * angle).sin()


def _recurrence(x: Tensor, scale: float, order: int) -> Tensor:
    """Leibniz's rule, applied to `x * f(x) = sin(t) / scale`."""
    waves = [_wave(x, scale, quarter) for quarter in range(min(order + 1, 2))]
    value = waves[0] / scale / x
    for n in range(1, order + 1):
        value = ((-1) ** (n // 2) * scale ** (n - 1) * waves[n % 2] - n * value) / x
    return value


@natively
def _derivative(x: Tensor, scale: float, order: int) -> Tensor:
    near = x.abs() < ((1 + order / 2) / scale if order else 1e-100)
    value = where(near, _series(x, scale, order), _recurrence(x, scale, order))
    return value if x.is_complex() else where(x.isinf(), 0, value)


def _normalised(x: Array, order: int) -> Array:
    return _derivative(x, scale=math.pi, order=order)


def _plain(x: Array, order: int) -> Array:
    return _derivative(x, scale=1.0, order=order)


@operator(ELEMENTWISE, names="sinc special.sinc")
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return nth_derivative(input, _normalised, 0)


@operator(OUT, names="special.spherical_bessel_j0")
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(input) / input`, and 1 at 0."""
    return real_function("spherical_bessel_j0", input, _plain)
