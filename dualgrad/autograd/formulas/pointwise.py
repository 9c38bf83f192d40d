"""Formulas for elementary and special functions, arranged to neither cancel nor overflow."""

from __future__ import annotations

import math

from dualgrad.autograd.formulas.sampling import gamma_draw_slope
from dualgrad.core.tensor import Tensor
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.elementary import hypot
from dualgrad.ops.special.kernels import nth_derivative
from dualgrad.ops.special.normal import ERFCX, erfcx


def _factors_of_one_minus_square(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two factors, which do not cancel near 1 or overflow. Near 0 their slopes would cancel.

    They are written to keep the sign of a zero imaginary part, which picks a side of a branch cut.
    """
    near = x.abs() < 0.5
    return where(near, 1 - x * x, -(x - 1) if x.is_complex() else 1 - x), where(near, 1, x - -1)


def asin_slope(x: Tensor) -> Tensor:
    """`1 / sqrt(1 - x ** 2)`."""
    first, second = _factors_of_one_minus_square(x)
    return first.rsqrt() * second.rsqrt()


def atanh_slope(x: Tensor) -> Tensor:
    """`1 / (1 - x ** 2)`."""
    first, second = _factors_of_one_minus_square(x)
    return 1 / first / second


def atan_slope(x: Tensor) -> Tensor:
    """`1 / (1 + x ** 2)`, which has poles off the real line."""
    return atanh_slope(x * 1j) if x.is_complex() else 1 / (1 + x * x)


def asinh_divisor(input: Tensor, result: Tensor) -> Tensor:
    """`sqrt(1 + input ** 2)`, on the branch that the result lies on."""
    return result.cosh() if input.is_complex() else hypot(input, 1)


def over_squared_length(side: Tensor, other: Tensor) -> Tensor:
    """`side / (side ** 2 + other ** 2)`, and 0 at the origin and at infinity."""
    length = hypot(side, other)
    flat = (length == 0) | (length == math.inf)
    length = hypot(where(flat, 1, side), where(flat, 1, other))
    return where(flat, 0, side) / length / length


def share_of_exponentials(input: Tensor, other: Tensor) -> Tensor:
    """`exp(input) / (exp(input) + exp(other))`. Equal infinities have half each."""
    gap = where((input == other) & input.isinf(), 0, input - other)
    if gap.is_complex():  # A complex infinity would make the quotient NaN.
        first = gap.real > 0
        smaller = where(first, -gap, gap).exp()
        return where(first, 1, smaller) / (1 + smaller)
    return gap.sigmoid()


def normal_density_over_integral(x: Tensor, log_integral: Tensor) -> Tensor:
    """On the left both underflow. There the ratio is `-x` plus a small term that `erfcx` gives."""
    left, root = x < 0, math.sqrt(0.5)
    z = where(left & (x > -math.inf), x, 0) * -root
    small = where(x > -math.inf, nth_derivative(z, ERFCX, 1) / erfcx(z), 0)
    right = where(left, 0, x)
    plain = (-0.5 * right * right - where(left, 0, log_integral)).exp() / math.sqrt(2 * math.pi)
    return where(left, -x - root * small, plain)


def gamma_density(shape: Tensor, x: Tensor) -> Tensor:
    """`x ** (shape - 1) * exp(-x) / gamma(shape)`, computed in double precision."""
    dtype, shape, x = x.dtype, shape.double(), x.double()
    # The power keeps every derivative at 0; the logarithm keeps a large `x` from overflowing.
    at_zero, far = x == 0, x == math.inf
    inner = where(at_zero | far, 1, x)
    exponent = (shape - 1) * inner.log() - where(far, 1, x) - shape.lgamma()
    # For a large shape those terms cancel, which Stirling's series does on paper.
    large = (shape > 100) & ((inner - shape).abs() < shape / 2)
    a = where(large, shape, 100)
    excess = where(large, (inner - a) / a, 0)
    correction = (1 / 12 - (1 / 360 - 1 / 1260 / (a * a)) / (a * a)) / a
    stirling = (a - 1) * excess.log1p() - a * excess - (2 * math.pi * a).log() / 2 - correction
    density = where(large, stirling, exponent).exp() * where(at_zero, x, 1) ** (shape - 1)
    return where(far, 0, density).to(dtype)


def upper_gamma_by_shape(shape: Tensor, x: Tensor) -> Tensor:
    """The upper tail grows by the density times the speed at which its quantile moves away."""
    ends = (x == 0) | (x == math.inf)
    a, inner = shape.double(), where(ends, 1, x).double()
    return where(ends, 0, gamma_density(a, inner) * gamma_draw_slope(a, inner)).to(x.dtype)
