"""Copies of a tensor in another dtype or memory order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core import devices, dtypes
from dualgrad.core.shapes import inverse_order
from dualgrad.core.tensor import Tensor, physical
from dualgrad.core.types import Array, Device, DType, MemoryFormat, Operand
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.families import Pointwise
from dualgrad.ops.registry import METHOD, OUT, operator, primitive

_EVERY_DTYPE = Pointwise("biufc", half=True)
CONTIGUOUS = devices.memory_format.contiguous_format
PRESERVE = devices.memory_format.preserve_format


@primitive(_EVERY_DTYPE)
def _clone(input: Array, order: Any) -> Array:
    """A copy in NumPy's order "C", or "K" to keep the operand's."""
    return input.copy(order)


def _to_half(singles: Array) -> Array:
    """Rounds by arithmetic on whole vectors, where NumPy goes element by element."""
    sizes = np.abs(singles)
    if not sizes.max() < 65504:
        return singles.astype(np.float16)
    # Adding the power of two whose last place is the half's leaves its significand in the low bits.
    powers = sizes.view(np.int32) & 0x7F800000
    powers.clip(np.int32(113 << 23), np.int32(255 << 23), powers)
    powers += 13 << 23
    sizes += powers.view(np.float32)
    powers >>= 13
    powers += sizes.view(np.int32)
    bits = powers.astype(np.uint16)
    bits += np.uint16(-126 << 10 & 0xFFFF)
    signs = np.signbit(singles).astype(np.uint16)
    signs <<= 15
    bits |= signs
    return bits.view(np.float16)


@primitive(_EVERY_DTYPE)
def _cast(input: Array, dtype: DType) -> Array:
    if dtype is dtypes.float16 and input.size >= 8192 and input.dtype == np.float32:
        return _to_half(input)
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
