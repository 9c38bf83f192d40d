"""Bessel functions, with derivatives of every order."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.ir import Value
from dualgrad.native.vector_math import exp, log, polynomial
from dualgrad.ops.registry import ELEMENTWISE, OUT, operator
from dualgrad.ops.special.fits import either, tail, wave
from dualgrad.ops.special.kernels import Smooth, piecewise, real_function, scipy_special

#: Beyond this point, this many terms of Hankel's expansion reach double precision.
_FAR, _TERMS = 25.0, 26
#: In native code, this many terms of the power series serve up to these points.
_NEAR_TERMS, _NEAR = 20, {"j": 5.0, "y": 5.0, "i": 10.0, "k": 4.0}
#: The weights of Z[v - 1] and Z[v + 1] in twice the derivative of Z[v].
_NEIGHBOURS = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}
#: The exponential that scales a modified function is exp(rate * x).
_RATES = {"i": -1, "k": 1}


@dataclass(frozen=True)
class Bessel:
    """The derivatives of J, Y, I or K (`kind`) of index 0 or 1."""

    kind: str
    index: int
    scaled: bool = False

    def __call__(self, x: Array, order: int) -> Array:
        if self.kind in "yk":
            return self._on_positive_axis(x, order)
        # An odd function is 0 at 0, which also gives the kink of a scaled one the slope 0.
        value = self._on_positive_axis(np.abs(x), order)
        return value * np.sign(x) if (self.index + order) % 2 else value

    def _on_positive_axis(self, x: Array, order: int) -> Array:
        if self.kind in "jy":  # Far out, SciPy loses the phase.
            return piecewise(x, order, x > 10 * _FAR, self._far, self._near)
        if self.scaled and order:  # Far out, the neighbours cancel.
            return piecewise(x, order, x > _FAR, self._far, self._near)
        return self._near(x if self.scaled else np.minimum(x, 1000), order)

    def _member(self, index: int, x: Array) -> Array:
        suffix = "e" if self.scaled else ""
        if index < 2:
            return scipy_special(f"{self.kind}{index}{suffix}")(x)
        if self.kind in "ji":
            return scipy_special(f"{self.kind}v{suffix}")(index, x)
        # Y and K grow with the index, so their recurrence is stable.
        before, last = self._member(0, x), self._member(1, x)
        for step in range(1, index):
            following = 2 * step / x * last - _NEIGHBOURS[self.kind][0] * before
            before, last = last, np.where(np.isinf(last), last, following)
        return last

    def _near(self, x: Array, order: int) -> Array:
        if not order:
            return self._member(self.index, x)
        if order == self.index == 1 and self.kind in "ji":
            usual = (x > 1e-100) & (x < 700)
            return piecewise(x, order, usual, self._slope_of_first, self._from_neighbours)
        return self._from_neighbours(x, order)

    def _slope_of_first(self, x: Array, order: int) -> Array:
        """The commonest derivative, without SciPy's slow functions of any index."""
        first = self._member(1, x)
        return self._member(0, x) - first / x - self.scaled * first

    def _from_neighbours(self, x: Array, order: int) -> Array:
        terms = [weight * self._member(index, x) for index, weight in _weights(self, order)]
        # At a pole the term of the highest index wins.
        return np.where(np.isinf(terms[-1]), terms[-1], sum(terms))

    def _far(self, x: Array, order: int) -> Array:
        series = np.polyval(_hankel_coefficients(self, order), 1 / x) / np.sqrt(x)
        if self.scaled:
            return series
        wave: Array = np.where(x == np.inf, 0, series * np.exp(1j * x))
        return wave.real.copy() if self.kind == "j" else wave.imag.copy()

    def natively(self, x: Value, order: int) -> Value:
        """See `Smooth.natively`."""
        size = x if self.kind in "yk" else x.intrinsic("fabs")
        is_near = size < _NEAR[self.kind]
        value = either(is_near, lambda: self._series(size, order), lambda: self._tail(size, order))
        with np.errstate(all="ignore"):
            value = x.equals(0).select(self(np.zeros(1), order)[0], value)
        is_odd = self.kind in "ji" and (self.index + order) % 2
        return (x < 0).select(-value, value) if is_odd else value

    def _series(self, x: Value, order: int) -> Value:
        def unscaled(order: int) -> Value:
            by_logarithm, rest = (_sum_of_powers(x, terms) for terms in _power_series(self, order))
            return rest if self.kind in "ji" else by_logarithm.fma(log(x), rest)

        if not self.scaled:
            return unscaled(order)
        rate = _RATES[self.kind]
        return (unscaled(1) + rate * unscaled(0) if order else unscaled(0)) * exp(rate * x)

    def _tail(self, x: Value, order: int) -> Value:
        start = _NEAR[self.kind]
        if self.scaled:
            return tail(x, lambda t: self(t, order) * t**order, start) / (x if order else 1)
        member = scipy_special("hankel1e" if self.kind in "jy" else f"{self.kind}ve")

        def amplitude(t: Array) -> Array:
            total: Array = sum(weight * member(index, t) for index, weight in _weights(self, order))
            return -1j * total if self.kind == "y" else total

        if self.kind in "jy":
            return wave(x, amplitude, start)
        x = (x > 500).select(500, x)  # A single has overflowed or vanished long before.
        return tail(x, amplitude, start) * exp(-_RATES[self.kind] * x)


