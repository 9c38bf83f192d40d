"""Exponentials, logarithms, roots and trigonometric functions."""

from __future__ import annotations

import numpy as np

from dualgrad.core.types import Array
from dualgrad.ops.families import INEXACT
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, operator, primitive

EVERY_FORM = ELEMENTWISE | FOREACH


@operator(EVERY_FORM)
@primitive(INEXACT)
def exp(input: Array) -> Array:
    """e raised to each element."""
    return np.exp(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def log(input: Array) -> Array:
    """The natural logarithm of each element."""
    return np.log(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def log1p(input: Array) -> Array:
    """`log(1 + input)`, accurate for small elements."""
    return np.log1p(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def sqrt(input: Array) -> Array:
    """The square root of each element."""
    return np.sqrt(input)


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
def tanh(input: Array) -> Array:
    """The hyperbolic tangent of each element."""
    return np.tanh(input)


@operator(EVERY_FORM)
@primitive(INEXACT)
def sigmoid(input: Array) -> Array:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return 1 / (1 + np.exp(-input))
