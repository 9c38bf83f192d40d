"""The error function, the normal distribution, and their inverses."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import FLOATING
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.natively import natively
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, OUT, operator, primitive
from dualgrad.ops.special.kernels import fit, piecewise, polynomial, real_function, scipy_special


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


def erfcx_derivatives(x: Array, order: int) -> Array:
    """The derivative of `erfcx` of any order."""
    if not order:
        return scipy_special("erfcx")(x)
    return piecewise(x, order, x > 3, _erfcx_downwards, _erfcx_upwards)


@operator(OUT, names="special.erfcx")
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without underflow."""
    return real_function("erfcx", input, erfcx_derivatives)


@cache
def _erfinv_fit() -> list[float]:
    """`erfinv(x) / x` is smooth in `sqrt(-log(1 - x ** 2))`, which is below 4 for a single."""

    def flattened(u: Array) -> Array:
        x = np.sqrt(-np.expm1(-((2 * u + 2) ** 2)))
        return scipy_special("erfinv")(x) / x

    return fit(flattened, 19)


@natively
def _fitted_erfinv(x: Tensor) -> Tensor:
    """Of singles, on whole vectors. SciPy's code is scalar."""
    depth = (-((1 - x) * (1 + x)).log()).abs().sqrt()
    ratio = polynomial(_erfinv_fit(), depth.double() / 2 - 1)
    return (x * where(x.abs() == 1, math.inf, ratio)).float()


@operator(ELEMENTWISE, names="erfinv special.erfinv")
@primitive(FLOATING)
def erfinv(input: Array) -> Array:
    """The inverse of the error function."""
    return (_fitted_erfinv if input.dtype == np.float32 else scipy_special("erfinv"))(input)


@operator(OUT, names="special.ndtr")
def ndtr(input: Tensor) -> Tensor:
    """The distribution function of the standard normal distribution."""
    return erfc(input * -math.sqrt(0.5)) * 0.5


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
