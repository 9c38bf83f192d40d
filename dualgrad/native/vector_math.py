"""Transcendental functions on whole vectors, within 4 ulp.

Each reduces its argument to a short interval, and there sums a series whose omitted terms are below
the rounding error. `vector_angles` has the circular functions.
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


_FORMATS = {"float": _Format("i32", 23, 127, 5, 3), "double": _Format("i64", 52, 1023, 10, 7)}
# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with the constant term first."""
    total = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.fma(x, coefficient)
    return total


@cache
def economised(term: Callable[[int], float], low: float, high: float, count: int) -> list[float]:
    """`count` coefficients that stand in, on an interval, for a longer power series."""
    series = np.polynomial.Polynomial([term(k) for k in range(3 * count)])
    short = series.convert([low, high], np.polynomial.Chebyshev).truncate(count)
    return [*map(float, short.convert(kind=np.polynomial.Polynomial).coef)]


def clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def as_bits(x: Value) -> Value:
    return x.convert("bitcast", _FORMATS[x.scalar].integer)


def packed(first: Value, second: Value) -> Value:
    """Two singles as one word, in which they follow each other in memory."""
    low, high = (as_bits(x).convert("zext", "i64") for x in (first, second))
    return low | (high << 32)


def in_double(function: Callable[..., Value], *args: Value) -> Value:
    """A function of doubles, on singles or doubles."""
    if args[0].scalar == "double":
        return function(*args)
    return function(*[x.convert("fpext", "double") for x in args]).convert("fptrunc", "float")


