"""Exponentials, logarithms and roots."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.ops.families import FLOATING, INEXACT
from dualgrad.ops.pointwise.comparison import maximum, where
from dualgrad.ops.pointwise.logic import isfinite
from dualgrad.ops.promotion import promote
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, METHOD, OUT, operator, primitive

EVERY_FORM = ELEMENTWISE | FOREACH


@operator(EVERY_FORM)
@primitive(INEXACT)
def exp(input: Array) -> Array:
    """e raised to each element."""
    return np.exp(input)


@operator(EVERY_FORM, names="expm1 special.expm1")
@primitive(INEXACT)
def expm1(input: Array) -> Array:
    """`exp(input) - 1`, accurate for small elements."""
    return np.expm1(input)


@operator(ELEMENTWISE, names="exp2 special.exp2")
@primitive(INEXACT)
def exp2(input: Array) -> Array:
    """2 raised to each element."""
    return np.exp2(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def log(input: Array) -> Array:
    """The natural logarithm of each element."""
    return np.log(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def log2(input: Array) -> Array:
    """The logarithm of each element to base 2."""
    return np.log2(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def log10(input: Array) -> Array:
    """The logarithm of each element to base 10."""
    return np.log10(input)


def _complex_log1p(input: Array) -> Array:
    """NumPy's version rounds `1 + input`, and so loses the real part of a small element."""
    x, y = input.real, input.imag
    near_zero = np.log1p(x * (2 + x) + y * y) / 2 + 1j * np.arctan2(y, 1 + x)
    return np.where(np.abs(input) < 0.5, near_zero, np.log1p(input))


@operator(EVERY_FORM, names="log1p special.log1p")
@primitive(INEXACT)
def log1p(input: Array) -> Array:
    """`log(1 + input)`, accurate for small elements."""
    return _complex_log1p(input) if input.dtype.kind == "c" else np.log1p(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def sqrt(input: Array) -> Array:
    """The square root of each element."""
    return np.sqrt(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def rsqrt(input: Array) -> Array:
    """One divided by the square root of each element."""
    return 1 / np.sqrt(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def tanh(input: Array) -> Array:
    """The hyperbolic tangent of each element."""
    return np.tanh(input)


@operator(EVERY_FORM, names="sigmoid special.expit")
@primitive(INEXACT)
def sigmoid(input: Array) -> Array:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return 1 / (1 + np.exp(-input))


@operator(METHOD | OUT)
@primitive(INEXACT)
def logaddexp(input: Array, other: Array) -> Array:
    """`log(exp(input) + exp(other))`, without overflow."""
    if input.dtype.kind == "c":
        first = input.real >= other.real
        high, low = np.where(first, input, other), np.where(first, other, input)
        gap = np.where(low.real == -np.inf, -np.inf, low - high)
        return high + _complex_log1p(np.exp(gap))
    high = np.maximum(input, other)
    # `fmin` takes the gap between equal infinities as 0. NumPy's own function is not vectorised.
    result: Array = high + np.log1p(np.exp(np.fmin(np.minimum(input, other) - high, 0)))
    return result


@operator(METHOD | OUT)
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return _logaddexp2(*promote("logaddexp2", input, other, to_inexact=True))


@fused()
def _logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    # Scaling large operands would round away their difference, so they are shifted first.
    high = maximum(input.detach(), other.detach())
    shift, scale = where(isfinite(high), high, 0), math.log(2)
    return shift + logaddexp((input - shift) * scale, (other - shift) * scale) / scale


def _times_logarithm(
    name: str, weight: Operand, other: Operand, logarithm: Callable[[Tensor], Tensor]
) -> Tensor:
    weight, other = promote(name, weight, other, to_inexact=True)
    if weight.is_complex():
        raise NotImplementedError(f"{name} is not defined for {weight.dtype}; use real operands")
    return _weighted_logarithm(weight, other, logarithm)


@fused()
def _weighted_logarithm(
    input: Tensor, other: Tensor, logarithm: Callable[[Tensor], Tensor]
) -> Tensor:
    """Under a zero weight, an argument with no finite logarithm gives way to one whose is 0."""
    pole = 0 if logarithm is log else -1
    ignored = (input == 0) & ((other <= pole) | (other == math.inf))
    return input * logarithm(where(ignored, pole + 1, other))


@operator(ELEMENTWISE, names="xlogy special.xlogy")
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0 and `other` is not NaN."""
    return _times_logarithm("xlogy", input, other, log)


@operator(OUT, names="special.xlog1py")
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0 and `other` is not NaN."""
    return _times_logarithm("xlog1py", input, other, log1p)


@operator(ELEMENTWISE)
@primitive(FLOATING)
def hypot(input: Array, other: Array) -> Array:
    """`sqrt(input ** 2 + other ** 2)`, without overflow or underflow."""
    return np.hypot(input, other)
