"""What the kernels of special functions share."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.ops.families import INEXACT
from dualgrad.ops.promotion import common_dtype
from dualgrad.ops.registry import primitive

#: From a vector in double precision and an order, to a function's derivative of that order.
Derivatives = Callable[[Array, int], Array]


@cache
def scipy_special(name: str) -> Callable[..., Array]:
    """A function of `scipy.special`, which is imported at the first call."""
    function: Callable[..., Array] = getattr(importlib.import_module("scipy.special"), name)
    return function


def piecewise(
    x: Array, order: int, mask: Array, inside: Derivatives, outside: Derivatives
) -> Array:
    """Evaluate one method where the mask holds and another elsewhere, each on its own elements."""
    count = np.count_nonzero(mask)
    if count in (0, mask.size):
        return (inside if count else outside)(x, order)
    result = np.empty_like(x)
    for method, places in ((inside, np.flatnonzero(mask)), (outside, np.flatnonzero(~mask))):
        result[places] = method(x[places], order)
    return result


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The constant term is last, and not the only one. Pairing terms keeps the chains short."""
    terms: list[Operand] = [*coefficients[::-1]]
    while len(terms) > 2:
        pairs = [x * high + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x
    return x * terms[1] + terms[0]


def fit(function: Callable[[Array], Array], degree: int) -> list[float]:
    """The coefficients, for `polynomial`, that interpolate a function from -1 to 1."""
    series = np.polynomial.Chebyshev.interpolate(function, degree)
    return [*map(float, series.convert(kind=np.polynomial.Polynomial).coef[::-1])]


@primitive(INEXACT)
def nth_derivative(input: Array, function: Derivatives, order: int) -> Array:
    """A function that is closed under differentiation, given the order as a parameter.

    Its derivative is the same call with the next order. This serves functions whose closed-form
    derivative is 0/0 at a point or cancels in a tail, where each order needs a series of its own.
    """
    wide = input.astype(np.promote_types(input.dtype, np.float64), copy=False)
    return function(wide.ravel(), order).astype(input.dtype, copy=False).reshape(input.shape)


def check_real(name: str, input: Operand) -> None:
    """Refuse a complex tensor or number."""
    if input._data.dtype.kind == "c" if isinstance(input, Tensor) else isinstance(input, complex):
        dtype = common_dtype([input])
        raise NotImplementedError(f"{name} is not defined for {dtype}; use real operands")


def real_function(name: str, input: Tensor, function: Derivatives) -> Tensor:
    """Apply a function that is known on the real line only."""
    check_real(name, input)
    return nth_derivative(input, function, 0)
