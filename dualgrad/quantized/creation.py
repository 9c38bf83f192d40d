"""Making quantized tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack, overload

from dualgrad.core import dtypes
from dualgrad.core.shapes import wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, DType
from dualgrad.functional.common import floating
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import Options, zeros
from dualgrad.quantized.ranges import check_grid, grid_for
from dualgrad.quantized.tensor import (
    TYPES,
    Quantized,
    QuantizedType,
    along,
    as_quantized,
    qint8,
    quint8,
)


def _quantized_type(name: str, dtype: DType | None) -> QuantizedType:
    if not isinstance(dtype, QuantizedType):
        raise RuntimeError(f"{name}: the dtype must be quint8, qint8 or qint32, got {dtype}")
    return dtype


def _made(name: str, levels: Tensor, scale: Any, zero_point: Any, axis: int | None) -> Quantized:
    """A tensor on these integers, with checked copies of the parameters."""
    if levels.dtype not in TYPES:
        raise RuntimeError(f"{name}: expected uint8, int8 or int32, got {levels.dtype}")
    scale, zero_point = tensor(scale, dtype=dtypes.float64), tensor(zero_point)
    if zero_point.dtype.is_inexact and not zero_point.equal(zero_point.round()):
        raise RuntimeError(f"{name}: a zero point must be a whole number")
    limits, shape = TYPES[levels.dtype].limits, () if axis is None else (-1,)
    scale, zero_point = (along(name, x, levels, axis).reshape(shape) for x in (scale, zero_point))
    check_grid(name, scale, zero_point.double(), limits.min, limits.max)
    axis = None if axis is None else wrap_dim(name, axis, levels.ndim)
    return Quantized(levels, scale, zero_point.long(), axis)


def quantize(
    name: str, input: Tensor, scale: Any, zero_point: Any, axis: int | None, dtype: DType
) -> Quantized:
    """Round half to even after the zero point is added, and saturate. NaN gets the top level."""
    kind, values = _quantized_type(name, dtype), floating(name, input).detach().float()
    blank = _made(name, zeros((), dtype=kind.integer).expand(values.shape), scale, zero_point, axis)
    step, zero = (along(name, x, values, axis) for x in (blank._scale, blank._zero_point))
    # One rounding to single precision, as in a fused multiply-add.
    exact = values.double() * step.float().reciprocal().double() + zero.float().double()
    low, high = kind.limits.min, kind.limits.max
    levels = exact.float().round().double().nan_to_num(high).clamp(low, high)
    return blank._with_levels(levels.to(kind.integer))


@overload
def quantize_per_tensor(
    input: Tensor, scale: float | Tensor, zero_point: int | Tensor, dtype: DType
) -> Tensor: ...
@overload
def quantize_per_tensor(
    input: Sequence[Tensor], scale: Tensor, zero_point: Tensor, dtype: DType
) -> tuple[Tensor, ...]: ...
def quantize_per_tensor(
    input: Tensor | Sequence[Tensor], scale: float | Tensor, zero_point: int | Tensor, dtype: DType
) -> Tensor | tuple[Tensor, ...]:
    """The nearest of the numbers `(q - zero_point) * scale`, for the integers `q` of the dtype.

    A list of tensors takes a vector of scales and one of zero points.
    """
    if isinstance(input, Tensor):
        return quantize("quantize_per_tensor", input, scale, zero_point, None, dtype)
    rows = zip(input, tensor(scale), tensor(zero_point), strict=True)
    return tuple([quantize("quantize_per_tensor", *row, None, dtype) for row in rows])


def quantize_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: DType
) -> Tensor:
    """`quantize_per_tensor`, with a scale and a zero point for each slice along `axis`."""
    return quantize("quantize_per_channel", input, scales, zero_points, axis, dtype)


def quantize_per_tensor_dynamic(input: Tensor, dtype: DType, reduce_range: bool) -> Tensor:
    """Quantize to 8 bits, or 7 with `reduce_range`, on a grid that spans zero and the values."""
    name = "quantize_per_tensor_dynamic"
    if dtype is dtypes.float16:
        return input.half()
    if dtype not in (quint8, qint8):
        raise RuntimeError(f"{name}: the dtype must be quint8, qint8 or float16, got {dtype}")
    limits, values = _quantized_type(name, dtype).limits, floating(name, input).detach()
    low, high = (values if values.numel() else zeros(1)).aminmax()
    scale, zero_point = grid_for(low, high, limits.min >> reduce_range, limits.max >> reduce_range)
    return quantize(name, values, scale, zero_point, None, dtype)


def _make_per_tensor_quantized_tensor(input: Tensor, scale: float, zero_point: int) -> Tensor:
    """A quantized tensor with a copy of these integers."""
    return _made("_make_per_tensor_quantized_tensor", input.clone(), scale, zero_point, None)


def _make_per_channel_quantized_tensor(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int
) -> Tensor:
    """A tensor that is quantized per channel, with a copy of these integers."""
    return _made("_make_per_channel_quantized_tensor", input.clone(), scale, zero_point, axis)


def _blank(name: str, size: Dims, options: Options, *grid: Any) -> Tensor:
    integer = _quantized_type(name, options.get("dtype")).integer
    return _made(name, zeros(size, **(options | {"dtype": integer})), *grid)


def _empty_affine_quantized(
    size: Dims, *, scale: float = 1.0, zero_point: int = 0, **options: Unpack[Options]
) -> Tensor:
    """A quantized tensor whose integers are yet to be written."""
    return _blank("_empty_affine_quantized", size, options, scale, zero_point, None)


def _empty_per_channel_affine_quantized(
    size: Dims, *, scales: Tensor, zero_points: Tensor, axis: int, **options: Unpack[Options]
) -> Tensor:
    """A tensor that is quantized per channel, whose integers are yet to be written."""
    return _blank("_empty_per_channel_affine_quantized", size, options, scales, zero_points, axis)


def empty_quantized(size: Dims, qtensor: Tensor, **options: Unpack[Options]) -> Tensor:
    """A tensor that is quantized as another is, whose integers are yet to be written."""
    model = as_quantized("empty_quantized", qtensor)
    options["dtype"] = options.get("dtype") or model.dtype
    return _blank("empty_quantized", size, options, model._scale, model._zero_point, model._axis)
