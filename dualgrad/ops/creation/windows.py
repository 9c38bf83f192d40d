"""Tapers for signal processing. A periodic one is the next longer symmetric one, less its end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import quiet
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import Options, make
from dualgrad.ops.registry import operator


def _window(
    name: str, length: int, periodic: bool, symmetric: Callable[[int], Array], options: Options
) -> Tensor:
    (length,) = as_shape(name, length)

    def build(dtype: DType) -> Tensor:
        if not dtype.is_inexact:
            raise RuntimeError(f"{name}: expected a floating-point dtype, got {dtype}")
        check_fits(name, (length,), dtypes.float64)
        values = symmetric(length + periodic)[:length] if length > 1 else np.ones(length)
        return constant(values.astype(dtype.numpy))

    return make(name, build, dtypes.get_default_dtype(), options)


@operator()
def bartlett_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """A triangle that rises from 0 to 1 and falls back."""
    return _window("bartlett_window", window_length, periodic, np.bartlett, options)


@operator()
def blackman_window(
    window_length: int, periodic: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`0.42 - 0.5 cos(t) + 0.08 cos(2t)` over one turn."""
    return _window("blackman_window", window_length, periodic, np.blackman, options)


@operator()
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """`0.5 - 0.5 cos(t)` over one turn."""
    return _window("hann_window", window_length, periodic, np.hanning, options)


@operator()
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Unpack[Options],
) -> Tensor:
    """`alpha - beta cos(t)` over one turn."""

    def symmetric(length: int) -> Array:
        return float(alpha - beta) + 2 * float(beta) * np.hanning(length)

    return _window("hamming_window", window_length, periodic, symmetric, options)


@operator()
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]
) -> Tensor:
    """`I0(beta sqrt(1 - t²)) / I0(beta)` for `t` from -1 to 1. A larger `beta` is narrower."""

    def symmetric(length: int) -> Array:
        from scipy.special import i0e  # `np.kaiser` overflows above a beta of 700.

        peak = abs(float(beta))
        heights = peak * np.sqrt(1 - np.linspace(-1, 1, length) ** 2)
        return quiet().run(lambda: i0e(heights) / i0e(peak) * np.exp(heights - peak))

    return _window("kaiser_window", window_length, periodic, symmetric, options)
