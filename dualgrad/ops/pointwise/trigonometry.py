"""Circular and hyperbolic functions, their inverses, and angles."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import FLOATING, INEXACT
from dualgrad.ops.pointwise.arithmetic import complex
from dualgrad.ops.pointwise.comparison import minimum, relu
from dualgrad.ops.pointwise.elementary import EVERY_FORM
from dualgrad.ops.promotion import inexact, same_dtype
from dualgrad.ops.registry import ELEMENTWISE, METHOD, OUT, operator, primitive


@operator(EVERY_FORM)
@primitive(INEXACT)
def sin(input: Array) -> Array:
    """The sine of each element, in radians."""
    return np.sin(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def cos(input: Array) -> Array:
    """The cosine of each element, in radians."""
    return np.cos(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def tan(input: Array) -> Array:
    """The tangent of each element, in radians."""
    return np.tan(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def sinh(input: Array) -> Array:
    """The hyperbolic sine of each element."""
    return np.sinh(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def cosh(input: Array) -> Array:
    """The hyperbolic cosine of each element."""
    return np.cosh(input)


@operator(EVERY_FORM, names="asin arcsin")
@primitive(INEXACT)
def asin(input: Array) -> Array:
    """The inverse sine of each element, in radians."""
    return np.arcsin(input)


@operator(EVERY_FORM, names="acos arccos")
@primitive(INEXACT)
def acos(input: Array) -> Array:
    """The inverse cosine of each element, in radians."""
    return np.arccos(input)


@operator(EVERY_FORM, names="atan arctan")
@primitive(INEXACT)
def atan(input: Array) -> Array:
    """The inverse tangent of each element, in radians."""
    return np.arctan(input)


@operator(ELEMENTWISE, names="asinh arcsinh")
@primitive(INEXACT)
def asinh(input: Array) -> Array:
    """The inverse hyperbolic sine of each element."""
    return np.arcsinh(input)


@operator(ELEMENTWISE, names="acosh arccosh")
@primitive(INEXACT)
def acosh(input: Array) -> Array:
    """The inverse hyperbolic cosine of each element."""
    return np.arccosh(input)


@operator(ELEMENTWISE, names="atanh arctanh")
@primitive(INEXACT)
def atanh(input: Array) -> Array:
    """The inverse hyperbolic tangent of each element."""
    return np.arctanh(input)


@operator(ELEMENTWISE, names="atan2 arctan2")
@primitive(FLOATING)
def atan2(input: Array, other: Array) -> Array:
    """The angle of the point whose ordinate is `input` and whose abscissa is `other`."""
    return np.arctan2(input, other)


@operator(METHOD | OUT)
@fused()
def angle(input: Tensor) -> Tensor:
    """The argument of each element, in radians: pi for a negative real number."""
    if input.is_complex():
        return atan2(input.imag, input.real)
    input = input.to(inexact(input.dtype))
    # Rounding up keeps NaN, and gives 1 for a negative element and 0 for the others.
    return minimum(relu(0 - input), 1).ceil() * math.pi


def _cartesian(size: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return size * cos(angle), size * sin(angle)


_fused_cartesian = fused()(_cartesian)


@operator(OUT)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Complex numbers from their magnitudes and arguments."""
    same_dtype("polar", abs, angle)
    if not abs.is_floating_point():
        raise RuntimeError(f"polar: needs floating-point operands, got {abs.dtype}; use .float()")
    # Fusion saves both operands, and the gradient of the magnitude needs neither.
    is_plain = abs.requires_grad and not angle.requires_grad
    return complex(*(_cartesian if is_plain else _fused_cartesian)(abs, angle))


def _rescaled_angle(name: str, input: Tensor, factor: float) -> Tensor:
    if input.is_complex():
        raise RuntimeError(f"{name} is not defined for {input.dtype}; pass real angles")
    return input * factor


@operator(ELEMENTWISE)
def deg2rad(input: Tensor) -> Tensor:
    """Angles in radians, from degrees."""
    return _rescaled_angle("deg2rad", input, math.pi / 180)


@operator(ELEMENTWISE)
def rad2deg(input: Tensor) -> Tensor:
    """Angles in degrees, from radians."""
    return _rescaled_angle("rad2deg", input, 180 / math.pi)
