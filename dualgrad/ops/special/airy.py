"""Airy's function, with derivatives of every order."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.registry import OUT, operator
from dualgrad.ops.special.kernels import piecewise, real_function, scipy_special


def _airy_near(x: Array, order: int) -> Array:
    """Ai or its slope. Both underflow well before 200, and SciPy gives up further out."""
    return scipy_special("airy")(np.minimum(x, 200))[order]


def _airy_far_left(x: Array, order: int) -> Array:
    """The first two terms of the asymptotic series of Ai or its slope."""
    phase = 2 / 3 * (-x) ** 1.5
    cosine, sine = np.cos(phase - np.pi / 4), np.sin(phase - np.pi / 4)
    wave = sine + 7 / 72 * cosine / phase if order else cosine + 5 / 72 * sine / phase
    value: Array = wave * (-x) ** (order / 2 - 0.25) / math.sqrt(math.pi)
    return value if order else np.where(phase == np.inf, 0, value)


def _airy_derivatives(x: Array, order: int) -> Array:
    """Higher orders follow from `y'' = x * y`."""
    if order < 2:
        return piecewise(x, order, x < -1e4, _airy_far_left, _airy_near)
    values: list[Array] = [0, _airy_derivatives(x, 0), _airy_derivatives(x, 1)]
    for n in range(order - 1):
        values.append(np.minimum(x, 200) * values[-2] + n * values[-3])
    return values[-1]


@operator(OUT, names="special.airy_ai")
def airy_ai(input: Tensor) -> Tensor:
    """Airy's function Ai."""
    return real_function("airy_ai", input, _airy_derivatives)
