"""The gamma function and its relatives."""

from __future__ import annotations

import math

import numpy as np
from numpy.polynomial import Polynomial

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.families import FLOATING
from dualgrad.ops.promotion import inexact
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, INPLACE, OUT, operator, primitive
from dualgrad.ops.special.kernels import scipy_special


@operator(ELEMENTWISE | FOREACH, names="lgamma special.gammaln")
@primitive(FLOATING)
def lgamma(input: Array) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return scipy_special("gammaln")(np.where(input == -np.inf, np.inf, input))


def _cotangent_derivative(x: Array, n: int) -> Array:
    """The nth derivative of `pi * cot(pi * x)`, which is a polynomial in the cotangent."""
    polynomial = Polynomial([0, 1])
    for _ in range(n):
        polynomial = polynomial.deriv() * Polynomial([-1, 0, -1])
    offset = x - np.rint(x)
    near, beyond = 1 / np.tan(np.pi * offset), np.tan(np.pi * (np.copysign(0.5, offset) - offset))
    cotangent = np.where(np.abs(offset) < 0.25, near, beyond)
    value = np.where(np.isinf(cotangent), (-cotangent) ** n * cotangent, polynomial(cotangent))
    return value * np.float64(np.pi) ** (n + 1)


@primitive(FLOATING)
def _polygamma(input: Array, n: int) -> Array:
    if n == 0:
        return scipy_special("psi")(input)
    x = input.astype(np.float64)
    negative, sign = x < 0, (-1) ** n
    series = scipy_special("zeta")(n + 1, np.where(negative, 1 - x, x))
    result = np.array(-sign * scipy_special("gamma")(n + 1) * series)
    if negative.any():  # Reflection; the series would take a step for each unit below zero.
        result[negative] = sign * result[negative] - _cotangent_derivative(x[negative], n)
    return result.astype(input.dtype)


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
