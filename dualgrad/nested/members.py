"""Making nested tensors, and taking them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core import devices, dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType, Layout, Scalar
from dualgrad.nested.tensor import Nested, as_nested, packed
from dualgrad.ops.creation.data import constant, tensor
from dualgrad.ops.creation.factories import full, zeros


def _layout(name: str, layout: Layout | None) -> Layout:
    if layout not in (None, devices.layout.strided, devices.layout.jagged):
        raise RuntimeError(f"{name}: the layout must be strided or jagged, got {layout}")
    return layout or devices.layout.strided


def as_nested_tensor(
    ts: Tensor | Sequence[Tensor],
    dtype: DType | None = None,
    device: Device | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """A nested tensor of the given tensors, or of one tensor's rows, that keeps their history."""
    name = "as_nested_tensor"
    devices.check_device(device)
    if isinstance(ts, Nested):
        return ts.to(dtype=dtype)
    if not isinstance(ts, Tensor | list | tuple) or not all(isinstance(x, Tensor) for x in ts):
        raise TypeError(f"{name}: expected a tensor or a list of tensors; see nested_tensor()")
    if not len(ts):
        return Nested(zeros(0, dtype=dtype), [], _layout(name, layout))
    return packed(name, [part.to(dtype=dtype) for part in ts], _layout(name, layout))


def nested_tensor(
    tensor_list: Sequence[Any],
    *,
    dtype: DType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A nested tensor with a copy of each component, and no history."""
    parts = [tensor(data, dtype=dtype) for data in tensor_list]
    return as_nested_tensor(parts, dtype, device, layout).requires_grad_(requires_grad)


def nested_tensor_from_jagged(values: Tensor, offsets: Tensor) -> Tensor:
    """A nested view of `values`, whose component `i` is `values[offsets[i] : offsets[i + 1]]`."""
    valid = offsets.ndim == 1 and offsets.dtype.category is dtypes.Category.INTEGER and values.ndim
    ends = offsets.tolist() if valid else []
    if ends[:1] + ends[-1:] != [0, *values.shape[:1]] or ends != sorted(ends):
        raise RuntimeError(
            "nested_tensor_from_jagged: the offsets must be integers that rise from 0 to the "
            f"length of the values, whose shape is {tuple(values.shape)}"
        )
    shapes = [(end - start, *values.shape[1:]) for start, end in itertools.pairwise(ends)]
    return Nested(values, shapes, devices.layout.jagged)


def to_padded_tensor(
    input: Tensor, padding: Scalar, output_size: Sequence[int] | None = None
) -> Tensor:
    """A dense tensor with each component in a corner of its row, and `padding` around it."""
    nested = as_nested("to_padded_tensor", input)
    needed = (len(nested), *map(max, zip(*nested._shapes, strict=True)))
    shape = needed if output_size is None else tuple(output_size)
    if len(shape) != len(needed) or any(np.less(shape, needed)):
        raise RuntimeError(f"to_padded_tensor: {shape} is too small for components of {needed}")
    depth = max(nested.ndim - nested._stored.ndim + 1, 1)
    if nested._stored.shape[1:] != shape[depth:]:
        depth = len(shape)
    filled = np.zeros(shape[:depth], bool)
    for row, sizes in enumerate(nested._shapes):
        filled[row, ...][tuple(map(slice, sizes[: depth - 1]))] = True
    places = np.flatnonzero(filled)
    rows = nested._stored.reshape(len(places), *shape[depth:])
    blank = full((filled.size, *shape[depth:]), padding, dtype=nested.dtype)
    padded: Tensor = blank.index_copy(0, constant(places), rows)
    return padded.reshape(shape)


def offsets(input: Tensor) -> Tensor:
    """Where each component starts in `values()`, and where the last one ends."""
    return tensor([0, *itertools.accumulate(as_nested("offsets", input)._lengths)])


def _nested_tensor_size(input: Tensor) -> Tensor:
    """The components' shapes, a row for each."""
    return tensor(as_nested("_nested_tensor_size", input)._shapes, dtype=dtypes.int64)
