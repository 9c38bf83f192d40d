"""Airy's function, with derivatives of every order."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.ir import Value
from dualgrad.native.vector_math import exp
from dualgrad.ops.registry import OUT, operator
from dualgrad.ops.special.fits import either, fitted, tail, wave
from dualgrad.ops.special.kernels import Smooth, piecewise, real_function, scipy_special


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


def _airy_natively(x: Value, order: int) -> Value:
    """Away from 0, Ai and its slope are Bessel functions of index 1/3 and 2/3."""
    left, right, index = -4.5, 2.5, (order + 1) / 3

    def far() -> Value:
        size = x.intrinsic("fabs")
        root = size.intrinsic("sqrt")
        phase, turn = size * root * (2 / 3), (-1j if order else 1j) ** (1 / 3)

        def waving() -> Value:
            start = 2 / 3 * (-left) ** 1.5
            return wave(phase, lambda t: turn * scipy_special("hankel1e")(index, t), start)

        def fading() -> Value:
            scaled = tail(phase, lambda t: scipy_special("kve")(index, t), 2 / 3 * right**1.5)
            return scaled * exp(-phase) * ((-1 if order else 1) / math.pi)

        value = either(x < 0, waving, fading) * (size if order else root) / math.sqrt(3)
        return (x if order else size).equals(math.inf).select(0, value)

    def near() -> Value:
        return fitted(x, lambda t: _airy_near(t, order), left, right, 31)

    return either((x > left) & (x < right), near, far)


_AIRY = Smooth(_airy_derivatives, _airy_natively)


@operator(OUT, names="special.airy_ai")
def airy_ai(input: Tensor) -> Tensor:
    """Airy's function Ai."""
    return real_function("airy_ai", input, _AIRY)