@cache
def _bessel(kind: str, index: int, scaled: bool = False) -> Smooth:
    function = Bessel(kind, index, scaled)
    return Smooth(function, function.natively)


def _power_series(function: Bessel, order: int) -> tuple[dict[int, float], dict[int, float]]:
    """A and B in an unscaled derivative, `A(x) log(x) + B(x)`, as coefficients by their powers."""
    kind, n = function.kind, function.index
    logarithmic: dict[int, float] = {}
    plain = {-1: -2 / math.pi if kind == "y" else 1.0} if n and kind in "yk" else {}
    for k in range(_NEAR_TERMS):
        power, sign = 2 * k + n, (-1) ** k if kind in "jy" else 1
        term = sign / (math.factorial(k) * math.factorial(k + n) * 2**power)
        shift = math.log(2) + float(scipy_special("psi")([k + 1, k + n + 1]).mean())
        logarithmic[power] = term * (2 / math.pi if kind == "y" else (-1) ** (n + 1))
        plain[power] = term if kind in "ji" else -shift * logarithmic[power]
    for _ in range(order):
        extra = logarithmic if kind in "yk" else {}
        plain = {p - 1: p * c + extra.get(p, 0) for p, c in plain.items() if p or p in extra}
        logarithmic = {p - 1: p * c for p, c in logarithmic.items() if p}
    return logarithmic, plain


def _sum_of_powers(x: Value, terms: dict[int, float]) -> Value:
    """The powers rise in steps of 2."""
    total, least = polynomial(x * x, [*terms.values()]), min(terms)
    for _ in range(abs(least)):
        total = total * x if least > 0 else total / x
    return total


@cache
def _weights(function: Bessel, order: int) -> list[tuple[int, float]]:
    """A derivative as a sum of functions of the same kind: each one's index and weight."""
    lower, upper = _NEIGHBOURS[function.kind]
    step = [lower / 2, _RATES[function.kind] if function.scaled else 0, upper / 2]
    weights = np.ones(1)
    for _ in range(order):
        weights = np.convolve(weights, step)
    folded: Counter[int] = Counter()
    for index, weight in enumerate(weights.tolist(), function.index - order):
        folded[abs(index)] += weight * (lower * upper) ** max(-index, 0)
    return [(index, weight) for index, weight in sorted(folded.items()) if weight]


@cache
def _hankel_coefficients(function: Bessel, order: int) -> Array:
    """The coefficients of `x ** -(k + 1/2)` in a derivative, highest k first.

    J and Y are the real and imaginary parts of `exp(i x)` times such a series.
    """
    k, index = np.arange(1, _TERMS + order), function.index
    oscillating = (1j, (-1j) ** index * (1 - 1j) / math.sqrt(math.pi), 1j)
    turn, lead, rate = {
        "i": (-1, 1 / math.sqrt(2 * math.pi), 0),
        "k": (1, math.sqrt(math.pi / 2), 0),
    }.get(function.kind, oscillating)
    ratios = turn * (4 * index**2 - (2 * k - 1) ** 2) / (8 * k)
    coefficients: Array = np.cumprod([lead, *ratios])
    for _ in range(order):
        coefficients = rate * coefficients - np.append(0, (k - 0.5) * coefficients[:-1])
    return coefficients[::-1]


@operator(OUT, names="special.bessel_j0")
def bessel_j0(input: Tensor) -> Tensor:
    """Bessel's function of the first kind, of order 0."""
    return real_function("bessel_j0", input, _bessel("j", 0))


@operator(OUT, names="special.bessel_j1")
def bessel_j1(input: Tensor) -> Tensor:
    """Bessel's function of the first kind, of order 1."""
    return real_function("bessel_j1", input, _bessel("j", 1))


@operator(OUT, names="special.bessel_y0")
def bessel_y0(input: Tensor) -> Tensor:
    """Bessel's function of the second kind, of order 0."""
    return real_function("bessel_y0", input, _bessel("y", 0))


@operator(OUT, names="special.bessel_y1")
def bessel_y1(input: Tensor) -> Tensor:
    """Bessel's function of the second kind, of order 1."""
    return real_function("bessel_y1", input, _bessel("y", 1))


@operator(ELEMENTWISE, names="i0 special.i0 special.modified_bessel_i0")
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return real_function("i0", input, _bessel("i", 0))


@operator(OUT, names="special.i1 special.modified_bessel_i1")
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return real_function("i1", input, _bessel("i", 1))


@operator(OUT, names="special.i0e")
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, without overflow."""
    return real_function("i0e", input, _bessel("i", 0, True))


@operator(OUT, names="special.i1e")
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, without overflow."""
    return real_function("i1e", input, _bessel("i", 1, True))


@operator(OUT, names="special.modified_bessel_k0")
def modified_bessel_k0(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 0."""
    return real_function("modified_bessel_k0", input, _bessel("k", 0))


@operator(OUT, names="special.modified_bessel_k1")
def modified_bessel_k1(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 1."""
    return real_function("modified_bessel_k1", input, _bessel("k", 1))


@operator(OUT, names="special.scaled_modified_bessel_k0")
def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """`exp(input) * modified_bessel_k0(input)`, without underflow."""
    return real_function("scaled_modified_bessel_k0", input, _bessel("k", 0, True))


@operator(OUT, names="special.scaled_modified_bessel_k1")
def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """`exp(input) * modified_bessel_k1(input)`, without underflow."""
    return real_function("scaled_modified_bessel_k1", input, _bessel("k", 1, True))
