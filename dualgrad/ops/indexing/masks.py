"""Finding, reading and writing the elements that a mask picks."""

from __future__ import annotations

from typing import Literal, overload

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import check_integer
from dualgrad.ops.families import DYNAMIC
from dualgrad.ops.indexing.gather import common_shape, expanded, flattened, take_along
from dualgrad.ops.indexing.kernels import extremes
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape, standalone


def _unravelled(flat: Array, shape: Shape) -> Array:
    """A row of indices for each place in the flat order. Several times faster than NumPy's way."""
    result = np.empty((len(flat), len(shape)), np.int64)
    for dim in range(len(shape) - 1, 0, -1):
        rest = flat // (shape[dim] or 1)
        result[:, dim], flat = flat - rest * shape[dim], rest
    result[:, :1] = flat[:, None]
    return result


@primitive(DYNAMIC, differentiable=False)
def _nonzero(input: Array, flatten: bool) -> Array:
    flat = input.astype(bool, copy=False).ravel().nonzero()[0]
    return flat if flatten else _unravelled(flat, input.shape)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@overload
def nonzero(input: Tensor, *, as_tuple: bool) -> Tensor | tuple[Tensor, ...]: ...
@operator(METHOD | OUT)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the elements that are not zero: a row for each, or a tensor for each dim."""
    return argwhere(input if input.ndim else input[None]).unbind(1) if as_tuple else argwhere(input)


@operator(METHOD)
def argwhere(input: Tensor) -> Tensor:
    """The indices of the elements that are not zero, a row for each."""
    return _nonzero(input, False)


def _first_nonzero(lanes: Array, shape: Shape, size: int, fill_value: int) -> Array:
    """For lanes that hold tensors of a shape, `nonzero_static`'s rows, end to end."""
    *batch, flat = lanes.astype(bool, copy=False).nonzero()
    turns = np.arange(len(flat))
    if batch:  # Count from the first place found in the same lane.
        lane = np.ravel_multi_index(batch, lanes.shape[:-1])
        turns -= lane.searchsorted(lane)
    kept = (turns < size).nonzero()[0]
    result = np.full((*lanes.shape[:-1], size, len(shape)), fill_value, np.int64)
    result[*[each[kept] for each in batch], turns[kept]] = _unravelled(flat[kept], shape)
    return result.reshape(*lanes.shape[:-1], size * len(shape))


@operator(METHOD | OUT)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, padded with `fill_value`. It batches and compiles."""
    size, fill_value = shapes.as_ints("nonzero_static", (size, fill_value))
    if size < 0:
        raise RuntimeError(f"nonzero_static: size cannot be negative, got {size}")
    shape = input._data.shape
    check_fits("nonzero_static", (size, len(shape)), dtypes.int64)
    check_integer("nonzero_static", fill_value, dtypes.int64)
    rows = search_lanes(flattened(input), 0, _first_nonzero, (shape, size, fill_value))
    return standalone(_reshape(rows, (size, len(shape))))


def true_places(mask: Tensor) -> Tensor:
    """Where a mask holds, in the flat order."""
    return _nonzero(mask, True)


def as_fill(name: str, value: Operand, dtype: DType) -> Tensor:
    """A number or a 0-d tensor, in a dtype that can hold it."""
    value = promotion.as_operand(name, value)
    if isinstance(value, Tensor):
        if value._data.ndim:
            raise RuntimeError(
                f"{name}: the value must be a number or a 0-d tensor, got shape {value._data.shape}"
            )
        fits = dtype.is_complex or not value.is_complex()
    elif isinstance(value, complex):
        fits = dtype.is_complex or not value.imag
        value = value if dtype.is_complex else value.real
    elif dtype.category is dtypes.Category.INTEGER:
        limits = dtypes.iinfo(dtype)
        fits = (limits.min or -limits.max) <= value <= limits.max
    else:
        fits = True
    if not fits:
        raise RuntimeError(f"{name}: {dtype} cannot hold the value; convert the tensor first")
    return promotion.convert(value, dtype)


def _check_mask(name: str, mask: Tensor) -> None:
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{name}: the mask must be boolean, got {mask.dtype}; use .bool()")


def _broadcast_mask(name: str, input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    _check_mask(name, mask)
    if input._data.shape == mask._data.shape:
        return input, mask
    shape = common_shape(name, input._data.shape, mask._data.shape)
    return expanded(input, shape), expanded(mask, shape)


@operator(METHOD | INPLACE)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with one value wherever the mask holds."""
    _check_mask("masked_fill", mask)
    if mask._data.shape != input._data.shape:
        common_shape("masked_fill", input._data.shape, mask._data.shape)
    return where(mask, as_fill("masked_fill", value, input.dtype), input)


@operator(METHOD | OUT)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the mask holds, as a vector."""
    input, mask = _broadcast_mask("masked_select", input, mask)
    return take_along(flattened(input), true_places(mask), 0)


def _turns(lanes: Array, supply: int) -> Array:
    """How many places the mask picks before each, and 0 where it picks none."""
    picks = lanes.astype(np.int64)
    counts = np.add.accumulate(picks, -1)
    if counts.size and (needed := extremes(counts[..., -1])[1]) > supply:
        raise RuntimeError(
            f"masked_scatter: the mask picks {needed} elements, and the source has only {supply}"
        )
    counts *= picks
    return np.subtract(counts, picks, counts)


@operator(METHOD | INPLACE)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in turn, wherever the mask holds."""
    promotion.same_dtype("masked_scatter", input, source)
    input, mask = _broadcast_mask("masked_scatter", input, mask)
    supply = source.numel()
    index = search_lanes(flattened(mask), 0, _turns, (supply,))
    if not supply:
        return where(mask, source.sum(dtype=source.dtype), input)
    return where(mask, _reshape(take_along(flattened(source), index, 0), input._data.shape), input)
