"""Fake quantization: rounding to a grid in floating point, with straight-through derivatives.

Rounding counts as the identity (Bengio and others, 2013), so the slope is 1 inside the grid and 0
where it saturates. A learnable grid gets the slopes that follow from that (Esser and others, 2020).
These are composites of dense operators, so they batch and compile.
"""

from __future__ import annotations

import math

from dualgrad.core import dtypes
from dualgrad.core.shapes import wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.functional.common import floating, narrowed, widened
from dualgrad.ops.creation.factories import full
from dualgrad.ops.pointwise.comparison import where
from dualgrad.quantized.ranges import check_grid, grid_for
from dualgrad.quantized.tensor import along


def _variation(tensor: Tensor) -> Tensor:
    """Zero, with the derivatives of a finite tensor."""
    return tensor - tensor.detach()


def _rounded(
    name: str,
    input: Tensor,
    scale: float | Tensor,
    zero_point: int | Tensor,
    axis: int | None,
    limits: tuple[int, int],
    grad_factor: float | None = None,
) -> Tensor:
    """The scale and the zero point are constants, unless there is a `grad_factor`."""
    (low, high), values = limits, widened(floating(name, input))
    if low > high:
        raise RuntimeError(f"{name}: quant_min={low} is above quant_max={high}")
    scale, zero_point = (
        along(name, x, input, axis) if isinstance(x, Tensor) else full((), x, dtype=dtypes.float32)
        for x in (scale, zero_point)
    )
    fixed, step = values.detach(), scale.detach().float()
    zero = zero_point.detach().to(values.dtype).round()
    zero = zero if grad_factor is None else zero.clamp(low, high)
    check_grid(name, step, zero, low, high)
    steps = fixed * step.reciprocal()
    level = steps.round() + zero
    inside, kept = (level >= low) & (level <= high), level.clamp(low, high) - zero
    result = (kept.float() * step).to(values.dtype) + where(inside, _variation(values), 0)
    if grad_factor is not None:
        by_scale = (kept - where(inside, steps, 0)).nan_to_num() * _variation(scale)
        by_zero = where(inside, 0, -step) * _variation(zero_point)
        result = result + ((by_scale + by_zero) * grad_factor).to(values.dtype)
    return narrowed(result, input)


def fake_quantize_per_tensor_affine(
    input: Tensor, scale: float | Tensor, zero_point: int | Tensor, quant_min: int, quant_max: int
) -> Tensor:
    """The nearest number `(q - zero_point) * scale`, for `q` from `quant_min` to `quant_max`."""
    name = "fake_quantize_per_tensor_affine"
    return _rounded(name, input, scale, zero_point, None, (quant_min, quant_max))


def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """The same, with a scale and a zero point for each slice along `axis`."""
    name = "fake_quantize_per_channel_affine"
    return _rounded(name, input, scale, zero_point, axis, (quant_min, quant_max))


def _fake_quantize_learnable_per_tensor_affine(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    quant_min: int,
    quant_max: int,
    grad_factor: float = 1.0,
) -> Tensor:
    """Fake quantization whose scale and zero point have derivatives, times `grad_factor`."""
    name = "_fake_quantize_learnable_per_tensor_affine"
    return _rounded(name, input, scale, zero_point, None, (quant_min, quant_max), grad_factor)


def _fake_quantize_learnable_per_channel_affine(
    input: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int,
    quant_min: int,
    quant_max: int,
    grad_factor: float = 1.0,
) -> Tensor:
    """The same, with a scale and a zero point for each slice along `axis`."""
    name = "_fake_quantize_learnable_per_channel_affine"
    return _rounded(name, input, scale, zero_point, axis, (quant_min, quant_max), grad_factor)


def fused_moving_avg_obs_fake_quant(
    input: Tensor,
    observer_on: Tensor,
    fake_quant_on: Tensor,
    running_min: Tensor,
    running_max: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Tensor:
    """Fake quantization on a grid that follows moving averages of the input's extremes.

    If `observer_on`, it updates `running_min` and `running_max`, which start infinite or empty. If
    `fake_quant_on`, it writes the grid to `scale` and `zero_point`, and rounds to it.
    """
    name = "fused_moving_avg_obs_fake_quant"
    axis = wrap_dim(name, ch_axis, input.ndim) if per_row_fake_quant else None
    rows = floating(name, input).detach()
    rows = rows.reshape(1, -1) if axis is None else rows.movedim(axis, 0).unsqueeze(-1).flatten(1)
    if not running_min.numel():
        starts = math.inf, -math.inf, 1, 0
        for state, start in zip((running_min, running_max, scale, zero_point), starts, strict=True):
            state.data = state.new_full((len(rows),), start)
    averages = []
    for state, seen in zip((running_min, running_max), rows.aminmax(dim=1), strict=True):
        old = along(name, state, input, axis).flatten()
        moved = where(old.isinf(), seen, old + (seen - old) * averaging_const)
        averages.append(where(observer_on != 0, moved, old))
    step, zero = grid_for(averages[0], averages[1], quant_min, quant_max, symmetric_quant)
    active = fake_quant_on.reshape(()) != 0
    grid = where(active, step, 1), where(active, zero, quant_min)
    result = _rounded(name, input, *grid, axis, (quant_min, quant_max))
    for state, value in (scale, step), (zero_point, zero):
        state.copy_(where(active, value.reshape(state.shape), state))
    for state, value in zip((running_min, running_max), averages, strict=True):
        state.copy_(value.reshape(state.shape))
    return where(active, result, input)
