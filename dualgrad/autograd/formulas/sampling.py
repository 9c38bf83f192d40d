"""Formulas for reparameterised draws. `ops/random/gamma.py` defines the moments."""

from __future__ import annotations

from dualgrad.core.tensor import Tensor
from dualgrad.ops.random.gamma import gamma_tail_moment


def gamma_draw_slope(a: Tensor, x: Tensor) -> Tensor:
    """How fast a quantile `x` of the gamma distribution moves with its concentration `a`."""
    a, x = a.double(), x.double()  # The logarithm and the digamma cancel.
    return x * ((x.log() - a.digamma()) * gamma_tail_moment(a, x, 0) + gamma_tail_moment(a, x, 1))


def gamma_tail_moment_by_log_x(a: Tensor, x: Tensor, order: int, result: Tensor) -> Tensor:
    """Integration by parts, whose boundary term vanishes but at order 0."""
    return (x - a) * result - (order * gamma_tail_moment(a, x, order - 1) if order else 1)
