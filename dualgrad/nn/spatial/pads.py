"""Padding layers. Each takes one amount, or two for every spatial dimension from the last."""

from __future__ import annotations

from typing import ClassVar

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.functional.spatial.padding import pad
from dualgrad.nn.spatial.base import SpatialLayer

__all__ = [
    "ConstantPad1d", "ConstantPad2d", "ConstantPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "CircularPad1d", "CircularPad2d", "CircularPad3d",
]  # fmt: skip


class _Pad(SpatialLayer):
    mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: Dims) -> None:
        super().__init__()
        amounts = as_ints(type(self).__name__, padding)
        self.padding = amounts * (2 * self.rank) if len(amounts) == 1 else amounts

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self.mode, self.value)

    def extra_repr(self) -> str:
        return super().extra_repr() or str(self.padding)


class _ConstantPad(_Pad):
    _shown = ("padding", "value")

    def __init__(self, padding: Dims, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pads signals with a value."""

    rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads images with a value."""

    rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads volumes with a value."""

    rank = 3


class ZeroPad1d(_Pad):
    """Pads signals with zeros."""

    rank = 1


class ZeroPad2d(_Pad):
    """Pads images with zeros."""

    rank = 2


class ZeroPad3d(_Pad):
    """Pads volumes with zeros."""

    rank = 3


class ReflectionPad1d(_Pad):
    """Pads signals by mirroring them about their edges."""

    rank, mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads images by mirroring them about their edges."""

    rank, mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads volumes by mirroring them about their edges."""

    rank, mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads signals by repeating their edges."""

    rank, mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads images by repeating their edges."""

    rank, mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads volumes by repeating their edges."""

    rank, mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads signals with elements from the opposite side."""

    rank, mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads images with elements from the opposite side."""

    rank, mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads volumes with elements from the opposite side."""

    rank, mode = 3, "circular"
