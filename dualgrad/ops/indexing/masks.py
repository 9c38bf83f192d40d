"""Finding, reading and writing the elements that a mask picks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, overload

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand, Shape
from dualgrad.native.ir import Value
from dualgrad.native.loops import (
    Strided,
    Variable,
    converted,
    filled,
    loops,
    refuse_unless_below,
    span,
    when,
)
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import check_integer
from dualgrad.ops.families import DYNAMIC
from dualgrad.ops.indexing.gather import common_shape, expanded, flattened, shaped, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape, standalone


def _elements(array: Strided, *indices: Value) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """Loop over the elements and their indices."""
    if not array.shape:
        yield array.value(), indices
        return
    for i in span(array.shape[0]):
        yield from _elements(array.at(i), *indices, i)


@loops
def _list_places(masks: Strided, lists: Strided, padding: Value) -> None:
    """For each mask, a row of indices for each place where it holds, as far as there is room."""
    for n in span(masks.shape[0]):
        rows, count = lists.at(n), Variable(filled(0, lists))
        for holds, indices in _elements(masks.at(n)):
            # The next place writes over one that does not count. A branch on that would be slower.
            with when(count.value() < rows.shape[0]):
                row = rows.at(count.value())
                for dim, index in enumerate(indices):
                    row[dim] = index
                count.add(converted(holds, lists))
        for i in span(rows.shape[0], count.value()):
            for column in span(rows.shape[1]):
                rows.at(i)[column] = padding


@primitive(DYNAMIC, differentiable=False)
def _nonzero(input: Array, flatten: bool) -> Array:
    mask = input.astype(bool, copy=False)
    if flatten:
        return mask.ravel().nonzero()[0]
    result = np.empty((np.count_nonzero(mask), mask.ndim), np.int64)
    _list_places(mask[None], result[None], 0)
    return result


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@overload
def nonzero(input: Tensor, *, as_tuple: bool) -> Tensor | tuple[Tensor, ...]: ...
@operator(METHOD | OUT)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the elements that are not zero: a row for each, or a tensor for each dim."""
    if not as_tuple:
        return _nonzero(input, False)
    return _nonzero(input if input.ndim else input[None], False).unbind(1)


@operator(METHOD)
def argwhere(input: Tensor) -> Tensor:
    """The indices of the elements that are not zero, a row for each."""
    return _nonzero(input, False)


def _first_nonzero(lanes: Array, shape: Shape, size: int, fill_value: int) -> Array:
    """For lanes that hold tensors of a shape, `nonzero_static`'s rows, end to end."""
    batch = lanes.shape[:-1]
    result = np.empty((count := math.prod(batch), size, len(shape)), np.int64)
    _list_places(lanes.astype(bool, copy=False).reshape(count, *shape), result, fill_value)
    return result.reshape(*batch, size * len(shape))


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
    if type(value) in (int, float) and dtype.is_inexact:
        return promotion.convert(value, dtype)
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
    if mask._data.dtype is not dtypes.bool_.numpy:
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


@loops
def _count_turns(masks: Strided, turns: Strided, supply: Value) -> None:
    for n in span(masks.shape[0]):
        mask, turn, count = masks.at(n), turns.at(n), Variable(filled(0, turns))
        for i in span(masks.shape[1]):
            turn[i] = count.value().intrinsic("smin", supply - 1)
            count.add(converted(mask[i], turns))
        refuse_unless_below(count.value(), supply + 1)


def _turns(lanes: Array, supply: int) -> Array:
    """How many places the mask picks before each, as far as the supply goes."""
    masks = lanes.reshape(shapes.as_matrix(lanes.shape))
    if not _count_turns(masks, turns := np.empty(masks.shape, np.int64), supply):
        raise RuntimeError(
            f"masked_scatter: the mask picks {masks.sum(1).max()} elements, and the source has "
            f"only {supply}"
        )
    return turns.reshape(lanes.shape)


@operator(METHOD | INPLACE)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in turn, wherever the mask holds."""
    promotion.same_dtype("masked_scatter", input, source)
    input, mask = _broadcast_mask("masked_scatter", input, mask)
    supply = source.numel()
    index = search_lanes(flattened(mask), 0, _turns, (supply,))
    if not supply:
        return where(mask, source.sum(dtype=source.dtype), input)
    return where(mask, shaped(take_along(flattened(source), index, 0), input._data.shape), input)
