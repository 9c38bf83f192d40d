"""Formulas for arithmetic."""

from __future__ import annotations

from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.factories import zeros_like
from dualgrad.ops.pointwise.comparison import where


def sgn_backward(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """A complex sign moves only along the unit circle. At 0 the slope is taken as 0."""
    if not input.is_complex():
        return zeros_like(grad)
    at_zero = input == 0
    return where(
        at_zero, 0, 1j * result * (grad * result.conj()).imag / where(at_zero, 1, input.abs())
    )
