"""The quantized tensor: integers `q` that stand for `(q - zero_point) * scale`."""

from __future__ import annotations

import builtins
from enum import Enum
from typing import Any, NoReturn, Self

from dualgrad.core import dtypes
from dualgrad.core.shapes import resized, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.ops.compound import Compound
from dualgrad.ops.forms import NotDense


class QuantizedType(dtypes.dtype):
    """The dtype of a quantized tensor. No dense tensor can have it."""

    def __init__(self, integer: DType) -> None:
        vars(self).update(vars(integer), name=f"q{integer.name}")
        self.integer, self.limits = integer, dtypes.iinfo(integer)

    @property
    def numpy(self) -> NoReturn:  # type: ignore[override]
        raise NotImplementedError(
            f"a tensor of {self} needs a scale and a zero point; use quantize_per_tensor()"
        )

    def __reduce__(self) -> Any:
        return self.name


quint8, qint8, qint32 = map(QuantizedType, (dtypes.uint8, dtypes.int8, dtypes.int32))
TYPES = {each.integer: each for each in (quint8, qint8, qint32)}


class qscheme(Enum):
    """Whether one scale and zero point serve the whole tensor, or each channel has its own."""

    per_tensor_affine = 0
    per_channel_affine = 1

    def __repr__(self) -> str:
        return f"dualgrad.{self.name}"

    __str__ = __repr__


per_tensor_affine, per_channel_affine = qscheme


def along(name: str, parameter: Tensor, input: Tensor, axis: int | None) -> Tensor:
    """A scale or zero point, checked, and shaped to broadcast. No `axis` means one for all."""
    axis = None if axis is None else wrap_dim(name, axis, input.ndim)
    count = 1 if axis is None else input.size(axis)
    if parameter.numel() != count or (axis is not None and parameter.ndim != 1):
        raise RuntimeError(
            f"{name}: expected {count} of each of scale and zero point, got shape "
            f"{tuple(parameter.shape)}"
        )
    return parameter.reshape(() if axis is None else resized((1,) * input.ndim, axis, count))


class Quantized(Compound, kind="quantized", remedy="dequantize()"):
    """It has no derivative. Train with the `fake_quantize` operators, which have."""

    def __init__(
        self, levels: Tensor, scale: Tensor, zero_point: Tensor, axis: builtins.int | None
    ) -> None:
        super().__init__(levels, levels.shape)
        #: In `float64` and `int64`: 0-d, or with an element for each channel along `_axis`.
        self._scale, self._zero_point, self._axis = scale, zero_point, axis

    @property
    def dtype(self) -> QuantizedType:
        """The type of the elements."""
        return TYPES[self._stored.dtype]

    def _with_levels(self, levels: Tensor) -> Quantized:
        """Other integers, of any shape if there are no channels, with the same meaning."""
        return Quantized(levels, self._scale, self._zero_point, self._axis)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """The tensor itself, or a copy. Only `dequantize` gives another dtype."""
        named = [x.dtype if isinstance(x, Tensor) else x for x in (*args, *kwargs.values())]
        if any(isinstance(x, dtypes.dtype | builtins.type) and x is not self.dtype for x in named):
            raise NotDense(self, "converting the dtype")
        rest = [x for x in args if not isinstance(x, Tensor | dtypes.dtype)]
        return super().to(*rest, **(kwargs | {"dtype": None}))

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """The name of this tensor's type, or else the same as `to`."""
        return f"dualgrad.quantized.{self.dtype.name}" if dtype is None else self.to(dtype)

    def __repr__(self) -> str:
        grid: dict[str, Any] = {
            "scale": self._scale.tolist(),
            "zero_point": self._zero_point.tolist(),
        }
        grid |= {} if self._axis is None else {"axis": self._axis}
        return self._printed({"values": self.dequantize()}, dtype=self.dtype, **grid)


def as_quantized(name: str, input: Tensor, per_channel: bool | None = None) -> Quantized:
    """The tensor, which must be quantized and, if that is given, in this way."""
    if not isinstance(input, Quantized):
        raise NotImplementedError(f"{name}: expected a quantized tensor; see quantize_per_tensor()")
    if per_channel not in (None, input._axis is not None):
        way = "channel" if per_channel else "tensor"
        raise RuntimeError(f"{name}: expected a tensor that is quantized per {way}")
    return input
