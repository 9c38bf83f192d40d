"""The gamma function and its relatives."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.native.elementwise import declare_native
from dualgrad.native.ir import Value
from dualgrad.native.lanes import lanewise
from dualgrad.native.vector_angles import sin
from dualgrad.native.vector_math import clamp, exp, from_libm, in_double, log, patched, polynomial
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import FLOATING
from dualgrad.ops.promotion import inexact
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, INPLACE, OUT, operator, primitive
from dualgrad.ops.special.fits import either, fitted
from dualgrad.ops.special.kernels import COST, of_singles, scipy_special

#: The Bernoulli numbers from B2 up to B14.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
#: The positive root of digamma, in two parts.
_ROOT = (1.4616321449683622, 9.549995429965697e-17)


def _sine_of_offset(x: Value) -> Value:
    """`sin(pi * x)` but for its sign, with the whole periods removed before pi is rounded in."""
    return sin(math.pi * (x - x.intrinsic("roundeven")))


def _lgamma_natively(x: Value) -> Value:
    """Below 3 its roots are taken out as factors, and above that, the terms of Stirling's rule."""
    reference, size = scipy_special("gammaln"), x.intrinsic("fabs")
    logarithm = log(size)

    def excess(t: Array) -> Array:
        return reference(1 / t) + (1 / t - 0.5) * np.log(t) + 1 / t

    def near() -> Value:
        is_low = size < 1
        y = is_low.select(size + 1, size)
        rest = fitted(y, lambda t: reference(t) / ((t - 1) * (t - 2)), 1, 3, 21)
        return (y - 1) * (y - 2) * rest + is_low.select(-logarithm, 0)

    def far() -> Value:
        return (size - 0.5) * (logarithm - 1) - 0.5 + fitted(1 / size, excess, 0, 1 / 3, 9)

    def reflected() -> Value:
        return log(math.pi / (x * _sine_of_offset(x)).intrinsic("fabs")) - right

    right = either(size < 3, near, far)
    return size.equals(math.inf).select(size, patched(right, x < 0, reflected))


of_singles("lgamma", _lgamma_natively)


@operator(ELEMENTWISE | FOREACH, names="lgamma special.gammaln")
@primitive(FLOATING)
def lgamma(input: Array) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return scipy_special("gammaln")(np.where(input == -np.inf, np.inf, input))


