"""The error function, the normal distribution, and their inverses."""

from __future__ import annotations

import math

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import FLOATING
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, OUT, operator, primitive
from dualgrad.ops.special.kernels import scipy_special


@operator(ELEMENTWISE | FOREACH, names="erf special.erf")
@primitive(FLOATING)
def erf(input: Array) -> Array:
    """The error function."""
    return scipy_special("erf")(input)


@operator(ELEMENTWISE | FOREACH, names="erfc special.erfc")
@primitive(FLOATING)
def erfc(input: Array) -> Array:
    """`1 - erf(input)`, accurate for large elements."""
    return scipy_special("erfc")(input)


@operator(ELEMENTWISE, names="erfinv special.erfinv")
@primitive(FLOATING)
def erfinv(input: Array) -> Array:
    """The inverse of the error function."""
    return scipy_special("erfinv")(input)


@operator(OUT, names="special.ndtr")
def ndtr(input: Tensor) -> Tensor:
    """The distribution function of the standard normal distribution."""
    return erfc(input * -math.sqrt(0.5)) * 0.5


@operator(OUT, names="special.ndtri")
@primitive(FLOATING)
def ndtri(input: Array) -> Array:
    """The quantile function of the standard normal distribution."""
    return scipy_special("ndtri")(input)
