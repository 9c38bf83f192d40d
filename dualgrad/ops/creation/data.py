"""Tensors from Python's and NumPy's data."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core import dtypes, tree
from dualgrad.core.devices import check_device
from dualgrad.core.modes import current_mode, quiet
from dualgrad.core.shapes import Size, as_shape
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.core.types import Array, Device, DType
from dualgrad.ops.families import FACTORY
from dualgrad.ops.registry import operator, primitive


@primitive(FACTORY)
def constant(values: np.ndarray[Any, Any]) -> Array:
    """A tensor that takes over an array which nothing else refers to."""
    return values


def _inferred_dtype(data: Any, array: Array) -> DType:
    """Python's floats get the default dtype; NumPy's numbers and tensors keep their own."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    own = isinstance(data, np.ndarray | np.generic | Tensor)
    if array.dtype.kind in "fc" and not (own and np.asarray(data).dtype.kind in "fc"):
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
        data = tree.tree_map(lambda x: x.detach() if isinstance(x, Tensor) else x, data)
    array = _as_array(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"tensor: expected numbers, got data that NumPy reads as {array.dtype}")
    dtype = _inferred_dtype(data, array) if dtype is None else dtypes.as_dtype(dtype)
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"tensor: complex data does not fit {dtype}; take its real part first")
    return constant(quiet().run(array.astype, dtype.numpy)).requires_grad_(requires_grad)


def _starts_with_tensor(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, Tensor)


@operator()
def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected an ndarray, got {type(ndarray).__name__}")
    if not ndarray.dtype.isnative or any(step % ndarray.itemsize for step in ndarray.strides):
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
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(dtype=dtype, device=device)
    return tensor(data, dtype=dtype, device=device)


@operator()
def is_tensor(obj: object) -> bool:
    """Whether an object is a tensor."""
    return isinstance(obj, Tensor)


@operator(names="Tensor.__init__")
def construct(input: Tensor, *data: Any) -> None:
    """`Tensor(2, 3)` is zeros of that shape, and `Tensor([2, 3])` holds those numbers."""
    dtype = dtypes.get_default_dtype()
    if all(isinstance(size, int | Size) for size in data):
        made = constant(np.zeros(as_shape("Tensor", data or (0,)), dtype.numpy))
    else:
        (values,) = data
        made = values.clone() if isinstance(values, Tensor) else tensor(values, dtype=dtype)
    for slot in ("_data", "_node", "_tags", "_view", "_storage", "_grad"):
        setattr(input, slot, getattr(made, slot))
