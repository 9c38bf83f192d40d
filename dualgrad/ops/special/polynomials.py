"""Orthogonal polynomials. A degree is rounded towards zero, and a negative one gives 0."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.ops.families import FLOATING
from dualgrad.ops.registry import OUT, operator, primitive
from dualgrad.ops.special.kernels import check_real, scipy_special

# Each function below gives the mth derivative of a family's polynomials of degree n >= m, which is
# a multiple of a polynomial of degree n - m.
Family = Callable[[Array, Array, int], Array]
# NumPy takes longer to convert a Python number than to compute on a small array.
_STEP, _ONE, _HALF, _ROOT_2 = map(np.array, (1, 1.0, 0.5, math.sqrt(2)))


def _gegenbauer(x: Array, n: Array, weight: float) -> Array:
    return scipy_special("eval_gegenbauer")(n, weight, x)


def _first_kind(x: Array, n: Array, m: int) -> Array:
    return n * _second_kind(x, n - 1, m - 1) if m else scipy_special("eval_chebyt")(n, x)


def _second_kind(x: Array, n: Array, m: int) -> Array:
    if not m:
        return scipy_special("eval_chebyu")(n, x)
    return 2.0**m * math.factorial(m) * _gegenbauer(x, n - m, m + 1)


def _third_kind(x: Array, n: Array, m: int) -> Array:
    return _second_kind(x, n, m) - _second_kind(x, n - _STEP, m)


def _fourth_kind(x: Array, n: Array, m: int) -> Array:
    return _second_kind(x, n, m) + _second_kind(x, n - _STEP, m)


def _physicists_hermite(x: Array, n: Array, m: int) -> Array:
    # SciPy's own function takes this power anew for every element.
    return np.exp2(_HALF * (n + m if m else n)) * _probabilists_hermite(_ROOT_2 * x, n, m)


def _probabilists_hermite(x: Array, n: Array, m: int) -> Array:
    if not m:
        return scipy_special("eval_hermitenorm")(n, x)
    return scipy_special("poch")(n - m + 1, m) * _probabilists_hermite(x, n - m, 0)


def _laguerre(x: Array, n: Array, m: int) -> Array:
    if not m:
        return scipy_special("eval_laguerre")(n, x)
    return (-1) ** m * scipy_special("eval_genlaguerre")(n - m, m, x)


def _legendre(x: Array, n: Array, m: int) -> Array:
    if not m:
        return scipy_special("eval_legendre")(n, x)
    return float(math.prod(range(1, 2 * m, 2))) * _gegenbauer(x, n - m, m + 0.5)


def _overflowed(x: Array, n: Array, kind: Family, m: int) -> Array:
    """A recurrence that overflows gives NaN. Beyond the roots, the leading term has the sign."""
    spreading = kind in (_physicists_hermite, _probabilists_hermite, _laguerre)
    beyond = np.abs(x) > (4 * n + 2 if spreading else 1)
    sign = np.sign(x) ** (n - m) * ((-1) ** n if kind is _laguerre else 1)
    constant = kind(np.zeros_like(x), n, m)
    return np.where(n == m, constant, np.where(beyond, sign * np.inf, np.nan))


def _derivative(x: Array, whole: Array, kind: Family, order: int) -> Array:
    """For degrees of at least the order. As integers, they make SciPy use the recurrences."""
    n = whole.astype(np.int64)
    value = kind(x, n, order)
    if np.count_nonzero(lost := np.isnan(value)):
        return np.where(lost, _overflowed(x, n, kind, order), value)
    return value


@primitive(FLOATING)
def _orthogonal_polynomial(
    input: Array, degree: Array, kind: Family, shifted: bool, order: int
) -> Array:
    """The derivative of the given order, at `2 * input - 1` if the polynomial is shifted."""
    x, whole = input.astype(np.float64, copy=False), np.trunc(degree)
    x = x + x - _ONE if shifted else x
    present = np.isfinite(whole) & (whole >= order)
    if np.count_nonzero(present) == present.size:
        value = _derivative(x, whole, kind, order)
    else:
        value = np.where(present, _derivative(x, np.where(present, whole, order), kind, order), 0)
    return (value * 2**order if shifted and order else value).astype(input.dtype, copy=False)


def _evaluate(name: str, kind: Family, input: Operand, n: Operand, shifted: bool = False) -> Tensor:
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
