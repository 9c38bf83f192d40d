"""Operators that copy tensors, or their parts, into a new one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, resized, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, Shape
from dualgrad.native.copies import copy_into
from dualgrad.ops.families import MOVING
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.splitting import ALL, Key, along, existing_dim, subscript
from dualgrad.ops.shape.views import _reshape, standalone

#: The elements from which a part is worth copying on several threads.
_LARGE_PART = 1 << 15


@primitive(MOVING)
def _cat(tensors: Sequence[Array], dim: int) -> Array:
    first = tensors[0]
    if first.size < _LARGE_PART or not first.flags.c_contiguous:
        return np.concatenate(tensors, dim)
    ends = [*itertools.accumulate([x.shape[dim] for x in tensors], initial=0)]
    result = np.empty(resized(first.shape, dim, ends[-1]), first.dtype)
    for part, span in zip(tensors, itertools.pairwise(ends), strict=True):
        copy_into(result[along(dim, slice(*span))], part)
    return result


_is_tensor = Tensor.__instancecheck__


def _check_sequence(name: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, (tuple, list)) or not all(map(_is_tensor, tensors)):
        raise TypeError(f"{name}: expected a list or tuple of tensors")
    if not tensors:
        error = ValueError if name == "cat" else RuntimeError
        raise error(f"{name}: expected at least one tensor, got none")


def _of_one_dtype(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    first = tensors[0]._data.dtype
    for tensor in tensors:
        if tensor._data.dtype is not first:
            dtype = functools.reduce(dtypes.promote_types, {x.dtype for x in tensors})
            return [x.to(dtype) for x in tensors]
    return tensors


def unpacked(name: str, tensors: Sequence[Any]) -> Sequence[Tensor]:
    """Read tensors given as `f(a, b)` or as `f([a, b])`."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    if given:
        _check_sequence(name, given)
    return given


def _joined(name: str, tensors: Sequence[Tensor], dim: int) -> Tensor:
    parts, first = [], None
    for position, part in enumerate(tensors := _of_one_dtype(tensors)):
        if (shape := part._data.shape) == (0,):
            continue
        if first is None:
            first, dim = shape, existing_dim(name, part, dim)
        elif shape != first and (
            len(shape) != len(first) or resized(shape, dim, first[dim]) != first
        ):
            raise RuntimeError(
                f"{name}: tensor {position} has shape {shape} and the first has {first}; "
                f"they may differ only along dim {dim}"
            )
        parts.append(part)
    return _cat(parts, dim) if parts else _cat(tensors, 0)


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
    return subscript(input, _reversing(given, input._data.ndim)).clone()


@functools.lru_cache(256)
def _reversing(dims: Shape, ndim: int) -> Key:
    flipped = wrap_dims("flip", dims, ndim) if dims else ()
    return (*[slice(None, None, -1) if dim in flipped else ALL for dim in range(ndim)], ...)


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
