"""The gamma function and its relatives."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.families import FLOATING
from dualgrad.ops.pointwise.natively import natively
from dualgrad.ops.promotion import inexact
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, INPLACE, OUT, operator, primitive
from dualgrad.ops.special.kernels import piecewise, polynomial, scipy_special


@operator(ELEMENTWISE | FOREACH, names="lgamma special.gammaln")
@primitive(FLOATING)
def lgamma(input: Array) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return scipy_special("gammaln")(np.where(input == -np.inf, np.inf, input))


@cache
def _cotangent_polynomial(n: int) -> Array:
    """The nth derivative of `pi * cot(pi * x)` as a polynomial in the cotangent."""
    if not n:
        return np.array([np.pi, 0])
    return np.convolve(np.polyder(_cotangent_polynomial(n - 1)), [-np.pi, 0, -np.pi])


#: The Bernoulli numbers from B14 down to B2.
_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)


@natively
def _trigamma(x: Tensor) -> Tensor:
    """Ten terms of the series and Stirling's tail. SciPy's zeta takes a power for each term."""
    inverse = 1 / (x + 10)
    square = inverse * inverse
    total = inverse + square * (0.5 + inverse * polynomial(_BERNOULLI, square))
    for k in reversed(range(10)):
        total = total + (1 / (x + k)).square()
    return total


def _polygamma_right(x: Array, n: int) -> Array:
    if not n:
        return scipy_special("psi")(x)
    if n == 1:
        return _trigamma(x)
    return (-1) ** (n + 1) * scipy_special("gamma")(n + 1) * scipy_special("zeta")(n + 1, x)


def _polygamma_left(x: Array, n: int) -> Array:
    """By reflection. SciPy loses digits beside a pole, and takes a step for each unit below 0."""
    offset = x - np.rint(x)
    cotangent = np.sin(np.pi * (0.5 - np.abs(offset))) / np.sin(np.pi * offset)
    at_pole = (-cotangent) ** n * cotangent
    periodic = np.where(
        np.isinf(cotangent), at_pole, np.polyval(_cotangent_polynomial(n), cotangent)
    )
    value = (-1) ** n * _polygamma_right(1 - x, n) - periodic
    return value if n else np.where(offset == 0, np.nan, value)


@primitive(FLOATING)
def _polygamma(input: Array, n: int) -> Array:
    x = input.astype(np.float64).ravel()
    result = piecewise(x, n, x < 0, _polygamma_left, _polygamma_right)
    return result.astype(input.dtype, copy=False).reshape(input.shape)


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


@operator(ELEMENTWISE, names="mvlgamma special.multigammaln")
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"mvlgamma: the dimension p must be at least 1, got {p}")
    if input.dtype is dtypes.bool_:
        raise RuntimeError("mvlgamma is not defined for booleans; convert them with .float()")
    input = input.to(inexact(input.dtype))
    terms = lgamma(input.unsqueeze(-1) - iota(p).to(input.dtype) / 2)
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


@operator(OUT, names="special.zeta")
@primitive(FLOATING)
def zeta(input: Array, other: Array) -> Array:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over k = 0, 1, ..."""
    return scipy_special("zeta")(input, other)
