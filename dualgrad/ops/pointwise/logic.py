"""Truth values, and tests of what kind of number an element is."""

from __future__ import annotations

import math

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.ops.pointwise.comparison import eq, ne
from dualgrad.ops.promotion import same_dtype
from dualgrad.ops.registry import ELEMENTWISE, METHOD, OUT, operator


def _truth(input: Tensor) -> Tensor:
    return input if input.dtype is dtypes.bool_ else ne(input, 0)


@operator(ELEMENTWISE)
@fused()
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Where both elements are nonzero."""
    return _truth(input) & _truth(other)


@operator(ELEMENTWISE)
@fused()
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Where either element is nonzero."""
    return _truth(input) | _truth(other)


@operator(ELEMENTWISE)
@fused()
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Where just one of the elements is nonzero."""
    return _truth(input) ^ _truth(other)


@operator(ELEMENTWISE)
def logical_not(input: Tensor) -> Tensor:
    """Where the element is zero."""
    return ~input if input.dtype is dtypes.bool_ else eq(input, 0)


@operator(METHOD)
def isnan(input: Tensor) -> Tensor:
    """Where the element, or either of its parts, is NaN."""
    return input.ne(input)


@operator(METHOD)
@fused()
def isinf(input: Tensor) -> Tensor:
    """Where the element, or either of its parts, is infinite."""
    if input.is_complex():
        return isinf(input.real) | isinf(input.imag)
    return input.abs() == math.inf if input.is_floating_point() else isnan(input)


@operator(METHOD)
@fused()
def isfinite(input: Tensor) -> Tensor:
    """Where the element is neither infinite nor NaN."""
    if input.is_complex():
        return isfinite(input.real) & isfinite(input.imag)
    return input.abs() < math.inf if input.is_floating_point() else eq(input, input)


def _equals_infinity(name: str, input: Tensor, infinity: float) -> Tensor:
    if input.is_complex():
        raise RuntimeError(f"{name} is not defined for {input.dtype}; test .real or .imag")
    return eq(input, infinity)


@operator(METHOD | OUT)
def isposinf(input: Tensor) -> Tensor:
    """Where the element is plus infinity."""
    return _equals_infinity("isposinf", input, math.inf)


@operator(METHOD | OUT)
def isneginf(input: Tensor) -> Tensor:
    """Where the element is minus infinity."""
    return _equals_infinity("isneginf", input, -math.inf)


@operator(METHOD)
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    return (
        input.imag == 0
        if input.is_complex()
        else input.new_ones(input._data.shape, dtype=dtypes.bool_)
    )


@operator(METHOD)
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `abs(input - other) <= atol + rtol * abs(other)`. An infinity is close to itself."""
    same_dtype("isclose", input, other)
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: tolerances cannot be negative, got rtol={rtol}, atol={atol}")
    return _close(input, other, rtol, atol, equal_nan)


@fused()
def _close(input: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    close = input == other
    if equal_nan:
        close = close | (isnan(input) & isnan(other))
    if not (rtol or atol):
        return close
    if not input.dtype.is_inexact:
        input, other = input.double(), other.double()
    distance = (input - other).abs()
    return close | ((distance < math.inf) & (distance <= atol + rtol * other.abs()))
