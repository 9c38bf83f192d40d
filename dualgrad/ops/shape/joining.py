"""Operators that copy tensors, or their parts, into a new one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, resized, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.splitting import ALL, along, existing_dim, subscript


@primitive(ALONG_DIMS)
def _cat(tensors: Sequence[Array], dim: int) -> Array:
    return np.concatenate(tensors, dim)


def _check_sequence(name: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, tuple | list) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name}: expected a list or tuple of tensors")
    if not tensors:
        error = ValueError if name == "cat" else RuntimeError
        raise error(f"{name}: expected at least one tensor, got none")


def unpacked(name: str, tensors: Sequence[Any]) -> Sequence[Tensor]:
    """Read tensors given as `f(a, b)` or as `f([a, b])`."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    if given:
        _check_sequence(name, given)
    return given


@operator(OUT, names="cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are skipped."""
    _check_sequence("cat", tensors)
    dtype = functools.reduce(dtypes.promote_types, {x.dtype for x in tensors})
    parts = [x for x in tensors if x._data.shape != (0,)]
    if not parts:
        parts, dim, axis = list(tensors), 0, None
    dim = existing_dim("cat", parts[0], dim if axis is None else axis)
    first = parts[0]._data.shape
    for position, part in enumerate(parts):
        shape = part._data.shape
        if len(shape) != len(first) or resized(shape, dim, first[dim]) != first:
            raise RuntimeError(
                f"cat: tensor {position} has shape {shape} and the first has {first}; "
                f"they may differ only along dim {dim}"
            )
    return _cat([part.to(dtype) for part in parts], dim)


@operator(OUT)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    _check_sequence("stack", tensors)
    if len(found := {x._data.shape for x in tensors}) > 1:
        raise RuntimeError(f"stack: the tensors must have one shape, got {sorted(found)}")
    dim = wrap_dim("stack", dim, tensors[0].ndim + 1)
    return cat([x.unsqueeze(dim) for x in tensors], dim)


@operator(METHOD)
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """Shift elements along dimensions, wrapping around. Without `dims`, shift the flat order."""
    amounts, axes = as_ints("roll", shifts), () if dims is None else as_ints("roll", dims)
    if not axes and input.ndim != 1:
        return roll(input.reshape(-1), amounts, 0).reshape(input.shape)
    axes = axes or (0,)
    if len(amounts) != len(axes):
        raise RuntimeError(f"roll: needs one shift for each dim, got {amounts} for {axes}")
    for shift, axis in zip(amounts, axes, strict=True):
        dim = existing_dim("roll", input, axis, IndexError)
        cut = -shift % (input._data.shape[dim] or 1)
        parts = (slice(cut, None), slice(cut))
        input = _cat([subscript(input, along(dim, part)) for part in parts], dim)
    return input


@operator(METHOD)
def flip(input: Tensor, *axes: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with the order along the given dimensions reversed."""
    given = as_ints("flip", axes if dims is None else dims)
    flipped = wrap_dims("flip", given, input.ndim) if given else ()
    key = [slice(None, None, -1) if dim in flipped else ALL for dim in range(input.ndim)]
    return subscript(input, (*key, ...)).clone()
