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
    # Beside a half, the logarithm of the rounded odds lacks digits, which one Newton step restores.
    near = np.minimum(np.maximum(input, 0.375), 0.625)
    odds, excess = near / (1 - near), (2 * near - 1) / (1 - near)
    return np.log(input / (1 - input)) + (excess - (odds - 1)) / odds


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
