"""Operators on integers and booleans: their bits and their divisors."""

from __future__ import annotations

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native.lanes import on_threads
from dualgrad.ops.families import BITWISE, Pointwise
from dualgrad.ops.registry import ELEMENTWISE, operator, primitive

_bitwise = primitive(BITWISE, differentiable=False)
_integral = primitive(Pointwise("iu"), differentiable=False)
#: About how many cycles one greatest common divisor takes.
_EUCLID = 40


@operator(ELEMENTWISE, symbol="and")
@_bitwise
def bitwise_and(input: Array, other: Array) -> Array:
    """The bits that are set in both."""
    return input & other


@operator(ELEMENTWISE, symbol="or")
@_bitwise
def bitwise_or(input: Array, other: Array) -> Array:
    """The bits that are set in either."""
    return input | other


@operator(ELEMENTWISE, symbol="xor")
@_bitwise
def bitwise_xor(input: Array, other: Array) -> Array:
    """The bits that are set in just one."""
    return input ^ other


@operator(ELEMENTWISE, symbol="invert")
@_bitwise
def bitwise_not(input: Array) -> Array:
    """Every bit flipped; for booleans, the negation."""
    return ~input


@operator(ELEMENTWISE, symbol="lshift")
@_integral
def bitwise_left_shift(input: Array, other: Array) -> Array:
    """The bits moved `other` places to the left."""
    return np.left_shift(input, other)


@operator(ELEMENTWISE, symbol="rshift")
@_integral
def bitwise_right_shift(input: Array, other: Array) -> Array:
    """The bits moved `other` places to the right, keeping the sign."""
    return np.right_shift(input, other)


@operator(ELEMENTWISE)
@_integral
def gcd(input: Array, other: Array) -> Array:
    """The greatest common divisor of each pair of elements."""
    return on_threads(np.gcd, input.dtype, _EUCLID)(input, other)


@operator(ELEMENTWISE)
@_integral
def lcm(input: Array, other: Array) -> Array:
    """The least common multiple of each pair of elements."""
    # A product that wraps around may be negative.
    return np.abs(on_threads(np.lcm, input.dtype, _EUCLID)(input, other))
