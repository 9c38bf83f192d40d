"""Transcendental functions on whole vectors, within 4 ulp.

Each reduces its argument to a short interval, and there sums a series whose first omitted term is
below the rounding error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from dualgrad.native.ir import Value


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


def _split_exp(x: Value, small: Value | None = None) -> tuple[Value, Value]:
    """n and q with exp(x + small) = 2**n * (1 + q)."""
    n = nearest_multiple(x, 1 / math.log(2))
    r = n.fma(-_LOG2_LOW, n.fma(-_LOG2_HIGH, x))
    r = r if small is None else r + small
    series = [1 / math.factorial(k) for k in range(2, _FORMATS[x.scalar].exp_terms + 1)]
    return n, (r * r).fma(polynomial(r, series), r)


def _patched(value: Value, is_rare: Value, careful: Callable[[], Value]) -> Value:
    """`value`, but `careful()` in the rare lanes. That runs only if there is one."""
    result = value.code.stack(value.scalar, value.lanes)
    result.store(value)
    with value.code.when(is_rare.any()):
        result.store(is_rare.select(careful(), value))
    return result.load(value.scalar, value.lanes)


def _scaled(x: Value, n: Value) -> Value:
    """x * 2**n. Scaling in two halves lets the result overflow, or become denormal, by itself."""
    half = nearest_multiple(n, 0.5)
    return x * _power_of_two(half) * _power_of_two(n - half)


def exp(x: Value) -> Value:
    form = _FORMATS[x.scalar]
    vanishes = x < -(form.bias + form.mantissa + 2) * math.log(2)
    x = vanishes.select(0, x)  # Masks make this common, and arithmetic that underflows is slow.
    n, q = _split_exp(x)

    def near_the_ends() -> Value:
        return (n > form.bias + 1).select(math.inf, _scaled(q + 1, n))

    is_extreme = n.intrinsic("fabs") > form.bias - 2
    return vanishes.select(0, _patched((q + 1) * _power_of_two(n), is_extreme, near_the_ends))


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


def exp2(x: Value) -> Value:
    form = _FORMATS[x.scalar]
    reach = form.bias + form.mantissa + 2
    x = clamp(x, -reach, reach)
    whole = nearest_multiple(x, 1)
    n, q = _split_exp((x - whole) * math.log(2))
    return _scaled(q + 1, whole + n)


def _half_exp(size: Value) -> Value:
    """`exp(size) / 2`, which overflows later than its numerator."""
    n, q = _split_exp(clamp(size, 0, (_FORMATS[size.scalar].bias + 4) * math.log(2)))
    return _scaled(q + 1, n - 1)


def sinh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    grown = _moderate_expm1(clamp(size, 0, 20))
    near = (grown + grown / (grown + 1)) * 0.5
    return (size > 20).select(_half_exp(size), near).intrinsic("copysign", x)


def cosh(x: Value) -> Value:
    half = _half_exp(x.intrinsic("fabs"))
    return half + 0.25 / half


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


def atanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return (log1p((size + size) / (1 - size)) * 0.5).intrinsic("copysign", x)


def nextafter(x: Value, towards: Value) -> Value:
    form = _FORMATS[x.scalar]
    bits = x.convert("bitcast", form.integer)
    moved = ((towards > x) ^ (x > 0)).select(bits - 1, bits + 1).convert("bitcast", x.scalar)
    least = x.code.constant(x.scalar, 2.0 ** (1 - form.bias - form.mantissa))
    moved = x.equals(0).select(least.intrinsic("copysign", towards), moved)
    return ((x < towards) | (x > towards)).select(
        moved, x.equals(towards).select(towards, x + towards)
    )


def from_libm(name: str, *args: Value) -> Value:
    """The C library's function, one lane at a time."""
    code, scalar = args[0].code, args[0].scalar
    symbol, lanes = name + "f" * (scalar == "float"), max(arg.lanes for arg in args)
    rows = ([arg.lane(i) for arg in args] for i in range(lanes))
    return code.vector([code.call(symbol, scalar, *row) for row in rows])


def _single_in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    """A plain formula in double precision serves singles. Doubles go to the C library."""

    def emit(*args: Value) -> Value:
        if args[0].scalar == "double":
            return from_libm(function.__name__, *args)
        return function(*[x.convert("fpext", "double") for x in args]).convert("fptrunc", "float")

    return emit


