"""Copies of a tensor in another dtype or memory order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core import devices, dtypes
from dualgrad.core.shapes import inverse_order
from dualgrad.core.tensor import Tensor, physical
from dualgrad.core.types import Array, Device, DType, MemoryFormat, Operand
from dualgrad.native.copies import copied
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.families import Pointwise
from dualgrad.ops.pointwise.natively import natively
from dualgrad.ops.registry import METHOD, OUT, operator, primitive

_EVERY_DTYPE = Pointwise("biufc", half=True)
CONTIGUOUS = devices.memory_format.contiguous_format
PRESERVE = devices.memory_format.preserve_format


@primitive(_EVERY_DTYPE)
def _clone(input: Array, order: Any) -> Array:
    """A copy in NumPy's order "C", or "K" to keep the operand's."""
    return copied(input, order)


@natively
def _half_bits(singles: Tensor, bits: Tensor, dtype: DType) -> Tensor:
    """Rounds by arithmetic on whole vectors, where NumPy goes element by element."""
    info = dtypes.limits(dtype.numpy)
    unit = 1 << int(info.nmant)
    infinity = (1 << 15) - unit
    # The biased exponent and the significand, each in units of the half's last place.
    exponent, rest = ((bits & mask).float() * (unit / 2**23) for mask in (0x7F800000, 0x7FFFFF))
    normal = exponent - (126 + int(info.minexp)) * unit + rest.round()
    subnormal = (singles.abs() / float(info.tiny) * unit).round()
    size = subnormal.where(subnormal <= unit, normal).minimum(infinity)
    size = size.where(singles == singles, infinity + unit // 2)
    return size.where(bits >= 0, size + (1 << 15)).int()


@primitive(_EVERY_DTYPE)
def _cast(input: Array, dtype: DType) -> Array:
    if dtype.is_half and input.size >= 4096 and input.dtype == dtype.wide.numpy == np.float32:
        bits = _half_bits(input, input.view(np.int32), dtype=dtype)
        return bits.astype(np.uint16).view(dtype.numpy)
    keeps_imaginary = dtype.is_complex or dtype is dtypes.bool_
    return (input if keeps_imaginary else dtypes.real_part(input)).astype(dtype.numpy)


@operator(METHOD)
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy that derivatives flow through."""
    if 0 in input._data.strides:
        check_fits("clone", input._data.shape, input.dtype)
    if memory_format is None or memory_format is PRESERVE:
        # Inside vmap, NumPy's order for an expanded batch would not be the rows' own.
        return _clone(input, "C" if input._tags and input.is_contiguous() else "K")
    if memory_format is CONTIGUOUS:
        return _clone(input, "C")
    order = memory_format.order(input.ndim)
    return _clone(input.permute(order), "C").permute(inverse_order(order))


@operator(names="Tensor.contiguous")
def contiguous(input: Tensor, memory_format: MemoryFormat = CONTIGUOUS) -> Tensor:
    """The tensor itself if its elements lie side by side in the given order, else such a copy."""
    if memory_format is CONTIGUOUS:
        dense = physical(input)._data.flags.c_contiguous
    else:
        dense = input.is_contiguous(memory_format)
    return input if dense else clone(input, memory_format=memory_format)


def _converted(input: Tensor, dtype: DType) -> Tensor:
    if dtype.numpy is input._data.dtype:
        return input
    if 0 in input._data.strides:
        check_fits("to", input._data.shape, dtype)
    return _cast(input, dtype)


@operator(names="Tensor.to")
def to(
    input: Tensor,
    *targets: Any,
    device: Device | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor. Copies only when it has to."""
    plain = device is None and memory_format is None and not copy
    if plain and len(targets) == 1 and type(targets[0]) is DType:
        return _converted(input, targets[0])
    flags = []
    for target in targets:
        if isinstance(target, (DType, type)):
            dtype = dtypes.as_dtype(target)
        elif isinstance(target, Tensor):
            dtype = target.dtype
        elif isinstance(target, bool):
            flags.append(target)  # non_blocking, then copy
        else:
            device = target
    devices.check_device(device)
    result = input if dtype is None else _converted(input, dtypes.as_dtype(dtype))
    if memory_format not in (None, PRESERVE):
        result = contiguous(result, memory_format)
    return clone(input) if result is input and (copy or any(flags[1:])) else result


def _converter(dtype: DType) -> Callable[..., Tensor]:
    def convert(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
        result = _converted(input, dtype)
        return to(result, memory_format=memory_format) if memory_format else result

    convert.__doc__ = f"Convert to `{dtype.name}`."
    return convert


SHORT_NAMES = {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "chalf": dtypes.complex32,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}
for _name, _dtype in SHORT_NAMES.items():
    operator(names=f"Tensor.{_name}")(_converter(_dtype))


@operator(names="Tensor.cpu")
def cpu(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor on the CPU."""
    return to(input, device=devices.CPU, memory_format=memory_format)


@operator(names="Tensor.cuda")
def cuda(input: Tensor, device: Device | int | None = None, non_blocking: bool = False) -> Tensor:
    """The tensor on a CUDA device, which raises where there is none."""
    return to(input, device="cuda")


@operator(OUT)
def alias_copy(input: Tensor) -> Tensor:
    """A contiguous copy that derivatives flow through."""
    return clone(input, memory_format=CONTIGUOUS)


@operator(names="Tensor.type_as")
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """Convert to the dtype of another tensor."""
    return to(input, other.dtype)


@operator()
def result_type(tensor: Operand, other: Operand) -> DType:
    """The dtype that arithmetic on two tensors or numbers gives."""
    return promotion.common_dtype([promotion.as_operand("result_type", x) for x in (tensor, other)])
