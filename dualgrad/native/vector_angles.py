"""Circular functions and their inverses on whole vectors, within 4 ulp."""

from __future__ import annotations

import math

from dualgrad.native.ir import Value
from dualgrad.native.vector_math import (
    clamp,
    economised,
    from_libm,
    low_bits,
    nearest_multiple,
    patched,
    polynomial,
    single_in_double,
)

# Half of pi in three parts. The first two have 33 bits, so their products with n < 2**20 are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


def _series(r: Value) -> tuple[Value, Value]:
    """The sine and cosine of at most an eighth of a turn."""
    z, terms = r * r, range(1, 5 if r.scalar == "float" else 9)
    sine = (r * z).fma(polynomial(z, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    return sine, polynomial(z, [(-1) ** k / math.factorial(2 * k) for k in range(terms.stop + 1)])


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """The nearest number of quarter turns, and the sine and cosine of what is left."""
    single = x.scalar == "float"
    r = x.convert("fpext", "double") if single else x
    n = nearest_multiple(r, 2 / math.pi)
    for part in _HALF_PI:
        r = n.fma(-part, r)
    r = r.convert("fptrunc", "float") if single else r
    return low_bits(n).convert("trunc", "i32"), *_series(r)


def _turned(quarters: Value, sine: Value, cosine: Value) -> Value:
    value = (quarters & 1).equals(0).select(sine, cosine)
    return (quarters & 2).equals(0).select(value, -value)


def _unless_large(name: str, x: Value, value: Value) -> Value:
    return patched(value, x.intrinsic("fabs") > 1e5, lambda: from_libm(name, x))


def sin_and_cos_of_turn(bits: Value) -> tuple[Value, Value]:
    """In single precision, of the share of a turn that 32 bits stand for."""
    rest = ((bits << 2).convert("sitofp", "float")) * (math.pi / 2**33)
    sine, cosine, quarters = *_series(rest), (bits + (1 << 29)) >> 30
    return _turned(quarters, sine, cosine), _turned(quarters + 1, sine, cosine)


def sin(x: Value) -> Value:
    return _unless_large("sin", x, x.equals(0).select(x, _turned(*_reduced(x))))


def cos(x: Value) -> Value:
    quarters, sine, cosine = _reduced(x)
    return _unless_large("cos", x, _turned(quarters + 1, sine, cosine))


def tan(x: Value) -> Value:
    quarters, sine, cosine = _reduced(x)
    is_even = (quarters & 1).equals(0)
    value = is_even.select(sine, cosine) / is_even.select(cosine, -sine)
    return _unless_large("tan", x, x.equals(0).select(x, value))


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


@single_in_double
def atan2(y: Value, x: Value) -> Value:
    return _angle(y, x)


@single_in_double
def atan(x: Value) -> Value:
    return _angle(x, x.code.constant("double", 1))


def _asin_term(k: int) -> float:
    return math.comb(2 * k + 2, k + 1) / math.pow(4, k + 1) / (2 * k + 3)


def _folded_asin(x: Value) -> tuple[Value, Value]:
    """Whether a single is beyond a half. If so, half of `acos(abs(x))`, and else `asin(abs(x))`."""
    size = x.intrinsic("fabs")
    is_far = size > 0.5
    z = is_far.select(size.fma(-0.5, 0.5), size * size)
    t = is_far.select(z.intrinsic("sqrt"), size)
    return is_far, (t * z).fma(polynomial(z, economised(_asin_term, 0, 0.25, 6)), t)


def asin(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("asin", x)
    is_far, angle = _folded_asin(x)
    return is_far.select(angle.fma(-2, math.pi / 2), angle).intrinsic("copysign", x)


def acos(x: Value) -> Value:
    if x.scalar == "double":
        return from_libm("acos", x)
    is_far, angle = _folded_asin(x)
    far = (x < 0).select(angle.fma(-2, math.pi), angle + angle)
    return is_far.select(far, math.pi / 2 - angle.intrinsic("copysign", x))
