"""Convolutional layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, Dims, DType, Shape
from dualgrad.functional.spatial.arguments import Window, per_axis, spatial_size
from dualgrad.functional.spatial.convolutions import conv, conv_transpose, named_padding
from dualgrad.functional.spatial.padding import MODES, pad
from dualgrad.nn.layers.base import draw_within, parameter
from dualgrad.nn.parameter import Parameter
from dualgrad.nn.spatial.base import SpatialLayer

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
]  # fmt: skip


class _Filters(SpatialLayer):
    """The settings and parameters of a convolution or its transpose."""

    transposed = False
    bias: Parameter | None
    padding: Shape | str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims | str = 0,
        dilation: Dims = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name, modes = type(self).__name__, ("zeros", *(() if self.transposed else MODES[1:]))
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups must be positive and divide both {in_channels} input and "
                f"{out_channels} output channels, got {groups}"
            )
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, got {padding_mode!r}")
        numbers = 0 if isinstance(padding, str) else padding
        window = Window.read(name, self.rank, kernel_size, stride, numbers, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = window
        if isinstance(padding, str):
            named_padding(name, padding, window, ValueError)
            self.padding = padding
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.output_padding, self.padding_mode = (0,) * self.rank, padding_mode
        first, second = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        shape = (first, second // groups, *self.kernel_size)
        self.weight = parameter(*shape, device=device, dtype=dtype)
        offsets = parameter(out_channels, device=device, dtype=dtype) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within ±1/√(elements of `weight[0]`)."""
        draw_within(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        none, unit = (0,) * self.rank, (1,) * self.rank
        settings = [
            ("kernel_size", self.kernel_size, None),
            ("stride", self.stride, None),
            ("padding", self.padding, none),
            ("dilation", self.dilation, unit),
            ("output_padding", self.output_padding, none),
            ("groups", self.groups, 1),
            ("bias", self.bias is not None, True),
            ("padding_mode", self.padding_mode, "zeros"),
        ]
        shown = [f"{name}={value}" for name, value, usual in settings if value != usual]
        return ", ".join([f"{self.in_channels}, {self.out_channels}", *shown])


class _Conv(_Filters):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The layer with other parameters, for subclasses that transform their own."""
        padding: Dims | str = self.padding
        if self.padding_mode != "zeros":
            input, padding = pad(input, self._amounts(), self.padding_mode), 0
        return conv(
            self.rank, input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    def _amounts(self) -> list[int]:
        """The padding as `pad` takes it."""
        if not isinstance(self.padding, str):
            return [amount for amount in reversed(self.padding) for _ in range(2)]
        window = Window(self.kernel_size, self.stride, (), self.dilation)
        sides = named_padding(type(self).__name__, self.padding, window)
        return [amount for pair in reversed(sides) for amount in pair]

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTranspose(_Filters):
    transposed = True
    padding: Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims = 0,
        output_padding: Dims = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Dims = 1,
        padding_mode: str = "zeros",
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        window = Window.read(name, self.rank, kernel_size, stride, padding, dilation)
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_axis(name, "output_padding", output_padding, self.rank, 0)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        """The output padding that gives a size."""
        name = type(self).__name__
        window = Window(self.kernel_size, self.stride, self.padding, self.dilation)
        least = window.spanned(spatial_size(name, input, self.rank))
        given = as_ints(name, output_size)
        extra = tuple([n - m for n, m in zip(given[-self.rank :], least, strict=False)])
        if len(given) not in (self.rank, input.ndim) or not all(
            0 <= e < s for e, s in zip(extra, self.stride, strict=True)
        ):
            raise ValueError(
                f"{name}: output_size {given} must end in sizes that are at least {least}, and "
                f"exceed that by less than the stride {self.stride}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        settings = (self.stride, self.padding, extra, self.groups, self.dilation)
        return conv_transpose(self.rank, input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """Correlates signals with learned filters. See `functional.conv1d`."""

    rank = 1


class Conv2d(_Conv):
    """Correlates images with learned filters. See `functional.conv2d`."""

    rank = 2


class Conv3d(_Conv):
    """Correlates volumes with learned filters. See `functional.conv3d`."""

    rank = 3


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`. A call may give an `output_size`, which strides leave open."""

    rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`. A call may give an `output_size`, which strides leave open."""

    rank = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`. A call may give an `output_size`, which strides leave open."""

    rank = 3