@_single_in_double
def log2(x: Value) -> Value:
    return log(x) * (1 / math.log(2))


@_single_in_double
def log10(x: Value) -> Value:
    return log(x) * (1 / math.log(10))


@_single_in_double
def hypot(x: Value, y: Value) -> Value:
    infinite = x.intrinsic("fabs").equals(math.inf) | y.intrinsic("fabs").equals(math.inf)
    return infinite.select(math.inf, x.fma(x, y * y).intrinsic("sqrt"))


def _angle(y: Value, x: Value) -> Value:
    """`atan2` to nine digits, of doubles whose sum cannot overflow."""
    rise, run = (clamp(each.intrinsic("fabs"), 0, 1e300) for each in (y, x))
    steep = rise > run
    low, high = steep.select(run, rise), steep.select(rise, run)
    turned = low > high * math.tan(math.pi / 8)  # Then the angle is measured from the diagonal.
    t = turned.select(low - high, low) / turned.select(low + high, high.equals(0).select(1, high))
    angle = t * polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(10)])
    angle = turned.select(angle + math.pi / 4, angle)
    angle = steep.select(math.pi / 2 - angle, angle)
    return (x.convert("bitcast", "i64") < 0).select(math.pi - angle, angle).intrinsic("copysign", y)


@_single_in_double
def atan2(y: Value, x: Value) -> Value:
    return _angle(y, x)


@_single_in_double
def atan(x: Value) -> Value:
    return _angle(x, x.code.constant("double", 1))


@_single_in_double
def asin(x: Value) -> Value:
    return _angle(x, (1 - x * x).intrinsic("sqrt"))


@_single_in_double
def acos(x: Value) -> Value:
    return _angle((1 - x * x).intrinsic("sqrt"), x)


@cache
def _erfc_coefficients() -> list[float]:
    """(1 + 2 x) exp(x**2) erfc(x) is nearly constant, and is fitted in u = x / (x + 2)."""

    def flattened(u: float) -> float:
        x = 2 * u / (1 - u)
        return (1 + 2 * x) * math.exp(x * x) * math.erfc(x)

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(flattened), 10, (0, 0.85))
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef]


def _erfc_of_size(size: Value) -> Value:
    size = (size > 10.5).select(10.5, size)
    # The square of the leading 12 bits is exact, so the exponent loses nothing.
    top = (size.convert("bitcast", "i32") & -4096).convert("bitcast", "float")
    n, q = _split_exp(-(top * top), (top - size) * (top + size))
    rest = polynomial(size / (size + 2), _erfc_coefficients()) / size.fma(2, 1)
    return q.fma(rest, rest) * _power_of_two(n + 64) * 2.0**-64


def erfc(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("erfc", x)
    tail = _erfc_of_size(x.intrinsic("fabs"))
    return (x < 0).select(2 - tail, tail)


def erf(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("erf", x)
    series = [(-1) ** k / math.factorial(k) / (k + 0.5) / math.sqrt(math.pi) for k in range(9)]
    size = x.intrinsic("fabs")
    far = (1 - _erfc_of_size(size)).intrinsic("copysign", x)
    return (size < 0.8).select(x * polynomial(x * x, series), far)


# Half of pi in three parts. The first two have 33 bits, so their products with n < 2**20 are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


def _sine(name: str, x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), reduced in double precision."""
    single = x.scalar == "float"
    r = x.convert("fpext", "double") if single else x
    n = nearest_multiple(r, 2 / math.pi)
    for part in _HALF_PI:
        r = n.fma(-part, r)
    r = r.convert("fptrunc", "float") if single else r
    z, terms = r * r, range(1, 5 if single else 9)
    sine = (r * z).fma(polynomial(z, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    cosine = polynomial(z, [(-1) ** k / math.factorial(2 * k) for k in range(terms.stop + 1)])
    bits = (n + (_shifter(n) + quarter_turns)).convert("bitcast", "i64").convert("trunc", "i32")
    value = (bits & 1).equals(0).select(sine, cosine)
    value = (bits & 2).equals(0).select(value, -value)
    value = value if quarter_turns else x.equals(0).select(x, value)
    return _patched(value, x.intrinsic("fabs") > 1e5, lambda: from_libm(name, x))


def sin(x: Value) -> Value:
    return _sine("sin", x, 0)


def cos(x: Value) -> Value:
    return _sine("cos", x, 1)
