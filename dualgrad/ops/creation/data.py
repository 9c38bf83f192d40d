"""Tensors from Python's and NumPy's data."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core import dtypes, tree
from dualgrad.core.devices import check_device
from dualgrad.core.modes import current_mode, quiet
from dualgrad.core.tensor import Tensor, read, storage_of, wrap
from dualgrad.core.types import Array, Device, DType
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import check_integer
from dualgrad.ops.families import FACTORY
from dualgrad.ops.registry import operator, primitive


@primitive(FACTORY)
def constant(values: np.ndarray[Any, Any]) -> Array:
    """A tensor that takes over an array which nothing else refers to."""
    return values


def _inferred_dtype(data: Any, array: Array) -> DType:
    """Python's floats get the default dtype; NumPy's numbers and tensors keep their own."""
    row: Any = [data]
    while row and isinstance(row[0], list | tuple):
        row = row[0]
    samples = dict(zip(map(type, row), row, strict=True)).values()
    own = [np.asarray(x) for x in samples if isinstance(x, np.ndarray | np.generic | Tensor)]
    if array.dtype.kind in dtypes.INEXACT and not any(x.dtype.kind in dtypes.INEXACT for x in own):
        return dtypes.scalar_dtype(1j if array.dtype.kind == "c" else 1.0)
    return dtypes.from_numpy_dtype(array.dtype.newbyteorder("="))


def _as_array(data: Any) -> Array:
    try:
        return np.asarray(data)
    except ValueError:
        raise ValueError("tensor: the nested sequences differ in length; pad them") from None


@operator()
def tensor(
    data: Any,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of the data, and no history."""
    check_device(device)
    if isinstance(data, Tensor):
        return data.detach().to(dtype=dtype, copy=True).requires_grad_(requires_grad)
    if isinstance(data, float | int) and type(data) not in (float, int, bool, np.float64):
        made = wrap(np.zeros(())).new_full((), data, dtype=dtype or dtypes.scalar_dtype(data))
        return made.requires_grad_(requires_grad)
    if isinstance(data, list | tuple) and _starts_with_tensor(data):
        data = tree.tree_map(lambda x: read(x, "tensor()") if isinstance(x, Tensor) else x, data)
    array = _as_array(data)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise TypeError(f"tensor: expected numbers, got data that NumPy reads as {array.dtype}")
    dtype = _inferred_dtype(data, array) if dtype is None else dtypes.as_dtype(dtype)
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"tensor: complex data does not fit {dtype}; take its real part first")
    if dtype.category is dtypes.Category.INTEGER and isinstance(data, list | tuple | int | float):
        for extreme in (
            (array.min(), array.max()) if array.size and array.dtype != dtype.numpy else ()
        ):
            check_integer("tensor", extreme.item(), dtype)
    check_fits("tensor", array.shape, dtype)
    return constant(quiet().run(array.astype, dtype.numpy)).requires_grad_(requires_grad)


def _starts_with_tensor(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, Tensor)


@operator(names="Tensor.new_tensor")
def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`tensor`, with the dtype of this tensor."""
    return tensor(data, dtype=dtype or input.dtype, device=device, requires_grad=requires_grad)


def can_share(array: Array) -> bool:
    """Whether a tensor can be laid over an array's memory."""
    steps = [step % (array.itemsize or 1) for step in array.strides]
    return array.dtype.isnative and not any(steps)


@operator()
def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected an ndarray, got {type(ndarray).__name__}")
    if not can_share(ndarray):
        raise ValueError(
            "from_numpy: the array's byte order or strides do not suit a tensor; "
            "copy it with dualgrad.tensor()"
        )
    current_mode().ground.untraceable("from_numpy()")
    result = wrap(np.asarray(ndarray).view(dtypes.from_numpy_dtype(ndarray.dtype).numpy))
    storage_of(result).exposed = True
    return result


@operator()
def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's array."""
    return from_numpy(np.from_dlpack(ext_tensor))


@operator()
def as_tensor(data: Any, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Like `tensor`, but keeps the memory and history of a tensor or an array where it can."""
    if isinstance(data, np.ndarray) and data.dtype in dtypes.FROM_NUMPY and can_share(data):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(dtype=dtype, device=device) if dtype or device is not None else data
    return tensor(data, dtype=dtype, device=device)


@operator()
def is_tensor(obj: object) -> bool:
    """Whether an object is a tensor."""
    return isinstance(obj, Tensor)
