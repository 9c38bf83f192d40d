"""Functions of a probability."""

from __future__ import annotations

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import FLOATING
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.promotion import inexact
from dualgrad.ops.registry import ELEMENTWISE, OUT, operator, primitive


@primitive(FLOATING)
def _logit(input: Array) -> Array:
    # The odds less 1, on the side where they exceed 1, keep their digits beside a half.
    excess, smaller = 2 * input - 1, np.minimum(input + 0, 1 - input)  # No -0.0.
    odds = np.abs(excess) / smaller
    magnitude = np.where(odds == np.inf, -np.log(smaller), np.log1p(odds))
    return np.copysign(magnitude, excess)


@operator(ELEMENTWISE, names="logit special.logit")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, elements first move at least that far from 0 and 1."""
    if eps is None or eps < 0:
        return _logit(input)
    input = input.to(inexact(input.dtype))
    return _logit(where(input < eps, eps, input.clamp_max(1 - eps)))


@operator(OUT, names="special.entr")
@primitive(FLOATING)
def entr(input: Array) -> Array:
    """`-input * log(input)`, which is 0 at 0 and minus infinity below."""
    edge = np.where(input == 0, input, -np.inf)
    return np.where(input <= 0, edge, -input * np.log(input))
