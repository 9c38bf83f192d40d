"""Operators on the sign, exponent and special values of floating-point numbers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import FLOATING, ORDERED, Pointwise
from dualgrad.ops.pointwise.arithmetic import complex
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.logic import isnan
from dualgrad.ops.promotion import promote
from dualgrad.ops.registry import ELEMENTWISE, METHOD, OUT, operator, primitive


@operator(METHOD | OUT)
@primitive(ORDERED, differentiable=False)
def signbit(input: Array) -> Array:
    """Where the sign bit is set, as it is in -0.0."""
    return np.signbit(input) if input.dtype.kind == "f" else input < 0


@operator(ELEMENTWISE)
@primitive(FLOATING)
def copysign(input: Array, other: Array) -> Array:
    """The magnitude of `input` with the sign of `other`."""
    return np.copysign(input, other)


@operator(ELEMENTWISE)
@primitive(Pointwise("f", half=True))
def nextafter(input: Array, other: Array) -> Array:
    """The number next to `input` in the direction of `other`."""
    return np.nextafter(input, other)


@primitive(FLOATING)
def _ldexp(input: Array, other: Array) -> Array:
    """Whole powers go into the exponent, so no intermediate overflows and nothing is rounded."""
    bounded = np.minimum(np.maximum(other, -4096), 4096)
    whole = np.trunc(bounded)
    scaled = np.ldexp(input, whole.astype(np.int32))
    if not np.count_nonzero(whole != other):
        return scaled
    return scaled * np.exp2(np.where(np.isinf(other), other, bounded - whole))


@operator(ELEMENTWISE)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    if input.is_complex() or other.is_complex():
        input, other = promote("ldexp", input, other)
        return input * other.exp2()
    return _ldexp(input, other)


@primitive(Pointwise("f", half=True), differentiable=False)
def _binary_exponent(input: Array) -> Array:
    exponent: Array = np.frexp(input)[1]
    return exponent


@fused()
def _decomposed(input: Tensor) -> tuple[Tensor, Tensor]:
    """Scales in two steps, since the whole power of 2 may be out of range."""
    exponent = _binary_exponent(input)
    power = -exponent.to(input.dtype)
    half = (power / 2).floor()
    return input * half.exp2() * (power - half).exp2(), exponent


class Decomposed(NamedTuple):
    """What `frexp` returns."""

    mantissa: Tensor
    exponent: Tensor


@operator(METHOD | OUT)
def frexp(input: Tensor) -> Decomposed:
    """Each element as `mantissa * 2 ** exponent`, with a mantissa from 0.5 up to 1 in size."""
    if not input.is_floating_point():
        raise RuntimeError(f"frexp is not defined for {input.dtype}; use .float()")
    return Decomposed(*_decomposed(input))


@operator(ELEMENTWISE)
@fused()
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default, with 0 and the largest finite numbers."""
    if input.is_complex():
        return complex(*(nan_to_num(x, nan, posinf, neginf) for x in (input.real, input.imag)))
    if not input.is_floating_point():
        return input.clone()
    largest = dtypes.finfo(input.dtype).max
    result = where(isnan(input), 0.0 if nan is None else nan, input)
    result = where(input == math.inf, largest if posinf is None else posinf, result)
    return where(input == -math.inf, -largest if neginf is None else neginf, result)
