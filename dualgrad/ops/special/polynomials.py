"""Orthogonal polynomials. A degree is rounded towards zero, and a negative one gives 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.native.elementwise import cast, declare_native
from dualgrad.native.ir import Value
from dualgrad.native.lanes import lanewise
from dualgrad.native.vector_math import in_double, patched
from dualgrad.ops.families import FLOATING
from dualgrad.ops.registry import OUT, operator, primitive
from dualgrad.ops.special.kernels import COST, check_real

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


def _recur(x: Value, steps: Value, kind: Recurrence, order: int) -> Value:
    """The recurrence, differentiated, carries every order up to the one that is wanted."""

    def step(k: Value, wanted: Value, *values: Value) -> tuple[Value, Sequence[Value]]:
        before, now = values[: order + 1], values[order + 1 :]
        a, b, c, d = kind(k)
        after = [(a * x + b) * now[m] - c * before[m] for m in range(order + 1)]
        for m in range(1, order + 1):
            after[m] += m * a * now[m - 1]
        after = [value / d for value in after]
        wanted = (k < steps).select(after[-1], wanted)
        return (k + 1 < steps).any(), [k + 1, wanted, *now, *after]

    zero, one = (x.code.constant(x.scalar, number) for number in (0, 1))
    start = [each.splat(max(x.lanes, steps.lanes)) for each in [zero] * (2 * order + 2)]
    start[order + 1] = one.splat(start[0].lanes)
    return x.code.repeat([zero, start[-1], *start], step)[1]


def _overflowed(x: Value, n: Value, kind: Recurrence, order: int) -> Value:
    """A recurrence that overflows gives NaN. Beyond the roots, the leading term has the sign."""

    def is_odd(count: Value) -> Value:
        return (count / 2).differs((count / 2).intrinsic("floor"))

    spreading = kind in (_physicists_hermite, _probabilists_hermite, _laguerre)
    size = x.intrinsic("fabs")
    size = (size > (4 * n + 2 if spreading else 1)).select(size * math.inf, math.nan)
    return (((x < 0) & is_odd(n - order)) ^ (is_odd(n) & (kind is _laguerre))).select(-size, size)


def _natively(x: Value, degree: Value, kind: Recurrence, shifted: bool, order: int) -> Value:
    def wide(x: Value, degree: Value) -> Value:
        n = degree.intrinsic("trunc")
        x = n.equals(order).select(0, 2 * x - 1 if shifted else x)  # A constant, even at infinity.
        present = (n >= order) & (n < 2.0**63)
        value = present.select(_recur(x, present.select(n, 0), kind, order), 0)
        value = patched(value, value.differs(value), lambda: _overflowed(x, n, kind, order))
        return value * 2.0**order if shifted else value

    return in_double(wide, x, degree)


declare_native("orthogonal_polynomial", "f", _natively, COST)


@primitive(FLOATING)
def _orthogonal_polynomial(
    input: Array, degree: Array, kind: Recurrence, shifted: bool, order: int
) -> Array:
    """The derivative of the given order, at `2 * input - 1` if the polynomial is shifted."""
    return lanewise(_natively, COST, kind, shifted, order)(input, degree)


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
