"""Tensors over raw memory: in a chosen layout, in another object's buffer, or in a file."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.devices import check_device
from dualgrad.core.modes import current_mode
from dualgrad.core.shapes import as_ints, as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, Dims, DType
from dualgrad.ops.creation.data import can_share, from_dlpack, from_numpy, tensor
from dualgrad.ops.creation.factories import Options, make, zeros
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.strided import dense_strides, read_strides, span
from dualgrad.ops.shape.views import standalone


def _strided(
    name: str, size: Dims, stride: Dims, template: Tensor | None, options: Options
) -> Tensor:
    shape, strides = read_strides(name, size, stride)

    allocate: Callable[..., Tensor] = zeros if template is None else template.new_zeros
    default = dtypes.get_default_dtype() if template is None else template.dtype

    def build(dtype: DType) -> Tensor:
        return standalone(allocate(span(shape, strides), dtype=dtype).as_strided(shape, strides))

    return make(name, build, default, options)


@operator()
def empty_strided(size: Dims, stride: Dims, **options: Unpack[Options]) -> Tensor:
    """A tensor with the given strides, whose values are yet to be written."""
    return _strided("empty_strided", size, stride, None, options)


@operator(names="Tensor.new_empty_strided")
def new_empty_strided(
    input: Tensor, size: Dims, stride: Dims, **options: Unpack[Options]
) -> Tensor:
    """`empty_strided` with the dtype of this tensor."""
    return _strided("new_empty_strided", size, stride, input, options)


@operator()
def empty_permuted(size: Dims, physical_layout: Dims, **options: Unpack[Options]) -> Tensor:
    """A dense tensor whose dimensions lie in memory in the given order, the outermost first."""
    shape, order = as_shape("empty_permuted", size), as_ints("empty_permuted", physical_layout)
    if sorted(order) != list(range(len(shape))):
        raise RuntimeError(
            f"empty_permuted: {order} must name each of the {len(shape)} dimensions once"
        )
    return _strided("empty_permuted", shape, dense_strides(shape, order), None, options)


@operator()
def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares `count` elements of a buffer, from `offset` bytes in; -1 takes all."""
    dtype, length = dtypes.as_dtype(dtype), memoryview(buffer).nbytes
    needed = count * dtype.itemsize if count >= 0 else length - offset
    if not 0 <= offset <= offset + needed <= length or needed % dtype.itemsize:
        raise ValueError(
            f"frombuffer: {length} bytes, read from offset {offset}, do not hold "
            f"{count if count >= 0 else 'a whole number of'} elements of {dtype}"
        )
    array = np.frombuffer(buffer, dtype.numpy, count, offset)
    return from_numpy(array).requires_grad_(requires_grad)


@operator()
def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int | None = 0,
    **options: Unpack[Options],
) -> Tensor:
    """A vector mapped from the first `size` elements of a raw file.

    If `shared`, writes reach the file, which is created or lengthened as needed.
    """
    (count,) = as_shape("from_file", size or 0)
    current_mode().ground.untraceable("from_file()")

    def build(dtype: DType) -> Tensor:
        if not count:
            return zeros(0, dtype=dtype)
        try:
            with open(filename, "a+b" if shared else "rb") as file:
                held = os.fstat(file.fileno()).st_size // dtype.itemsize
                if held < count and not shared:
                    raise RuntimeError(
                        f"from_file: '{filename}' holds {held} elements of {dtype}, not {count}"
                    )
                if held < count:
                    file.truncate(count * dtype.itemsize)
                return from_numpy(np.memmap(file, dtype.numpy, "r+" if shared else "c", 0, count))
        except OSError as error:
            raise RuntimeError(f"from_file: cannot map '{filename}': {error.strerror}") from error

    return make("from_file", build, dtypes.get_default_dtype(), options)


def _sharing(obj: Any, dtype: DType | None) -> Tensor | None:
    """A tensor on an object's own memory, if it has any."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, np.ndarray):
        return from_numpy(obj) if can_share(obj) else None
    if hasattr(obj, "__dlpack__"):
        return from_dlpack(obj)
    try:
        buffer = memoryview(obj)
    except TypeError:
        return None
    if isinstance(obj, np.generic):
        return None
    return frombuffer(buffer, dtype=dtype or dtypes.get_default_dtype())


@operator()
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor from a tensor, an array, a buffer or numbers. It shares their memory if it can.

    `copy=True` always copies, and `copy=False` raises if it would have to.
    """
    check_device(device)
    shared = _sharing(obj, dtype)
    if copy is False and (shared is None or dtypes.as_dtype(dtype or shared.dtype) != shared.dtype):
        raise ValueError(f"asarray: this {type(obj).__name__} has to be copied; drop copy=False")
    result = tensor(obj, dtype=dtype) if shared is None else shared.to(dtype=dtype, copy=bool(copy))
    if requires_grad in (None, result.requires_grad):
        return result
    return result.requires_grad_() if requires_grad else result.detach()
