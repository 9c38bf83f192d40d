"""`sin(t) / t` with derivatives of every order, where t is x times a `scale` of pi or 1."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.native.ir import Value
from dualgrad.native.vector_angles import cos, sin
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.natively import natively
from dualgrad.ops.registry import ELEMENTWISE, OUT, operator
from dualgrad.ops.special.kernels import Smooth, nth_derivative, real_function


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The constant term is last, and not the only one. Pairing terms keeps the chains short."""
    terms: list[Operand] = [*coefficients[::-1]]
    while len(terms) > 2:
        pairs = [x * high + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x
    return x * terms[1] + terms[0]


def _series(x: Tensor, scale: float, order: int) -> Tensor:
    t, odd = scale * x, order % 2
    powers = range(odd, 24 + 2 * order if order else 3, 2)[::-1]
    terms = [(-1) ** ((j + order) // 2) / (math.factorial(j) * (j + order + 1)) for j in powers]
    series = _polynomial(terms, t * t) * scale**order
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


def _smooth(scale: float) -> Smooth:
    def derivatives(x: Array, order: int) -> Array:
        return _derivative(x, scale=scale, order=order)

    def of_singles(x: Value, order: int) -> Value:
        """Doubles have the digits to spare for the plain formulas, except just beside 0."""
        whole = x.intrinsic("roundeven") * (scale != 1)
        sign = 1 - 4 * (whole / 2 - (whole / 2).intrinsic("floor"))
        t, angle = scale * x, scale * (x - whole)
        value = x.equals(0).select(1, sign * sin(angle) / t)
        if order:
            near = scale * t * (t * t / 30 - 1 / 3)
            value = (t.intrinsic("fabs") < 0.005).select(near, (sign * cos(angle) - value) / x)
        return x.intrinsic("fabs").equals(math.inf).select(0, value)

    return Smooth(derivatives, of_singles)


_NORMALISED, _PLAIN = _smooth(math.pi), _smooth(1.0)


@operator(ELEMENTWISE, names="sinc special.sinc")
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    return nth_derivative(input, _NORMALISED, 0)


@operator(OUT, names="special.spherical_bessel_j0")
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(input) / input`, and 1 at 0."""
    return real_function("spherical_bessel_j0", input, _PLAIN)
