"""Orthogonal polynomials. A degree is rounded towards zero, and a negative one gives 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, span
from dualgrad.ops.families import FLOATING
from dualgrad.ops.registry import OUT, operator, primitive
from dualgrad.ops.special.kernels import check_real

Terms = tuple[Value | float, Value | float, Value | float, Value | float]
#: From k to the whole numbers in `d P[k + 1] = (a x + b) P[k] - c P[k - 1]`. P[0] is 1, P[-1] is 0.
Recurrence = Callable[[Value], Terms]


def _first_kind(k: Value) -> Terms:
    return 2 - cast(k.equals(0), k.scalar), 0, 1, 1


def _second_kind(k: Value) -> Terms:
    return 2, 0, 1, 1


def _third_kind(k: Value) -> Terms:
    return 2, -cast(k.equals(0), k.scalar), 1, 1


def _fourth_kind(k: Value) -> Terms:
    return 2, cast(k.equals(0), k.scalar), 1, 1


def _physicists_hermite(k: Value) -> Terms:
    return 2, 0, 2 * k, 1


def _probabilists_hermite(k: Value) -> Terms:
    return 1, 0, k, 1


def _laguerre(k: Value) -> Terms:
    return -1, 2 * k + 1, k, k + 1


def _legendre(k: Value) -> Terms:
    return 2 * k + 1, 0, k, k + 1


def _at_point(x: Value, degree: Value, kind: Recurrence, order: int) -> Value:
    """The recurrence, differentiated, carries every order up to the one that is wanted."""

    def step(k: Value, *values: Value) -> Sequence[Value]:
        before, now = values[: order + 1], values[order + 1 :]
        a, b, c, d = kind(cast(k, x.scalar))
        after = [(a * x + b) * now[m] - c * before[m] for m in range(order + 1)]
        for m in range(1, order + 1):
            after[m] += m * a * now[m - 1]
        return [*now, *(value / d for value in after)]

    zero, one = (x.code.constant(x.scalar, number) for number in (0, 1))
    present = (degree.intrinsic("trunc") >= order) & (degree < 2.0**63)
    steps, start = cast(present.select(degree, 0), "i64"), [zero] * (order + 1)
    return present.select(x.code.each(0, steps, step, [*start, one, *start[1:]])[-1], 0)


@loops
def _recur(
    points: Strided, degrees: Strided, *, kind: Recurrence, shifted: bool, order: int
) -> None:
    """Replace each point by the value there."""
    points, degrees = points.merged(0), degrees.merged(0)
    for i in span(points.shape[0]):
        x = 2 * points[i] - 1 if shifted else points[i]
        points[i] = _at_point(x, degrees[i], kind, order) * (2**order if shifted else 1)


def _by_recurrence(x: Array, degree: Array, kind: Recurrence, shifted: bool, order: int) -> Array:
    shape = np.broadcast(x, degree).shape
    values, degrees = np.empty(shape), np.empty(shape)
    values[...], degrees[...] = x, degree
    _recur(values, degrees, kind=kind, shifted=shifted, order=order)
    return values


def _overflowed(input: Array, degree: Array, kind: Recurrence, shifted: bool, order: int) -> Array:
    """A recurrence that overflows gives NaN. Beyond the roots, the leading term has the sign."""
    x, n = 2 * input - 1 if shifted else input, np.trunc(degree)
    spreading = kind in (_physicists_hermite, _probabilists_hermite, _laguerre)
    beyond = np.abs(x) > (4 * n + 2 if spreading else 1)
    sign = np.sign(x) ** (n - order) * ((-1) ** n if kind is _laguerre else 1)
    constant = _by_recurrence(0, n, kind, shifted, order)
    return np.where(n == order, constant, np.where(beyond, sign * math.inf, math.nan))


@primitive(FLOATING)
def _orthogonal_polynomial(
    input: Array, degree: Array, kind: Recurrence, shifted: bool, order: int
) -> Array:
    """The derivative of the given order, at `2 * input - 1` if the polynomial is shifted."""
    value = _by_recurrence(input, degree, kind, shifted, order)
    if np.count_nonzero(lost := np.isnan(value)):
        value = np.where(lost, _overflowed(input, degree, kind, shifted, order), value)
    return value.astype(input.dtype, copy=False)


def _evaluate(
    name: str, kind: Recurrence, input: Operand, n: Operand, shifted: bool = False
) -> Tensor:
    check_real(name, input)
    check_real(name, n)
    return _orthogonal_polynomial(input, n, kind, shifted, 0)


@operator(OUT, names="special.chebyshev_polynomial_t")
def chebyshev_polynomial_t(input: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the first kind, of degree `n`."""
    return _evaluate("chebyshev_polynomial_t", _first_kind, input, n)