def _whole_power(x: Value, n: int) -> Value:
    return x if n == 1 else _whole_power(x * x, n // 2) * (x if n % 2 else 1)


def _zeta_tail(s: Value | float, inverse: Value) -> Value:
    """By Euler and Maclaurin: `zeta(s, a) a ** s - a / (s - 1)`, from `1 / a` for a large `a`."""
    total = inverse.code.constant("double", 0)
    for j in range(len(_BERNOULLI), 0, -1):
        rising = inverse * inverse * ((s + 2 * j - 1) * (s + 2 * j))
        total = total.fma(rising, _BERNOULLI[j - 1] / math.factorial(2 * j))
    return total.fma(inverse * s, 0.5)


def _polygamma_right(x: Value, n: int) -> Value:
    """Ten terms of the series, and its tail. Only digamma heeds the sign of a zero."""
    # A large factorial goes into the powers, which would underflow without it.
    root, factor = (math.exp(math.lgamma(n + 1) / (n + 1)), 1) if n > 20 else (1, math.factorial(n))
    inverse = 1 / (x + 10)
    lead = _whole_power(inverse * root, n) * root if n else 1
    total = lead * (inverse * _zeta_tail(n + 1, inverse) + (1 / n if n else -log(x + 10)))
    for k in reversed(range(10)):
        total = total + _whole_power(root / (x + k if k or n else x), n + 1)
    return (total if n % 2 else -total) * float(factor)


def _polygamma_natively(x: Value, n: int) -> Value:
    """Below 0 by reflection, where `pi cot(pi x)` has derivatives that are polynomials in it."""
    order, n = n, min(n, 172 - n % 2)  # From 171 on, that polynomial's terms are infinite.

    def reflected(x: Value, right: Value) -> Value:
        offset, terms = x - x.intrinsic("roundeven"), np.array([np.pi, 0])
        for _ in range(n):
            terms = np.convolve(np.polyder(terms), [-np.pi, 0, -np.pi])
        cotangent = sin(math.pi * (0.5 - offset.intrinsic("fabs"))) / _sine_of_offset(x)
        at_pole = (-1) ** n * _whole_power(cotangent, n + 1)
        is_infinite = cotangent.intrinsic("fabs").equals(math.inf)
        periodic = is_infinite.select(at_pole, polynomial(cotangent, terms[::-1].tolist()))
        value = (-1) ** n * right - periodic
        return value if n else offset.equals(0).select(math.nan, value)

    def wide(y: Value) -> Value:
        right = _polygamma_right((y < 0).select(1 - y, y), order)
        return patched(right, y < 0, lambda: reflected(y, right))

    value = in_double(wide, x)
    if n or x.scalar == "float":
        return value
    # Beside its root the terms of digamma cancel, so a double takes Taylor's series there.
    step, orders = x - _ROOT[0] - _ROOT[1], np.arange(2, 24)
    taylor = ((-1.0) ** orders * scipy_special("zeta")(orders, _ROOT[0])).tolist()
    return patched(value, step.intrinsic("fabs") < 0.25, lambda: step * polynomial(step, taylor))


declare_native("polygamma", "f", _polygamma_natively, COST)


@primitive(FLOATING)
def _polygamma(input: Array, n: int) -> Array:
    return lanewise(_polygamma_natively, COST, n)(input)


@operator(ELEMENTWISE, names="digamma special.digamma special.psi")
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return _polygamma(input, 0)


@operator(OUT, names="polygamma special.polygamma")
def polygamma(n: int, input: Tensor) -> Tensor:
    """The nth derivative of `digamma`."""
    if not isinstance(n, int | np.integer):
        raise TypeError(f"polygamma: the order n must be an int, got {type(n).__name__}")
    if n < 0:
        raise RuntimeError(f"polygamma: the order n cannot be negative, got {n}")
    return _polygamma(input, int(n))


@operator(INPLACE, names="Tensor.polygamma")
def polygamma_method(input: Tensor, n: int) -> Tensor:
    """The nth derivative of `digamma`."""
    return polygamma(n, input)


@table
def _halves(count: int, dtype: DType) -> Array:
    return (np.arange(count) / 2).astype(dtype.numpy)


@operator(ELEMENTWISE, names="mvlgamma special.multigammaln")
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: the dimension p must be at least 1, got {p}")
    if input.dtype is dtypes.bool_:
        raise RuntimeError("mvlgamma is not defined for booleans; convert them with .float()")
    input = input.to(inexact(input.dtype))
    terms = lgamma(input.unsqueeze(-1) - _halves(as_ints("mvlgamma", p)[0], input.dtype))
    return terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)


@primitive(FLOATING)
def _igamma(input: Array, other: Array, upper: bool) -> Array:
    return scipy_special("gammaincc" if upper else "gammainc")(input, other)


@operator(ELEMENTWISE, names="igamma special.gammainc")
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
    return _igamma(input, other, False)


@operator(ELEMENTWISE, names="igammac special.gammaincc")
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is small."""
    return _igamma(input, other, True)


def _zeta_natively(s: Value, q: Value) -> Value:
    s, q = s.code.matched(clamp(s, 0, 1e30), q)  # Infinity times `log(1)` would be NaN.
    is_pole = (q <= 0) & q.equals(q.intrinsic("floor"))

    def step(q: Value, total: Value) -> tuple[Value, Sequence[Value]]:
        total = (q < 0).select(total + from_libm("pow", q, -s), total)
        q = (q < 0).select(q + 1, q)
        return (q < 0).any(), [q, total]

    # The terms below 0, which are real only for a whole exponent.
    is_low = (q < 0) & (is_pole ^ True)
    is_real, zero = s.equals(s.intrinsic("floor")), s.code.constant("double", 0).splat(s.lanes)
    start = [(is_low & is_real).select(q, 0), is_real.select(zero, math.nan)]
    total = patched(zero, is_low, lambda: s.code.repeat(start, step)[1])
    q = is_low.select(q - q.intrinsic("floor"), q)
    for k in range(4):
        total = total + exp(-s * log(q + k))
    a = q + 4
    power = exp((1 - s) * log(a))
    total = total + power.equals(0).select(0, power * (1 / (s - 1) + _zeta_tail(s, 1 / a) / a))
    return (s < 1).select(math.nan, (is_pole | s.equals(1)).select(math.inf, total))


of_singles("zeta", _zeta_natively)


@operator(OUT, names="special.zeta")
@primitive(FLOATING)
def zeta(input: Array, other: Array) -> Array:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over k = 0, 1, ..."""
    value = scipy_special("zeta")(input, other)
    if np.count_nonzero(is_steep := input > 1e12):  # SciPy overflows where one term is enough.
        return np.where(is_steep & (other > 0), other**-input, value)
    return value
