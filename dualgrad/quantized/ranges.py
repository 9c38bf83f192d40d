"""Choosing a scale and a zero point."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.modes import quiet
from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Array
from dualgrad.ops.checks import require
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.pointwise.comparison import where

#: The least scale, which half precision can hold, and the scale of a tensor of zeros.
_LEAST_SCALE, _IDLE_SCALE = float(np.float32(6.1e-5)), 0.1


def check_grid(name: str, scale: Tensor, zero_point: Tensor, low: int, high: int) -> None:
    """Refuse parameters with which the levels from `low` to `high` could not stand for zero."""
    require(
        (scale > 0) & (scale < math.inf),
        RuntimeError,
        f"{name}: a scale must be positive and finite",
    )
    inside = (zero_point >= low) & (zero_point <= high)
    require(inside, RuntimeError, f"{name}: a zero point must be from {low} to {high}")


def grid_for(
    least: Tensor, greatest: Tensor, low: int, high: int, symmetric: bool = False
) -> tuple[Tensor, Tensor]:
    """The scale and zero point, in `float64`, whose levels span zero and the given range.

    With `symmetric`, zero is the middle level if the range has both signs.
    """
    least, greatest = least.double().clamp(max=0), greatest.double().clamp(min=0)
    centred, half = (least < 0) & (greatest > 0) & symmetric, (high - low) // 2
    widest = (least / -(half + 1)).maximum(greatest / half)
    scale = where(centred, widest, (greatest - least) / (high - low))
    idle = scale.float() == 0
    zero = where(idle, low if abs(low) < abs(high) else high, low - least / scale)
    zero = where(centred, (low + high) / 2, zero).round().clamp(low, high)
    return where(idle, _IDLE_SCALE, scale.clamp(min=_LEAST_SCALE)), zero


def _rounding_error(values: Array, least: np.float32, greatest: np.float32, levels: int) -> float:
    """The norm of the error, with the offset and scale kept in half precision, as tables do."""
    offset = np.float32(np.float16(least))
    scale = np.float32(np.float16((greatest - offset) / levels)) or np.float32(1)
    nearest = np.rint((values - offset) * (1 / scale)).clip(0, levels) * scale + offset
    return float(np.linalg.norm(values - nearest))


def choose_qparams_optimized(
    input: Tensor, numel: int, n_bins: int, ratio: float, bit_width: int
) -> tuple[Tensor, Tensor]:
    """The top and the bottom of a range that quantizes the first `numel` elements well.

    A greedy search moves one end at a time by `1 / n_bins` of the whole, until `ratio` of that is
    cut off, and keeps the best local minimum of the squared error.
    """
    if not (0 < numel <= input.numel() and n_bins > 0 and bit_width > 0 and 0 <= ratio <= 1):
        raise RuntimeError(
            f"choose_qparams_optimized: needs numel from 1 to {input.numel()}, positive n_bins and "
            f"bit_width, and a ratio in [0, 1], got {numel}, {n_bins}, {bit_width} and {ratio}"
        )
    values = read(input.detach().float(), "choose_qparams_optimized()").ravel()[:numel]
    least, greatest = quiet().run(_search, values, n_bins, ratio, 2**bit_width - 1)
    return tensor([greatest]), tensor([least])


def _search(values: Array, bins: int, ratio: float, levels: int) -> tuple[np.float32, np.float32]:
    best = ends = values.min(), values.max()
    step = (ends[1] - ends[0]) / bins
    narrowest = int(bins * (1 - ratio)) * step
    least_error = error = _rounding_error(values, *ends, levels)
    for _ in range(bins):
        if not ends[0] + narrowest < ends[1]:
            break
        moves = (ends[0], ends[1] - step), (ends[0] + step, ends[1])
        errors = [_rounding_error(values, *move, levels) for move in moves]
        if error < min(*errors, least_error):
            best, least_error = ends, error
        ends, error = moves[errors[1] < errors[0]], min(errors)
    return best
