"""Resizing by interpolation.

In every rule, `step` is the distance between neighbouring results, in pixels of the input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.functional.spatial.arguments import per_axis, require_kind, spatial_size
from dualgrad.functional.spatial.average_pooling import adaptive_avg_pool
from dualgrad.functional.spatial.resampling import AxisMap, Taps, resample
from dualgrad.ops.capacity import check_fits

Factors = float | Sequence[float]
#: The modes that weigh several pixels, each with its number of dimensions and its filter's radius.
_FILTERED = {
    "linear": (1, 1),
    "bilinear": (2, 1),
    "trilinear": (3, 1),
    "bicubic": (2, 2),
    "lanczos": (2, 3),
}
_MODES = ("nearest", "nearest-exact", "area", *_FILTERED)
#: The slope at distance 1 of Keys' cubic filter, without and with antialiasing.
SHARP, SMOOTH = -0.75, -0.5


def cubic_near(distance: Any, slope: float) -> Any:
    """Keys' cubic filter, from distance 0 to 1."""
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def cubic_far(distance: Any, slope: float) -> Any:
    """Keys' cubic filter, from distance 1 to 2."""
    return slope * (distance - 1) * (distance - 2) ** 2


def _filter(radius: int, offset: Array, slope: float) -> Array:
    """The weights of the linear, cubic or Lanczos filter, by its radius."""
    x = np.minimum(abs(offset), radius)
    if radius == 3:
        return np.where(x < 3, np.sinc(x) * np.sinc(x / 3), 0)
    return 1 - x if radius == 1 else np.where(x < 1, cubic_near(x, slope), cubic_far(x, slope))


def _nearest(size: int, length: int, step: float, shift: float) -> Taps:
    # The nudge keeps a product that should be whole from rounding to just below.
    positions = (np.arange(length)[:, None] + shift) * (step * (1 + 1e-15))
    return np.minimum(positions.astype(np.int64), size - 1), 1


def _interpolating(size: int, length: int, step: float, radius: int, corners: bool) -> Taps:
    """The edge pixels go on for ever."""
    shift = 0 if corners else 0.5
    centres = (np.arange(length)[:, None] + shift) * step - shift
    positions = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)
    return positions.clip(0, size - 1), _filter(radius, positions - centres, SHARP)


def _antialiasing(size: int, length: int, step: float, radius: int, corners: bool) -> Taps:
    """The filter widens with the step, and the weights of the pixels that exist add up to 1."""
    width, centres = max(step, 1), (np.arange(length)[:, None] + 0.5) * step - 0.5
    reach = math.ceil(radius * width)
    positions = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    weights = _filter(radius, (positions - centres) / width, SMOOTH)
    weights *= (positions >= 0) & (positions < size)
    totals = weights.sum(1, keepdims=True)
    return positions, weights / np.where(totals == 0, 1, totals)


def _one_each(what: str, value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank:
        raise ValueError(
            f"interpolate: the input has {rank} dimensions after its batch and channels, so {what} "
            f"must be one number or {rank}, got {value}"
        )
    return values


def _check_mode(mode: str, rank: int, align_corners: bool | None, antialias: bool) -> None:
    if align_corners is not None and mode not in _FILTERED:
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners; leave it as None")
    if antialias and mode not in _FILTERED:
        raise ValueError(
            f"interpolate: mode {mode!r} cannot antialias; use 'bilinear' or 'bicubic'"
        )
    if mode not in _MODES or rank < 1 or _FILTERED.get(mode, (rank,))[0] != rank:
        suited = [m for m in _MODES if rank > 0 and _FILTERED.get(m, (rank,))[0] == rank]
        raise NotImplementedError(
            f"interpolate: mode {mode!r} does not suit an input of {rank + 2} dimensions, read as "
            f"(batch, channels, *size); the modes that do are {suited}"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True and no align_corners")


def interpolate(
    input: Tensor,
    size: Dims | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize (batch, channels, *size) to a size, or by a factor.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"
    and "lanczos". `align_corners` matches the centres of the corner pixels instead of their outer
    edges. With `recompute_scale_factor`, a factor serves only to find the size.
    """
    rank = input.ndim - 2
    _check_mode(mode, rank, align_corners, antialias)
    old = spatial_size("interpolate", input, rank)
    if (size is None) == (scale_factor is None) or (recompute_scale_factor and size is not None):
        raise ValueError(
            "interpolate: pass either size, or scale_factor and perhaps recompute_scale_factor; "
            f"got size={size} and scale_factor={scale_factor}"
        )
    if size is None:
        factors = [float(factor) for factor in _one_each("scale_factor", scale_factor, rank)]
        size = [math.floor(n * factor) for n, factor in zip(old, factors, strict=True)]
    new = per_axis("interpolate", "the new size", _one_each("size", size, rank), rank)
    check_fits("interpolate", (*input._data.shape[:2], *new), input.dtype)
    if mode == "area":
        return adaptive_avg_pool(rank, input, new)
    if align_corners:
        steps = [(n - 1) / (m - 1) if m > 1 else 0 for n, m in zip(old, new, strict=True)]
    elif scale_factor is None or recompute_scale_factor:
        steps = [n / m for n, m in zip(old, new, strict=True)]
    else:
        # As in PyTorch, most filters leave an axis alone if the factor does not change its size.
        spared = mode in _FILTERED and (antialias or mode != "bicubic")
        steps = [
            1 if spared and n == m else 1 / f for n, m, f in zip(old, new, factors, strict=True)
        ]

    rule: Any = _nearest
    options: tuple[Any, ...] = (0.5 if mode == "nearest-exact" else 0,)
    if mode in _FILTERED:
        require_kind("interpolate", input, "ufc")
        rule = _antialiasing if antialias else _interpolating
        options = (_FILTERED[mode][1], bool(align_corners))
    axes = zip(old, new, steps, strict=True)
    maps = tuple([AxisMap(rule, n, m, (step, *options)) for n, m, step in axes])
    if mode in _FILTERED and input.dtype is dtypes.uint8:
        return (resample(input.float(), maps, False) + 0.5).clamp(0, 255).byte()
    return resample(input, maps, False)


def upsample(
    input: Tensor,
    size: Dims | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)
