"""Tapers for signal processing. A periodic one is the next longer symmetric one, less its end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import quiet
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.native.ir import Value
from dualgrad.native.lanes import lanewise
from dualgrad.native.vector_angles import cos
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import Options, make
from dualgrad.ops.registry import operator
from dualgrad.ops.special.kernels import scipy_special


def _window(
    name: str, length: int, periodic: bool, rising: Callable[[Array], Array], options: Options
) -> Tensor:
    """`rising` gives the first half, as a function of the share of the way along the whole."""
    (length,) = as_shape(name, length)

    def build(dtype: DType) -> Tensor:
        if not dtype.is_inexact:
            raise RuntimeError(f"{name}: expected a floating-point dtype, got {dtype}")
        check_fits(name, (length,), dtypes.float64)
        if length <= 1:
            return constant(np.array([1] * length, dtype.numpy))
        whole = length + bool(periodic)
        half = rising(np.arange((whole + 1) // 2, dtype=float) / (whole - 1)).astype(dtype.numpy)
        return constant(np.concatenate([half, half[whole - length : whole // 2][::-1]]))

    return make(name, build, dtypes.get_default_dtype(), options)


def _turned_cosine(share: Value, alpha: Value, beta: Value) -> Value:
    return alpha - beta * cos(math.tau * share)


def _raised_cosine(alpha: float, beta: float, share: Array) -> Array:
    return lanewise(_turned_cosine, 40)(share, np.array(alpha), np.array(beta))


def _blackman(share: Value) -> Value:
    cosine = cos(math.tau * share)
    return (0.16 * cosine - 0.34) * (cosine - 1)


@operator()
def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A triangle that rises from 0 to 1 and falls back."""
    return _window("bartlett_window", window_length, periodic, lambda share: 2 * share, options)


@operator()
def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`0.42 - 0.5 cos(t) + 0.08 cos(2t)` over one turn."""
    return _window("blackman_window", window_length, periodic, lanewise(_blackman, 40), options)


@operator()
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """`0.5 - 0.5 cos(t)` over one turn."""
    rising = functools.partial(_raised_cosine, 0.5, 0.5)
    return _window("hann_window", window_length, periodic, rising, options)


@operator()
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha - beta cos(t)` over one turn."""
    rising = functools.partial(_raised_cosine, float(alpha), float(beta))
    return _window("hamming_window", window_length, periodic, rising, options)


@operator()
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """`I0(beta sqrt(1 - t²)) / I0(beta)` for `t` from -1 to 1. A larger `beta` is narrower."""

    def rising(share: Array) -> Array:
        # `np.kaiser` overflows above a beta of 700.
        i0e, peak = scipy_special("i0e"), abs(float(beta))
        heights = 2 * peak * np.sqrt(share * (1 - share))
        return quiet().run(lambda: i0e(heights) / i0e(peak) * np.exp(heights - peak))

    return _window("kaiser_window", window_length, periodic, rising, options)
