"""The named pooling functions, each a front for one that works in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.functional.spatial.arguments import Sizes
from dualgrad.functional.spatial.average_pooling import adaptive_avg_pool, avg_pool, lp_pool
from dualgrad.functional.spatial.max_pooling import (
    Pooled,
    Ratios,
    adaptive_max_pool,
    fractional_max_pool,
    max_pool,
    max_unpool,
)
from dualgrad.ops.registry import operator

Pair = tuple[Tensor, Tensor]


@operator()
def max_pool1d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The maximum of each window that slides over signals, and on request its index."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@operator()
def max_pool2d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The maximum of each window that slides over images, and on request its index."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@operator()
def max_pool3d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The maximum of each window that slides over volumes, and on request its index."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@operator()
def max_pool1d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool1d`, always with the indices."""
    return cast(Pair, max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, True))


def max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool2d`, always with the indices."""
    return cast(Pair, max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, True))


def max_pool3d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool3d`, always with the indices."""
    return cast(Pair, max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, True))


def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Pooled:
    """Shrink signals to a given size by maxima, and on request give their indices."""
    return adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Pooled:
    """Shrink images to a given size by maxima, and on request give their indices."""
    return adaptive_max_pool(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Pooled:
    """Shrink volumes to a given size by maxima, and on request give their indices."""
    return adaptive_max_pool(3, input, output_size, return_indices)


@operator(names="adaptive_max_pool1d")
def adaptive_max_pool1d_with_indices(
    input: Tensor, output_size: Sizes, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`functional.adaptive_max_pool1d`, always with the indices."""
    return cast(Pair, adaptive_max_pool(1, input, output_size, True))


def adaptive_max_pool2d_with_indices(
    input: Tensor, output_size: Sizes, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`functional.adaptive_max_pool2d`, always with the indices."""
    return cast(Pair, adaptive_max_pool(2, input, output_size, True))


def adaptive_max_pool3d_with_indices(
    input: Tensor, output_size: Sizes, return_indices: bool = False
) -> tuple[Tensor, Tensor]:
    """`functional.adaptive_max_pool3d`, always with the indices."""
    return cast(Pair, adaptive_max_pool(3, input, output_size, True))


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Pooled:
    """Shrink images to a size, or by a ratio, by the maxima of randomly spaced windows."""
    return fractional_max_pool(
        2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples
    )


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Pooled:
    """Shrink volumes to a size, or by a ratio, by the maxima of randomly spaced windows."""
    return fractional_max_pool(
        3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples
    )


def fractional_max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fractional_max_pool2d`, always with the indices."""
    return cast(
        Pair,
        fractional_max_pool(
            2, input, kernel_size, output_size, output_ratio, True, _random_samples
        ),
    )


def fractional_max_pool3d_with_indices(
    input: Tensor,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fractional_max_pool3d`, always with the indices."""
    return cast(
        Pair,
        fractional_max_pool(
            3, input, kernel_size, output_size, output_ratio, True, _random_samples
        ),
    )


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima that `max_pool1d` found back at their indices, among zeros."""
    return max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima that `max_pool2d` found back at their indices, among zeros."""
    return max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima that `max_pool3d` found back at their indices, among zeros."""
    return max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


@operator()
def avg_pool1d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window that slides over signals."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


def avg_pool2d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window that slides over images, or its sum over a given divisor."""
    return avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window that slides over volumes, or its sum over a given divisor."""
    return avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@operator()
def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """Bring signals to a given size by the means of windows that cover them."""
    return adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: Sizes) -> Tensor:
    """Bring images to a given size by the means of windows that cover them."""
    return adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: Sizes) -> Tensor:
    """Bring volumes to a given size by the means of windows that cover them."""
    return adaptive_avg_pool(3, input, output_size)


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window that slides over signals."""
    return lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window that slides over images."""
    return lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window that slides over volumes."""
    return lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
