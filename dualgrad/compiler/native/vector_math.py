"""Transcendental functions on whole vectors, within 4 ulp.

Each reduces its argument to a short interval, and there sums a series whose first omitted term is
below the rounding error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dualgrad.compiler.native.ir import Value


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"float": _Format("i32", 23, 127, 7, 4), "double": _Format("i64", 52, 1023, 13, 10)}
# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with the constant term first."""
    total = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.fma(x, coefficient)
    return total


def clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _shifter(x: Value) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the lowest bits."""
    return 1.5 * 2.0 ** _FORMATS[x.scalar].mantissa


def nearest_multiple(x: Value, factor: float) -> Value:
    """`round(x * factor)`."""
    return x.fma(factor, _shifter(x)) - _shifter(x)


def _power_of_two(n: Value) -> Value:
    form = _FORMATS[n.scalar]
    bits = (n + (_shifter(n) + form.bias)).convert("bitcast", form.integer)
    return (bits << form.mantissa).convert("bitcast", n.scalar)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """n and q with exp(x) = 2**n * (1 + q)."""
    n = nearest_multiple(x, 1 / math.log(2))
    r = n.fma(-_LOG2_LOW, n.fma(-_LOG2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, _FORMATS[x.scalar].exp_terms + 1)]
    return n, (r * r).fma(polynomial(r, series), r)


def exp(x: Value) -> Value:
    form = _FORMATS[x.scalar]
    reach = (form.bias + form.mantissa + 2) * math.log(2)
    n, q = _split_exp(clamp(x, -reach, reach))
    # Scaling in two halves lets the result overflow, or become denormal, by itself.
    half = nearest_multiple(n, 0.5)
    scale = _power_of_two(half)
    return q.fma(scale, scale) * _power_of_two(n - half)


def _moderate_expm1(x: Value) -> Value:
    n, q = _split_exp(x)
    scale = _power_of_two(n)
    return q.fma(scale, scale - 1)


def expm1(x: Value) -> Value:
    return (x > 40).select(exp(x), _moderate_expm1(clamp(x, -40, 40))).intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    grown = _moderate_expm1((size > 20).select(40, size + size))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def log(x: Value) -> Value:
    form = _FORMATS[x.scalar]
    denormal = x < 2.0 ** (1 - form.bias)
    bits = denormal.select(x * 2.0**form.mantissa, x).convert("bitcast", form.integer)
    # x = 2**n * m, with m between the square roots of 1/2 and 2.
    lowest = (form.bias - 1 << form.mantissa) + int((math.sqrt(2) - 1) * 2**form.mantissa)
    exponent = (bits - lowest) >> form.mantissa
    f = (bits - (exponent << form.mantissa)).convert("bitcast", x.scalar) - 1
    narrow = exponent if form.integer == "i32" else exponent.convert("trunc", "i32")
    n = narrow.convert("sitofp", x.scalar)
    n = denormal.select(n - form.mantissa, n)
    # log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f.
    s = f / (f + 2)
    z = s * s
    tail = z * polynomial(z, [2 / (2 * k + 1) for k in range(1, form.log_terms + 1)])
    result = n.fma(_LOG2_HIGH, f + s.fma(tail - f, n * _LOG2_LOW))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Value) -> Value:
    u = x + 1
    lost = ((u > 0) & (u < math.inf)).select((x - (u - 1)) / u, 0)
    return u.equals(1).select(x, log(u) + lost)
