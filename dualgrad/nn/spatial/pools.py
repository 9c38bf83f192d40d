"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.functional.spatial.arguments import Sizes, Window
from dualgrad.functional.spatial.average_pooling import adaptive_avg_pool, avg_pool, lp_pool
from dualgrad.functional.spatial.max_pooling import (
    Ratios,
    adaptive_max_pool,
    fractional_max_pool,
    max_pool,
    max_unpool,
)
from dualgrad.nn.spatial.base import SpatialLayer

__all__ = [
    "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d", "AvgPool1d",
    "AvgPool2d", "AvgPool3d", "LPPool1d", "LPPool2d", "LPPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
]  # fmt: skip


class _MaxPool(SpatialLayer):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims = 0,
        dilation: Dims = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return max_pool(self.rank, input, *window, self.ceil_mode, self.return_indices)


class _MaxUnpool(SpatialLayer):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Dims, stride: Dims | None = None, padding: Dims = 0) -> None:
        super().__init__()
        window = Window.read(type(self).__name__, self.rank, kernel_size, stride, padding, 1)
        self.kernel_size, self.stride, self.padding, _ = window

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding)
        return max_unpool(self.rank, input, indices, *window, output_size)


class _AvgPool(SpatialLayer):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        if self.rank == 1:  # PyTorch keeps tuples for this rank alone.
            window = Window.read(type(self).__name__, 1, kernel_size, stride, padding, 1)
            self.kernel_size, self.stride, self.padding, _ = window

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return avg_pool(self.rank, input, *window, self.count_include_pad, self.divisor_override)


class _LPPool(SpatialLayer):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self,
        norm_type: float,
        kernel_size: Dims,
        stride: Dims | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.ceil_mode)
        return lp_pool(self.rank, input, self.norm_type, *window)


class _AdaptiveMaxPool(SpatialLayer):
    _shown = ("output_size",)

    def __init__(self, output_size: Sizes, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return adaptive_max_pool(self.rank, input, self.output_size, self.return_indices)


class _AdaptiveAvgPool(SpatialLayer):
    _shown = ("output_size",)

    def __init__(self, output_size: Sizes) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool(self.rank, input, self.output_size)


class _FractionalMaxPool(SpatialLayer):
    def __init__(
        self,
        kernel_size: Dims,
        output_size: Dims | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio]
        shrinks = all(ratio is None or 0 < ratio < 1 for ratio in ratios)
        if (output_size is None) == (output_ratio is None) or not shrinks:
            raise ValueError(
                f"{type(self).__name__}: pass either output_size, or output_ratio between 0 and 1; "
                f"got {output_size} and {output_ratio}"
            )
        self.kernel_size, self.return_indices = kernel_size, return_indices
        self.output_size, self.output_ratio = output_size, output_ratio
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = (self.kernel_size, self.output_size, self.output_ratio)
        return fractional_max_pool(
            self.rank, input, *sizes, self.return_indices, self._random_samples
        )


class MaxPool1d(_MaxPool):
    """The maximum of each window that slides over signals."""

    rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window that slides over images."""

    rank = 2


class MaxPool3d(_MaxPool):
    """The maximum of each window that slides over volumes."""

    rank = 3


class MaxUnpool1d(_MaxUnpool):
    """Puts the maxima that `MaxPool1d` found back at their indices, among zeros."""

    rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima that `MaxPool2d` found back at their indices, among zeros."""

    rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts the maxima that `MaxPool3d` found back at their indices, among zeros."""

    rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window that slides over signals."""

    rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window that slides over images."""

    rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window that slides over volumes."""

    rank = 3


class LPPool1d(_LPPool):
    """`sum(x ** p) ** (1 / p)` of each window that slides over signals."""

    rank = 1


class LPPool2d(_LPPool):
    """`sum(x ** p) ** (1 / p)` of each window that slides over images."""

    rank = 2


class LPPool3d(_LPPool):
    """`sum(x ** p) ** (1 / p)` of each window that slides over volumes."""

    rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Shrinks signals to a given size by maxima."""

    rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Shrinks images to a given size by maxima."""

    rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Shrinks volumes to a given size by maxima."""

    rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Shrinks signals to a given size by means."""

    rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Shrinks images to a given size by means."""

    rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Shrinks volumes to a given size by means."""

    rank = 3


class FractionalMaxPool2d(_FractionalMaxPool):
    """Shrinks images by the maxima of randomly spaced windows."""

    rank = 2


class FractionalMaxPool3d(_FractionalMaxPool):
    """Shrinks volumes by the maxima of randomly spaced windows."""

    rank = 3
