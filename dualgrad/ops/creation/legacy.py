"""The older spellings of dtypes and constructors: `FloatTensor(...)`, `x.type()` and `x.new()`."""

from __future__ import annotations

from typing import Any, overload

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.devices import check_device
from dualgrad.core.shapes import Size
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.registry import operator

_PREFIXES = {
    dtypes.bool_: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex32: "ComplexHalf",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}
_BY_NAME = {f"{prefix}Tensor": dtype for dtype, prefix in _PREFIXES.items()}


def _are_sizes(data: tuple[Any, ...]) -> bool:
    return len(data) != 1 or isinstance(data[0], int | np.integer | Size)


def _from_sizes_or_data(data: tuple[Any, ...], dtype: DType, device: Device | None) -> Tensor:
    check_device(device)
    if _are_sizes(data):
        return zeros(*(data or (0,)), dtype=dtype)
    if isinstance(data[0], float | complex):
        raise TypeError(f"expected sizes or a sequence, got {data[0]}; use dualgrad.tensor()")
    if isinstance(data[0], Tensor):
        return data[0].to(dtype, copy=True)
    return tensor(data[0], dtype=dtype)


@operator(names="Tensor.__init__")
def construct(input: Tensor, *data: Any, device: Device | None = None) -> None:
    """`Tensor(2, 3)` is zeros of that shape, and `Tensor([2, 3])` holds those numbers."""
    own = len(data) == 1 and isinstance(data[0], Tensor)
    made = _from_sizes_or_data(data, data[0].dtype if own else dtypes.get_default_dtype(), device)
    for slot in ("_data", "_node", "_tags", "_view", "_storage", "_grad"):
        setattr(input, slot, getattr(made, slot))


@operator(names="Tensor.new")
def new(input: Tensor, *data: Any, device: Device | None = None) -> Tensor:
    """Zeros of the given sizes, or a copy of the given data, in this tensor's dtype."""
    if _are_sizes(data):
        return input.new_zeros(*(data or (0,)), device=device)
    return _from_sizes_or_data(data, input.dtype, device)


class TensorType(type):
    """The class of `FloatTensor` and its like, which make and recognise tensors of one dtype."""

    dtype: DType

    def __call__(cls, *data: Any, device: Device | None = None) -> Tensor:
        return _from_sizes_or_data(data, cls.dtype, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def _tensor_type(dtype: DType) -> TensorType:
    doc = f"Makes a `{dtype.name}` tensor: zeros of the given sizes, or a copy of the given data."
    members = {"dtype": dtype, "__doc__": doc, "__module__": "dualgrad"}
    return TensorType(f"{_PREFIXES[dtype]}Tensor", (), members)


BoolTensor, ByteTensor = _tensor_type(dtypes.bool_), _tensor_type(dtypes.uint8)
CharTensor, ShortTensor = _tensor_type(dtypes.int8), _tensor_type(dtypes.int16)
IntTensor, LongTensor = _tensor_type(dtypes.int32), _tensor_type(dtypes.int64)
HalfTensor, FloatTensor = _tensor_type(dtypes.float16), _tensor_type(dtypes.float32)
DoubleTensor, BFloat16Tensor = _tensor_type(dtypes.float64), _tensor_type(dtypes.bfloat16)


@overload
def type_method(input: Tensor, dtype: None = None, non_blocking: bool = False) -> str: ...
@overload
def type_method(
    input: Tensor, dtype: DType | TensorType | str, non_blocking: bool = False
) -> Tensor: ...
@operator(names="Tensor.type")
def type_method(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Tensor | str:
    """A name such as "dualgrad.FloatTensor"; given a dtype, such a name or its class, convert."""
    if dtype is None:
        return f"dualgrad.{_PREFIXES[input.dtype]}Tensor"
    if isinstance(dtype, str):
        library, _, name = dtype.rpartition(".")
        if library not in ("dualgrad", "torch") or name not in _BY_NAME:
            raise ValueError(
                f"type: {dtype!r} names no type; pass a dtype such as dualgrad.float32"
            )
        return input.to(_BY_NAME[name])
    if dtype is Tensor:
        return input.to(dtypes.get_default_dtype())
    return input.to(dtype=dtype.dtype if isinstance(dtype, TensorType) else dtype)
