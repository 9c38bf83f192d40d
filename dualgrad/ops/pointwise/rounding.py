"""Rounding to whole numbers, and division that rounds."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.ops.families import REAL
from dualgrad.ops.pointwise.arithmetic import true_divide
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.natively import one_pass
from dualgrad.ops.promotion import promote
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, operator, primitive


@operator(ELEMENTWISE | FOREACH)
@primitive(REAL)
def floor(input: Array) -> Array:
    """Each element rounded down."""
    return np.floor(input)


@operator(ELEMENTWISE | FOREACH)
@primitive(REAL)
def ceil(input: Array) -> Array:
    """Each element rounded up."""
    return np.ceil(input)


@operator(ELEMENTWISE | FOREACH, names="trunc fix")
@primitive(REAL)
def trunc(input: Array) -> Array:
    """Each element rounded towards zero."""
    return np.trunc(input)


@primitive(REAL)
def _round(input: Array) -> Array:
    return np.rint(input) if input.dtype.kind == "f" else input.copy("K")


@operator(ELEMENTWISE | FOREACH, names="round special.round")
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Each element rounded to a number of decimal places. A half goes to the even neighbour."""
    if not decimals:
        return _round(input)
    if not input.is_floating_point():
        raise NotImplementedError(
            f"round: decimals={decimals} is not defined for {input.dtype}; use .double()"
        )
    wide, scale = input.double(), 10.0 ** min(abs(decimals), 308)
    if decimals < 0:
        return (_round(wide / scale) * scale).to(input.dtype)
    # In the element's own precision, 0.15 is a half; scaled exactly, it would lie to one side.
    scaled = (wide * scale).to(input.dtype if input.dtype.itemsize > 2 else wide.dtype)
    rounded = (_round(scaled).double() / scale).to(input.dtype)
    return where(scaled.abs() == math.inf, input.detach(), rounded)


@one_pass
def _fraction(input: Tensor) -> Tensor:
    return input - trunc(input.detach())


@operator(ELEMENTWISE | FOREACH)
def frac(input: Tensor) -> Tensor:
    """What `trunc` leaves over, which has the element's sign."""
    if not input.is_floating_point():
        raise NotImplementedError(f"frac is not defined for {input.dtype}; use .float()")
    return _fraction(input)


def _refuse_zero(name: str, divisor: Array) -> None:
    if divisor.dtype.kind != "f" and np.count_nonzero(divisor) < divisor.size:
        raise RuntimeError(f"{name}: ZeroDivisionError: an integer was divided by zero")


@operator(ELEMENTWISE, symbol="floordiv")
@primitive(REAL)
def floor_divide(input: Array, other: Array) -> Array:
    """The quotient rounded towards minus infinity."""
    _refuse_zero("floor_divide", other)
    return input // other


@operator(ELEMENTWISE, symbol="mod")
@primitive(REAL)
def remainder(input: Array, other: Array) -> Array:
    """What `floor_divide` leaves over, which has the sign of `other`."""
    _refuse_zero("remainder", other)
    return input % other


@operator(ELEMENTWISE)
@primitive(REAL)
def fmod(input: Array, other: Array) -> Array:
    """What division rounded towards zero leaves over, which has the sign of `input`."""
    _refuse_zero("fmod", other)
    return np.fmod(input, other)


@operator(ELEMENTWISE | FOREACH, names="div divide", symbol="div")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """The quotient, as it is or rounded: down with "floor", and towards zero with "trunc"."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise RuntimeError(
            f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}"
        )
    input, other = promote("div", input, other)
    if input.dtype.is_inexact:
        return trunc(input / other)
    return floor_divide(input - fmod(input, other), other)
