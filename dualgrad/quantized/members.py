"""The parts of a quantized tensor, and the operators that only move or pick its integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from dualgrad.core.aliasing import base_of
from dualgrad.core.tensor import Tensor
from dualgrad.functional import activations
from dualgrad.functional.spatial import pooling
from dualgrad.ops.forms import Function
from dualgrad.quantized import tensor
from dualgrad.quantized.tensor import Quantized, along, as_quantized


@overload
def dequantize(input: Tensor) -> Tensor: ...
@overload
def dequantize(input: Sequence[Tensor]) -> tuple[Tensor, ...]: ...
def dequantize(input: Any) -> Any:
    """The numbers that a quantized tensor stands for, in `float32`; or those of each of several."""
    if isinstance(input, list | tuple):
        return tuple([dequantize(each) for each in input])
    if not isinstance(input, Quantized):
        return input.float()
    scale, zero = (
        along("dequantize", x, input, input._axis) for x in (input._scale, input._zero_point)
    )
    return (input._stored.long() - zero).float() * scale.float()


def int_repr(input: Tensor) -> Tensor:
    """A copy of the stored integers."""
    return as_quantized("int_repr", input)._stored.clone()


def qscheme(input: Tensor) -> tensor.qscheme:
    """Whether the tensor is quantized per tensor or per channel."""
    whole = as_quantized("qscheme", input)._axis is None
    return tensor.per_tensor_affine if whole else tensor.per_channel_affine


def q_scale(input: Tensor) -> float:
    """The step between neighbouring levels."""
    return float(as_quantized("q_scale", input, False)._scale)


def q_zero_point(input: Tensor) -> int:
    """The integer that stands for zero."""
    return int(as_quantized("q_zero_point", input, False)._zero_point)


def q_per_channel_scales(input: Tensor) -> Tensor:
    """Each channel's step between neighbouring levels."""
    return as_quantized("q_per_channel_scales", input, True)._scale.clone()


def q_per_channel_zero_points(input: Tensor) -> Tensor:
    """Each channel's integer that stands for zero."""
    return as_quantized("q_per_channel_zero_points", input, True)._zero_point.clone()


def q_per_channel_axis(input: Tensor) -> int:
    """The dimension of the channels."""
    return as_quantized("q_per_channel_axis", input, True)._axis or 0


@Quantized._override(
    "reshape flatten unflatten squeeze unsqueeze permute transpose t T mT expand contiguous select "
    "narrow index_select __getitem__ max_pool1d max_pool2d max_pool3d",
    *(pooling.max_pool1d, pooling.max_pool2d, pooling.max_pool3d),
)
def on_levels(function: Function, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Run an operator on the integers. They are in the order of the numbers that they stand for."""
    source = as_quantized(function.__name__, input, False)
    result = function(source._stored, *args, **kwargs)
    if isinstance(result, tuple):
        return source._with_levels(result[0]), *result[1:]
    return source._with_levels(result)


@Quantized._override("view")
def _view(_: Function, input: Tensor, *shape: Any) -> Tensor:
    source = as_quantized("view", input, False)
    return source._with_levels(source._stored.view(source._stored.reshape(*shape).shape))


@Quantized._override("relu", activations.relu)
def _relu(_: Function, input: Quantized, inplace: bool = False) -> Tensor:
    zero = along("relu", input._zero_point, input, input._axis).to(input.dtype.integer)
    result = input._with_levels(input._stored.maximum(zero))
    return input.copy_(result) if inplace else result


@Quantized._override("copy_")
def _copy(_: Function, input: Quantized, src: Tensor, non_blocking: bool = False) -> Tensor:
    source = as_quantized("copy_", src)
    if (source.dtype, source.shape) != (input.dtype, input.shape):
        raise RuntimeError(
            f"copy_: expected {input.dtype} of shape {tuple(input.shape)}, got {source.dtype} of "
            f"shape {tuple(source.shape)}"
        )
    if _same_grid(input, source):
        input._stored.copy_(source._stored)
    elif base_of(input._stored) is not input._stored:
        raise RuntimeError(
            "copy_: a view keeps the scale and zero point of its base, and the source has others; "
            "quantize the source with q_scale() and q_zero_point() of the view"
        )
    else:  # Its old views keep the old grid, and so must keep the old integers.
        vars(input).update(vars(source.clone()))
    return input


def _same_grid(first: Quantized, second: Quantized) -> bool:
    same = (first.dtype, first._axis) == (second.dtype, second._axis)
    return (
        same and first._scale.equal(second._scale) and first._zero_point.equal(second._zero_point)
    )


@Quantized._override("equal")
def _equal(_: Function, input: Tensor, other: Tensor) -> bool:
    first, second = as_quantized("equal", input), as_quantized("equal", other)
    return _same_grid(first, second) and first._stored.equal(second._stored)
