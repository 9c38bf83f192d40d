"""Pooling by means and by power means."""

from __future__ import annotations

import functools
import math

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, Shape
from dualgrad.functional.spatial.arguments import (
    Sizes,
    Window,
    adaptive_size,
    adaptive_windows,
    pooling_window,
    require_kind,
    spatial_size,
)
from dualgrad.functional.spatial.max_pooling import max_pool
from dualgrad.functional.spatial.resampling import AxisMap, Taps, resample
from dualgrad.ops.creation.factories import ones
from dualgrad.ops.pointwise.comparison import where


def _ranges(starts: Array, ends: Array, divisors: Array) -> Taps:
    """Each result is the sum of a range of positions, over a divisor."""
    positions = starts + np.arange((ends - starts).max())
    return positions, (positions < ends) / divisors


def _sliding_mean(size: int, count: int, kernel: int, stride: int, padding: int, over: str) -> Taps:
    """Divides by the taps within the "input" or within the "padded" input, or by "one"."""
    starts = np.arange(count)[:, None] * stride - padding
    first, end = np.maximum(starts, 0), np.minimum(starts + kernel, size)
    divisors = {
        "one": 1,
        "input": end - first,
        "padded": np.minimum(kernel, size + padding - starts),
    }
    return _ranges(first, end, divisors[over])


@functools.lru_cache(256)
def _sliding_means(
    name: str, size: Shape, window: Window, ceil_mode: bool, over: str
) -> tuple[AxisMap, ...]:
    axes = zip(size, window.counts(name, size, ceil_mode), *window[:3], strict=True)
    return tuple([AxisMap(_sliding_mean, n, count, (*rest, over)) for n, count, *rest in axes])


def _adaptive_mean(size: int, count: int) -> Taps:
    starts, ends = adaptive_windows(size, count)
    return _ranges(starts, ends, ends - starts)


@functools.lru_cache(256)
def _adaptive_means(size: Shape, counts: Shape) -> tuple[AxisMap, ...]:
    return tuple([AxisMap(_adaptive_mean, *axis) for axis in zip(size, counts, strict=True)])


def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    """Means over sliding windows, in any number of spatial dimensions. Integers round to zero."""
    name = f"avg_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "iufc")
    if divisor_override == 0:
        raise RuntimeError(f"{name}: divisor_override cannot be 0; pass None for the mean")
    window = pooling_window(name, rank, kernel_size, stride, padding)

    def pooled(values: Tensor, over: str) -> Tensor:
        return resample(values, _sliding_means(name, size, window, ceil_mode, over), False)

    over = "padded" if count_include_pad else "input"
    if input.dtype.is_inexact:
        return pooled(input, "one") / divisor_override if divisor_override else pooled(input, over)
    unit = ones(size).double()
    divisor = divisor_override or (pooled(unit, "one") / pooled(unit, over)).round().long()
    return pooled(input.long(), "one").div(divisor, rounding_mode="trunc").to(input.dtype)


def adaptive_avg_pool(rank: int, input: Tensor, output_size: Sizes) -> Tensor:
    """Means over a given number of windows, in any number of spatial dimensions."""
    name = f"adaptive_avg_pool{rank}d"
    size = spatial_size(name, input, rank)
    require_kind(name, input, "fc")
    counts = adaptive_size(name, input, size, output_size)
    if counts == (1,) * rank:
        return input.mean(tuple(range(-rank, 0)), keepdim=True)
    return resample(input, _adaptive_means(size, counts), False)


def lp_pool(
    rank: int, input: Tensor, power: float, kernel_size: Dims, stride: Dims | None, ceil_mode: bool
) -> Tensor:
    """Power sums over sliding windows. One that `ceil_mode` cuts short is scaled to full size."""
    name = f"lp_pool{rank}d"
    spatial_size(name, input, rank)
    if power == 0:
        raise ValueError(f"{name}: norm_type cannot be 0; pass the power p of the norm")
    if math.isinf(power):
        sign = math.copysign(1, power)
        signed = sign * input.abs()
        extreme: Tensor = max_pool(rank, signed, kernel_size, stride, 0, 1, ceil_mode, False)
        return sign * extreme
    taps = math.prod(pooling_window(name, rank, kernel_size, stride, 0).kernel)
    total = avg_pool(rank, input**power, kernel_size, stride, 0, ceil_mode, True, None) * taps
    if power <= 1:
        return total ** (1 / power)
    zero = total == 0  # The slope there is 0, the subgradient of least norm.
    return where(zero, 0, where(zero, 1, total) ** (1 / power))
