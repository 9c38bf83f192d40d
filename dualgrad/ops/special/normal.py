"""The error function, the normal distribution, and their inverses."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.elementwise import declare_native
from dualgrad.native.ir import Value
from dualgrad.native.vector_math import exp, in_double, log, patched
from dualgrad.ops.families import FLOATING
from dualgrad.ops.pointwise.natively import one_pass
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, OUT, operator, primitive
from dualgrad.ops.special.fits import fitted
from dualgrad.ops.special.kernels import (
    COST,
    Smooth,
    of_singles,
    piecewise,
    real_function,
    scipy_special,
)


@operator(ELEMENTWISE | FOREACH, names="erf special.erf")
@primitive(FLOATING)
def erf(input: Array) -> Array:
    """The error function."""
    return scipy_special("erf")(input)


@operator(ELEMENTWISE | FOREACH, names="erfc special.erfc")
@primitive(FLOATING)
def erfc(input: Array) -> Array:
    """`1 - erf(input)`, accurate for large elements."""
    return scipy_special("erfc")(input)


@primitive(FLOATING)
def bell(input: Array) -> Array:
    """`exp(-input ** 2)`. As the slope of `erf` or `erfc`, its native code shares their work."""
    return np.exp(-np.square(input, dtype=np.float64)).astype(input.dtype)


def _erfcx_upwards(x: Array, order: int) -> Array:
    """By the recurrence `f[n + 1] = 2 x f[n] + 2 n f[n - 1]`, which cancels for large x."""
    before = scipy_special("erfcx")(x)
    last = 2 * x * before - 2 / math.sqrt(math.pi)
    for n in range(1, order):
        before, last = last, 2 * (x * last + n * before)
    return last


def _erfcx_downwards(x: Array, order: int) -> Array:
    """By the same recurrence as a continued fraction for the ratios `f[n] / f[n - 1]`."""
    value, ratio = scipy_special("erfcx")(x), np.zeros_like(x)
    for n in range(36 + 2 * order, 0, -1):
        ratio = n / (ratio / 2 - x)
        if n <= order:
            value *= ratio
    return value


def _erfcx_derivatives(x: Array, order: int) -> Array:
    if not order:
        return scipy_special("erfcx")(x)
    return piecewise(x, order, x > 3, _erfcx_downwards, _erfcx_upwards)


def _erfcx_of_size(size: Value, order: int) -> Value:
    """It falls like a power of `t = 1 / (size + 3)`, and is otherwise smooth in that."""

    def flattened(t: Array) -> Array:
        return _erfcx_derivatives(1 / t - 3, order) / t ** (order + 1)

    t = 1 / (size + 3)
    return fitted(t, flattened, 0, 1 / 3, 15) * (t * t if order else t)


def _erfcx_natively(x: Value, order: int) -> Value:
    right = _erfcx_of_size(x.intrinsic("fabs"), order)
    return patched(
        right, x < 0, lambda: exp(x * x).fma(*((4 * x, right) if order else (2, -right)))
    )


ERFCX = Smooth(_erfcx_derivatives, _erfcx_natively)


@operator(OUT, names="special.erfcx")
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without underflow."""
    return real_function("erfcx", input, ERFCX)


def _erfinv_ratio(depth: Array) -> Array:
    """`erfinv(x) / x`, which is smooth in the depth `sqrt(-log(1 - x ** 2))`."""
    x = np.sqrt(-np.expm1(-depth * depth))
    return scipy_special("erfcinv")(np.exp(-depth * depth) / (1 + x)) / x


def _stretched(x: Value, gap: Value, scale: float) -> Value:
    """`scale * erfinv(x)` for a single, given `1 - x ** 2` to full precision."""

    def wide(x: Value, depth: Value) -> Value:
        usual = fitted(depth, _erfinv_ratio, 0, 2, 13)
        ratio = patched(usual, depth > 2, lambda: fitted(depth, _erfinv_ratio, 2, 10.2, 21))
        return x * scale * depth.equals(math.inf).select(depth, ratio)

    return in_double(wide, x, log(gap).intrinsic("fabs").intrinsic("sqrt"))


declare_native("erfinv", "s", lambda x: _stretched(x, (1 - x) * (1 + x), 1), COST)
declare_native("ndtri", "s", lambda p: _stretched(2 * p - 1, 4 * p * (1 - p), math.sqrt(2)), COST)


@operator(ELEMENTWISE, names="erfinv special.erfinv")
@primitive(FLOATING)
def erfinv(input: Array) -> Array:
    """The inverse of the error function."""
    return np.copysign(scipy_special("erfinv")(input), input)  # SciPy drops the sign of a zero.


@one_pass
def _ndtr(input: Tensor) -> Tensor:
    return erfc(input * -math.sqrt(0.5)) * 0.5


@operator(OUT, names="special.ndtr")
def ndtr(input: Tensor) -> Tensor:
    """The distribution function of the standard normal distribution."""
    return _ndtr(input)


def _log_ndtr_natively(x: Value) -> Value:
    """One logarithm serves both sides. On the right, what its argument lost is added back."""
    scaled, exponent = _erfcx_of_size(x.intrinsic("fabs") * math.sqrt(0.5), 0) / 2, -0.5 * x * x
    upper = scaled * exp(exponent)
    lower = 1 - upper
    value = log((x < 0).select(scaled, lower)) + (x < 0).select(exponent, 1 - lower - upper)
    return -value.intrinsic("fabs")  # It vanishes from below.


of_singles("log_ndtr", _log_ndtr_natively)


@operator(OUT, names="special.log_ndtr")
@primitive(FLOATING)
def log_ndtr(input: Array) -> Array:
    """The logarithm of `ndtr`, accurate in both tails."""
    return scipy_special("log_ndtr")(input)


@operator(OUT, names="special.ndtri")
@primitive(FLOATING)
def ndtri(input: Array) -> Array:
    """The quantile function of the standard normal distribution."""
    return scipy_special("ndtri")(input)
