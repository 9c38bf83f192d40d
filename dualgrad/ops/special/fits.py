"""What the native code of special functions shares. It works on vectors of doubles.

SciPy's code is scalar. For singles, a polynomial through some of its values is just as accurate.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native.ir import Value
from dualgrad.native.vector_angles import cos, sin
from dualgrad.native.vector_math import patched, polynomial


def fitted(
    x: Value, function: Callable[[Array], Array], low: float, high: float, degree: int
) -> Value:
    """The polynomial that meets a smooth function at Chebyshev's points from `low` to `high`."""
    middle, reach = (high + low) / 2, (high - low) / 2
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    coefficients = np.polynomial.chebyshev.cheb2poly(series.coef).tolist()
    u = x.fma(1 / reach, -middle / reach)
    square = u * u  # Two chains of half the length.
    return polynomial(square, coefficients[1::2]).fma(u, polynomial(square, coefficients[::2]))


def either(condition: Value, chosen: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """`select`, which computes only what some lane needs."""
    nothing = condition.code.constant("double", math.nan)
    return patched(patched(nothing, condition, chosen), condition ^ True, otherwise)


def tail(x: Value, function: Callable[[Array], Array], start: float) -> Value:
    """From `start` on, a function that is a series in `1 / x` over `sqrt(x)`."""
    inverse = 1 / x
    series = fitted(inverse, lambda t: function(1 / t) / np.sqrt(t), 0, 1 / start, 15)
    return series * inverse.intrinsic("sqrt")


def wave(x: Value, amplitude: Callable[[Array], Array], start: float) -> Value:
    """The real part of `amplitude(x) exp(i x)`, for a complex amplitude that suits `tail`."""
    real = tail(x, lambda t: amplitude(t).real, start)
    imag = tail(x, lambda t: amplitude(t).imag, start)
    return x.equals(math.inf).select(0, real * cos(x) - imag * sin(x))
