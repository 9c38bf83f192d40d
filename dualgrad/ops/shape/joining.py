"""Operators that copy tensors, or their parts, into a new one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims
from dualgrad.ops.families import MOVING
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.splitting import ALL, along, existing_dim, subscript
from dualgrad.ops.shape.views import _reshape, standalone


@primitive(MOVING)
def _cat(tensors: Sequence[Array], dim: int) -> Array:
    return np.concatenate(tensors, dim)


def _check_sequence(name: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, (tuple, list)) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name}: expected a list or tuple of tensors")
    if not tensors:
        error = ValueError if name == "cat" else RuntimeError
        raise error(f"{name}: expected at least one tensor, got none")


def _of_one_dtype(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if len({x._data.dtype for x in tensors}) == 1:
        return tensors
    dtype = functools.reduce(dtypes.promote_types, {x.dtype for x in tensors})
    return [x.to(dtype) for x in tensors]


def unpacked(name: str, tensors: Sequence[Any]) -> Sequence[Tensor]:
    """Read tensors given as `f(a, b)` or as `f([a, b])`."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    if given:
        _check_sequence(name, given)
    return given


def _joined(name: str, tensors: Sequence[Tensor], dim: int) -> Tensor:
    tensors = _of_one_dtype(tensors)
    parts = [x for x in tensors if x._data.shape != (0,)]
    if not parts:
        return _cat(tensors, 0)
    dim = existing_dim(name, parts[0], dim)
    first = parts[0]._data.shape
    before, after = first[:dim], first[dim + 1 :]
    for part in parts:
        shape = part._data.shape
        if len(shape) != len(first) or shape[:dim] != before or shape[dim + 1 :] != after:
            position = next(i for i, x in enumerate(tensors) if x is part)
            raise RuntimeError(
                f"{name}: tensor {position} has shape {shape} and the first has {first}; "
                f"they may differ only along dim {dim}"
            )
    return _cat(parts, dim)


@operator(OUT, names="cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are skipped."""
    _check_sequence("cat", tensors)
    return _joined("cat", tensors, dim if axis is None else axis)


@operator(OUT)
def stack(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    _check_sequence("stack", tensors)
    if len(found := {x._data.shape for x in tensors}) > 1:
        raise RuntimeError(f"stack: the tensors must have one shape, got {sorted(found)}")
    (shape,), parts = found, _of_one_dtype(tensors)
    dim = wrap_dim("stack", dim if axis is None else axis, len(shape) + 1)
    if dim == len(shape):
        return _cat([_reshape(x, (*shape, 1)) for x in parts], dim)
    # Splitting the joined dimension is one step, where a new dimension in each part is many.
    return standalone(_reshape(_cat(parts, dim), (*shape[:dim], len(parts), *shape[dim:])))


def _padded(input: Tensor, ndim: int) -> Tensor:
    """A vector becomes a row, and a matrix gets its third dimension at the end."""
    shape = input._data.shape
    if len(shape) >= ndim:
        return input
    return _reshape(input, (*(1, 1, *shape)[-2:], 1)[:ndim])


def _at_least(ndim: int, doc: str) -> Callable[..., Any]:
    def at_least(*tensors: Tensor | Sequence[Tensor]) -> Any:
        results = tuple([_padded(x, ndim) for x in unpacked(f"atleast_{ndim}d", tensors)])
        return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results

    at_least.__doc__ = f"Each tensor with at least {doc}."
    return operator(names=f"atleast_{ndim}d")(at_least)


atleast_1d = _at_least(1, "one dimension")
atleast_2d = _at_least(2, "two dimensions: a vector becomes a row")
atleast_3d = _at_least(3, "three dimensions: a matrix gets a last one, and a vector two")


def _all_padded(name: str, tensors: Sequence[Tensor], ndim: int) -> list[Tensor]:
    _check_sequence(name, tensors)
    return [_padded(x, ndim) for x in tensors]


@operator(OUT)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, or other tensors along their second dimension."""
    parts = _all_padded("hstack", tensors, 1)
    return _joined("hstack", parts, 0 if parts[0].ndim == 1 else 1)


@operator(OUT, names="vstack row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their first dimension, with vectors as rows."""
    return _joined("vstack", _all_padded("vstack", tensors, 2), 0)


@operator(OUT)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their third dimension, which `atleast_3d` gives them."""
    return _joined("dstack", _all_padded("dstack", tensors, 3), 2)


@operator(OUT)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their second dimension, with vectors as columns."""
    _check_sequence("column_stack", tensors)
    parts = [x if x.ndim > 1 else _reshape(x, (x.numel(), 1)) for x in tensors]
    return _joined("column_stack", parts, 1)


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


def _flipped(name: str, input: Tensor, dim: int) -> Tensor:
    if input.ndim <= dim:
        raise RuntimeError(
            f"{name}: a tensor of shape {input._data.shape} has no dim {dim} to flip"
        )
    return flip(input, dim)


@operator(METHOD)
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flipped("flipud", input, 0)


@operator(METHOD)
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flipped("fliplr", input, 1)


@operator(METHOD)
def rot90(input: Tensor, k: int = 1, dims: Dims = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of two dimensions towards the second."""
    plane, ndim = as_ints("rot90", dims), input.ndim
    if len(plane) != 2 or len({dim % ndim for dim in plane if -ndim <= dim < ndim}) != 2:
        raise RuntimeError(f"rot90: needs two of the {ndim} dimensions, got {plane}")
    turned = flip(input, ((), plane[1:], plane, plane[:1])[k % 4])
    return turned.transpose(*plane) if k % 2 else turned