@operator(OUT, names="special.chebyshev_polynomial_u")
def chebyshev_polynomial_u(input: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the second kind, of degree `n`."""
    return _evaluate("chebyshev_polynomial_u", _second_kind, input, n)


@operator(OUT, names="special.chebyshev_polynomial_v")
def chebyshev_polynomial_v(input: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the third kind, of degree `n`."""
    return _evaluate("chebyshev_polynomial_v", _third_kind, input, n)


@operator(OUT, names="special.chebyshev_polynomial_w")
def chebyshev_polynomial_w(input: Operand, n: Operand) -> Tensor:
    """Chebyshev's polynomial of the fourth kind, of degree `n`."""
    return _evaluate("chebyshev_polynomial_w", _fourth_kind, input, n)


@operator(OUT, names="special.shifted_chebyshev_polynomial_t")
def shifted_chebyshev_polynomial_t(input: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_t(2 * input - 1, n)`, which is orthogonal from 0 to 1."""
    return _evaluate("shifted_chebyshev_polynomial_t", _first_kind, input, n, shifted=True)


@operator(OUT, names="special.shifted_chebyshev_polynomial_u")
def shifted_chebyshev_polynomial_u(input: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_u(2 * input - 1, n)`, which is orthogonal from 0 to 1."""
    return _evaluate("shifted_chebyshev_polynomial_u", _second_kind, input, n, shifted=True)


@operator(OUT, names="special.shifted_chebyshev_polynomial_v")
def shifted_chebyshev_polynomial_v(input: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_v(2 * input - 1, n)`, which is orthogonal from 0 to 1."""
    return _evaluate("shifted_chebyshev_polynomial_v", _third_kind, input, n, shifted=True)


@operator(OUT, names="special.shifted_chebyshev_polynomial_w")
def shifted_chebyshev_polynomial_w(input: Operand, n: Operand) -> Tensor:
    """`chebyshev_polynomial_w(2 * input - 1, n)`, which is orthogonal from 0 to 1."""
    return _evaluate("shifted_chebyshev_polynomial_w", _fourth_kind, input, n, shifted=True)


@operator(OUT, names="special.hermite_polynomial_h")
def hermite_polynomial_h(input: Operand, n: Operand) -> Tensor:
    """The physicists' Hermite polynomial of degree `n`."""
    return _evaluate("hermite_polynomial_h", _physicists_hermite, input, n)


@operator(OUT, names="special.hermite_polynomial_he")
def hermite_polynomial_he(input: Operand, n: Operand) -> Tensor:
    """The probabilists' Hermite polynomial of degree `n`."""
    return _evaluate("hermite_polynomial_he", _probabilists_hermite, input, n)


@operator(OUT, names="special.laguerre_polynomial_l")
def laguerre_polynomial_l(input: Operand, n: Operand) -> Tensor:
    """Laguerre's polynomial of degree `n`."""
    return _evaluate("laguerre_polynomial_l", _laguerre, input, n)


@operator(OUT, names="special.legendre_polynomial_p")
def legendre_polynomial_p(input: Operand, n: Operand) -> Tensor:
    """Legendre's polynomial of degree `n`."""
    return _evaluate("legendre_polynomial_p", _legendre, input, n)