def _shifter(x: Value) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the lowest bits."""
    return 1.5 * 2.0 ** _FORMATS[x.scalar].mantissa


def nearest_multiple(x: Value, factor: float) -> Value:
    """`round(x * factor)`."""
    return x.fma(factor, _shifter(x)) - _shifter(x)


def low_bits(whole: Value, offset: int = 0) -> Value:
    """An integer that ends in the bits of `whole + offset`."""
    return as_bits(whole + (_shifter(whole) + offset))


def _power_of_two(n: Value, offset: int = 0) -> Value:
    """`2 ** (n + offset)`."""
    form = _FORMATS[n.scalar]
    return (low_bits(n, form.bias + offset) << form.mantissa).convert("bitcast", n.scalar)


def _exp_term(k: int) -> float:
    return 1 / math.factorial(k + 2)


def _split_exp(x: Value, small: Value | None = None) -> tuple[Value, Value]:
    """n and q with exp(x + small) = 2**n * (1 + q)."""
    n = nearest_multiple(x if small is None else x + small, 1 / math.log(2))
    r = n.fma(-_LOG2_LOW, n.fma(-_LOG2_HIGH, x))
    r = r if small is None else r + small
    series = economised(_exp_term, -0.35, 0.35, _FORMATS[x.scalar].exp_terms)
    return n, (r * r).fma(polynomial(r, series), r)


def patched(value: Value, is_rare: Value, careful: Callable[[], Value]) -> Value:
    """`value`, but `careful()` in the rare lanes. That runs only if there is one."""
    value = value.splat(max(value.lanes, is_rare.lanes))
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
    return vanishes.select(0, patched((q + 1) * _power_of_two(n), is_extreme, near_the_ends))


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


def _binary_parts(x: Value, least: float) -> tuple[Value, Value]:
    """n and m with x = 2**n * m, where m is from `least` up to twice that. x is positive."""
    form = _FORMATS[x.scalar]
    denormal = x < 2.0 ** (1 - form.bias)
    bits = as_bits(denormal.select(x * 2.0**form.mantissa, x))
    lowest = (form.bias - 1 << form.mantissa) + int((2 * least - 1) * 2**form.mantissa)
    exponent = (bits - lowest) >> form.mantissa
    m = (bits - (exponent << form.mantissa)).convert("bitcast", x.scalar)
    narrow = exponent if form.integer == "i32" else exponent.convert("trunc", "i32")
    n = narrow.convert("sitofp", x.scalar)
    return denormal.select(n - form.mantissa, n), m


def binary_exponent(x: Value) -> Value:
    size = x.intrinsic("fabs")
    n = _binary_parts(size, 0.5)[0]
    return ((size > 0) & (size < math.inf)).select(n, 0).convert("fptosi", "i32")


def _log_term(k: int) -> float:
    return 2 / (2 * k + 3)


def _logarithm(x: Value, combine: Callable[[Value, Value, Value], Value]) -> Value:
    """`combine(n, f, rest)`, where log(x) = n log(2) + f + rest."""
    n, m = _binary_parts(x, math.sqrt(0.5))
    # log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f.
    f = m - 1
    s = f / (f + 2)
    z = s * s
    series = polynomial(z, economised(_log_term, 0, 0.0295, _FORMATS[x.scalar].log_terms))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(combine(n, f, s * z.fma(series, -f)), special)


def log(x: Value) -> Value:
    return _logarithm(x, lambda n, f, rest: n.fma(_LOG2_HIGH, f + n.fma(_LOG2_LOW, rest)))


def log2(x: Value) -> Value:
    return _logarithm(x, lambda n, f, rest: (f + rest).fma(1 / math.log(2), n))


def log10(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("log10", x)
    high = 0.301025390625  # So few bits of log10(2) that its product with an exponent is exact.
    low, scale = math.log10(2) - high, 1 / math.log(10)
    return _logarithm(x, lambda n, f, rest: n.fma(high, (f + rest).fma(scale, n * low)))


def log1p(x: Value) -> Value:
    u = x + 1
    lost = ((u > 0) & (u < math.inf)).select((x - (u - 1)) / u, 0)
    return u.equals(1).select(x, log(u) + lost)


#: Beyond this, `x * x + 1` rounds as `x * x` does.
_HUGE = 2.0**28


def asinh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    excess = size + size * size / (size.fma(size, 1).intrinsic("sqrt") + 1)
    value = log1p((size > _HUGE).select(size - 1, excess))
    return (size > _HUGE).select(value + math.log(2), value).intrinsic("copysign", x)


def acosh(x: Value) -> Value:
    t = (x < 1).select(math.nan, x - 1)
    value = log1p((t > _HUGE).select(t, t + t.fma(t, t + t).intrinsic("sqrt")))
    return (t > _HUGE).select(value + math.log(2), value)


def atanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return (log1p((size + size) / (1 - size)) * 0.5).intrinsic("copysign", x)


def nextafter(x: Value, towards: Value) -> Value:
    form = _FORMATS[x.scalar]
    bits = as_bits(x)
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


def single_in_double(function: Callable[..., Value]) -> Callable[..., Value]:
    """A plain formula in double precision serves singles. Doubles go to the C library."""

    def emit(*args: Value) -> Value:
        is_double = args[0].scalar == "double"
        return from_libm(function.__name__, *args) if is_double else in_double(function, *args)

    return emit


@single_in_double
def hypot(x: Value, y: Value) -> Value:
    infinite = x.intrinsic("fabs").equals(math.inf) | y.intrinsic("fabs").equals(math.inf)
    return infinite.select(math.inf, x.fma(x, y * y).intrinsic("sqrt"))


@single_in_double
def pow(x: Value, y: Value) -> Value:
    size = x.intrinsic("fabs")
    n, q = _split_exp(clamp(y * log(size), -200, 200))
    value = (q + 1) * _power_of_two(n)
    half = (y * 0.5).intrinsic("floor")
    is_odd, is_even = (y - (half + half)).equals(1), y.equals(half + half)
    value = (x < 0).select(is_even.select(value, is_odd.select(-value, math.nan)), value)
    is_usual = (size > 0) & (size < math.inf) & (y.intrinsic("fabs") < math.inf)
    return patched(value, is_usual ^ True, lambda: from_libm("pow", x, y))


def ldexp(x: Value, power: Value) -> Value:
    """Of singles. A power that is not whole is welcome."""

    def scaled(x: Value, power: Value) -> Value:
        is_infinite = power.intrinsic("fabs").equals(math.inf)
        return x * exp2(is_infinite.select(power, clamp(power, -400, 400)))

    return in_double(scaled, x, power)


@single_in_double
def fmod(x: Value, y: Value) -> Value:
    """A quotient of singles that is this small is not rounded up to the next whole number."""
    quotient = x / y
    value = (x - quotient.intrinsic("trunc") * y).intrinsic("copysign", x)
    is_usual = (quotient.intrinsic("fabs") < 2**22) & (y.intrinsic("fabs") < math.inf)
    return patched(value, is_usual ^ True, lambda: from_libm("fmod", x, y))


#: Beyond this, `exp(-x**2)` is below the least single.
_BELL_END = 10.25
#: Up to there, `exp(-x**2) / erfc(x)` is `1 + x (sqrt(pi) - this quotient)` to 2 parts in 10**8.
_ABOVE = (0.6440737232, 0.5579910852, 0.2218433747, 0.03842775217)
_BELOW = (1, 1.2905541245, 0.7868055162, 0.2557437529, 0.03843270749)


def _bell_parts(x: Value) -> tuple[Value, Value, Value]:
    """The size of a single, bounded, and `exp(-size**2)` as two factors that cannot underflow."""
    size = x.intrinsic("fabs")
    size = (size > _BELL_END).select(_BELL_END, size)
    # The square of the leading 12 bits is exact, so the exponent loses nothing.
    top = (as_bits(size) & -4096).convert("bitcast", "float")
    n, q = _split_exp(-(top * top), (top - size) * (top + size))
    return size, q.fma(2.0**-64, 2.0**-64), _power_of_two(n, 64)


def bell(x: Value) -> Value:
    """`exp(-x**2)`. Beside `erf` or `erfc` of the same single, it costs one instruction."""
    if x.scalar == "double":
        return exp(-(x * x))
    _, fraction, power = _bell_parts(x)
    return fraction * power


def _erfc_of_size(x: Value) -> Value:
    size, fraction, power = _bell_parts(x)
    slope = math.sqrt(math.pi) - polynomial(size, _ABOVE) / polynomial(size, _BELOW)
    return fraction / size.fma(slope, 1) * power


def erfc(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("erfc", x)
    tail = _erfc_of_size(x)
    return (x < 0).select(2 - tail, tail)


def _erf_term(k: int) -> float:
    return math.pow(-1, k) / math.factorial(k) / (k + 0.5) / math.sqrt(math.pi)


def erf(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("erf", x)
    near = x * polynomial(x * x, economised(_erf_term, 0, 0.64, 6))
    far = (1 - _erfc_of_size(x)).intrinsic("copysign", x)
    return (x.intrinsic("fabs") < 0.8).select(near, far)
