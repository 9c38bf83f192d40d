"""Convolutions and their transposes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.functional.common import narrowed, widened
from dualgrad.functional.spatial.arguments import Window, per_axis, require_kind, spatial_size
from dualgrad.functional.spatial.padding import pad as pad_with
from dualgrad.functional.spatial.padding import pad_end
from dualgrad.functional.spatial.sliding import IMAGES, convolve, convolve_input, small_image
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.views import _reshape


def _check_operands(
    name: str, rank: int, input: Tensor, weight: Tensor, groups: int, transposed: bool
) -> None:
    shape = weight._data.shape
    if len(shape) != rank + 2 or groups < 1 or shape[0] % groups:
        raise RuntimeError(
            f"{name}: the weight must have {rank + 2} dimensions, and a first size that a positive "
            f"number of groups divides; got shape {shape} and groups={groups}"
        )
    channels = shape[0] if transposed else shape[1] * groups
    if input._data.shape[-rank - 1] != channels:
        raise RuntimeError(
            f"{name}: a weight of shape {shape} with groups={groups} needs {channels} input "
            f"channels, got {input._data.shape[-rank - 1]} in shape {input._data.shape}"
        )
    promotion.same_dtype(name, input, weight)
    require_kind(name, input, "iufc")


def _biased(name: str, result: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None:
        _, channels, *size = result._data.shape
        if bias._data.shape != (channels,):
            raise RuntimeError(
                f"{name}: the bias must have shape ({channels},), one number for each output "
                f"channel, got {bias._data.shape}"
            )
        promotion.same_dtype(name, result, bias)
        result = result + _reshape(bias, (channels, *[1] * len(size)))
    return result


def _few_weights(input: Tensor, weight: Tensor, *_: Any) -> int | None:
    """Natively, each sample makes a gradient of its own for the weight before they are summed."""
    return small_image(input, weight) if input._data.shape[0] * weight.numel() <= 1 << 20 else None


@fused(replace(IMAGES, dims=_few_weights))
def _convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, name: str, window: Window, groups: int
) -> Tensor:
    return _biased(name, convolve(input, weight, *window[1:], groups), bias)


def named_padding(
    name: str, padding: str, window: Window, error: type[Exception] = RuntimeError
) -> list[tuple[int, int]]:
    """How much "valid" or "same" adds before and after each axis. An odd one goes after."""
    if padding not in ("valid", "same") or (padding == "same" and max(window.stride) > 1):
        raise error(
            f"{name}: padding must be integers, 'valid', or 'same' with a stride of 1; "
            f"got {padding!r} with stride {window.stride}"
        )
    axes = zip(window.kernel, window.dilation, strict=True)
    totals = [d * (k - 1) if padding == "same" else 0 for k, d in axes]
    return [(total // 2, total - total // 2) for total in totals]


def conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims | str,
    dilation: Dims,
    groups: int,
) -> Tensor:
    """A convolution over any number of spatial dimensions."""
    name = f"conv{rank}d"
    spatial_size(name, input, rank)
    _check_operands(name, rank, input, weight, groups, False)
    numbers = 0 if isinstance(padding, str) else padding
    window = Window.read(name, rank, weight._data.shape[2:], stride, numbers, dilation)
    if isinstance(padding, str):
        sides = named_padding(name, padding, window)
        input = pad_end(input, [after - before for before, after in sides])
        window = window._replace(padding=tuple([before for before, _ in sides]))
    size = window.counts(name, input._data.shape[-rank:])
    check_fits(name, (*input._data.shape[: -rank - 1], weight._data.shape[0], *size), input.dtype)
    batched = input._data.ndim == rank + 2
    result = _convolution(input if batched else input[None], weight, bias, name, window, groups)
    return result if batched else result[0]


def conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    output_padding: Dims,
    groups: int,
    dilation: Dims,
) -> Tensor:
    """A transposed convolution over any number of spatial dimensions."""
    name = f"conv_transpose{rank}d"
    counts = spatial_size(name, input, rank)
    _check_operands(name, rank, input, weight, groups, True)
    window = Window.read(name, rank, weight._data.shape[2:], stride, padding, dilation)
    extra = per_axis(name, "output_padding", output_padding, rank, 0)
    if any(e >= max(s, d) for e, s, d in zip(extra, window.stride, window.dilation, strict=True)):
        raise RuntimeError(
            f"{name}: output_padding {extra} must be less than the stride {window.stride} or the "
            f"dilation {window.dilation} along each axis"
        )
    size = tuple([n + e for n, e in zip(window.spanned(counts), extra, strict=True)])
    if min(size) < 1:
        raise RuntimeError(
            f"{name}: padding {window.padding} leaves an output of size {size} from an input of "
            f"size {counts}; use less padding"
        )
    channels = weight._data.shape[1] * groups
    check_fits(name, (*input._data.shape[: -rank - 1], channels, *size), input.dtype)
    # A whole stride of output padding has room for another window, which adds nothing.
    input = pad_end(input, [e // s for e, s in zip(extra, window.stride, strict=True)])
    batched = input._data.ndim == rank + 2
    result = convolve_input(input if batched else input[None], weight, size, *window[1:], groups)
    result = _biased(name, result, bias)
    return result if batched else result[0]


@operator()
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate signals with filters of shape (outputs, channels / groups, *kernel)."""
    return conv(1, input, weight, bias, stride, padding, dilation, groups)


@operator()
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate images with filters of shape (outputs, channels / groups, *kernel)."""
    return conv(2, input, weight, bias, stride, padding, dilation, groups)


@operator()
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate volumes with filters of shape (outputs, channels / groups, *kernel)."""
    return conv(3, input, weight, bias, stride, padding, dilation, groups)


@operator()
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Tensor:
    """The transpose of `conv1d`, with filters of shape (channels, outputs / groups, *kernel)."""
    return conv_transpose(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


@operator()
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Tensor:
    """The transpose of `conv2d`, with filters of shape (channels, outputs / groups, *kernel)."""
    return conv_transpose(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@operator()
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Tensor:
    """The transpose of `conv3d`, with filters of shape (channels, outputs / groups, *kernel)."""
    return conv_transpose(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


@operator()
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    output_padding: Dims,
    groups: int,
) -> Tensor:
    """A convolution or its transpose, over as many spatial dimensions as the weight has."""
    rank = max(weight.ndim - 2, 1)
    if not transposed:
        return conv(rank, input, weight, bias, stride, padding, dilation, groups)
    return conv_transpose(
        rank, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@operator()
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, channels) with filters of shape (kernel, channels, outputs)."""
    shape, filters = input._data.shape, weight._data.shape
    fits = len(shape) == len(filters) == 3 and shape[2] == filters[1]
    if not (
        fits and bias._data.shape == filters[2:] and pad >= 0 < filters[0] <= shape[0] + 2 * pad
    ):
        raise RuntimeError(
            "conv_tbc: needs an input and a weight of 3 dimensions, (time, batch, channels) and "
            "(kernel, channels, outputs), a bias for each output, and a kernel within the padded "
            f"time; got {shape}, {filters} and {bias._data.shape} with pad={pad}"
        )
    promotion.same_dtype("conv_tbc", input, weight, bias)
    padded = widened(pad_with(input, (0, 0, 0, 0, pad, pad)))
    # In this layout each tap is one product of contiguous rows.
    steps, result = len(padded) - filters[0] + 1, widened(bias)
    for start, tap in enumerate(widened(weight).unbind()):
        result = result + padded[start : start + steps] @ tap
    return narrowed(result, input)
