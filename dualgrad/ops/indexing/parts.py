"""Replacing the part of a tensor that a view shows."""

from __future__ import annotations

import functools
from collections.abc import Callable

from dualgrad.core.aliasing import base_and_chain
from dualgrad.core.shapes import as_ints
from dualgrad.core.storage import owner
from dualgrad.core.tensor import Tensor, offset_of, physical
from dualgrad.core.types import Dims, Operand, Shape
from dualgrad.ops import promotion
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.indexing.gather import flattened, put_along, take_along
from dualgrad.ops.indexing.masks import as_fill
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.lattice import Index, is_nested, lattice
from dualgrad.ops.shape.splitting import along, existing_dim, subscript
from dualgrad.ops.shape.strided import read_strides, route_within, span
from dualgrad.ops.writes import view_scatter


def _check_source(name: str, src: Tensor, shape: Shape) -> None:
    if src._data.shape != shape:
        raise RuntimeError(
            f"{name}: src must have the shape {shape} of the part it replaces, "
            f"got {src._data.shape}"
        )


def _replaced(name: str, input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    part = view(input.detach())
    _check_source(name, src, part._data.shape)
    return view_scatter(input, promotion.convert(src, input.dtype), base_and_chain(part)[1])


def _sliced(
    name: str, input: Tensor, dim: int, start: int | None, end: int | None, step: int
) -> Tensor:
    dim = existing_dim(name, input, dim, IndexError)
    if step <= 0:
        raise RuntimeError(f"{name}: step must be positive, got {step}")
    bounds = [x if x is None else as_ints(name, x)[0] for x in (start, end, step)]
    return subscript(input, along(dim, slice(*bounds)))


@operator(OUT)
@numpy_keywords
def slice_copy(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy of the slices `start:end:step` along a dimension."""
    return _sliced("slice_copy", input, dim, start, end, step).clone()


@operator(METHOD | OUT)
@numpy_keywords
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of the slices `start:end:step` along a dimension."""
    name = "slice_scatter"
    return _replaced(name, input, src, lambda x: _sliced(name, x, dim, start, end, step))


@operator(METHOD)
@numpy_keywords
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of `select(input, dim, index)`."""
    return _replaced("select_scatter", input, src, lambda x: x.select(dim, index))


@operator(METHOD)
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of `diagonal(input, offset, dim1, dim2)`."""
    return _replaced("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


@functools.lru_cache(256)
def _can_be_copied(shape: Shape, strides: Index) -> bool:
    """Whether a copy can have this layout: nothing runs backwards, and nothing overlaps."""
    return min(strides, default=0) >= 0 and is_nested(zip(strides, shape, strict=True))


def _places(shape: Shape, strides: Index, offset: int) -> Tensor:
    """Where in memory each element of a strided view lies."""
    steps = tuple(zip(strides))
    return lattice(iota(span(shape, strides)), shape, steps, (0,)).reshape(-1) + offset


@operator(METHOD)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Dims, stride: Dims, storage_offset: int | None = None
) -> Tensor:
    """A copy with `src` in place of `as_strided(input, size, stride, storage_offset)`.

    Where that view overlaps itself, the last value wins.
    """
    layout = shape, strides = read_strides("as_strided_scatter", size, stride)
    _check_source("as_strided_scatter", src, shape)
    if not _can_be_copied(input._data.shape, input._data.strides):
        input = input.contiguous()
    own, values = offset_of(input), promotion.convert(src, input.dtype)
    offset = own if storage_offset is None else int(storage_offset)
    chain = route_within(input, layout, offset - own)
    if chain and offset >= 0 and _can_be_copied(shape, strides):
        return view_scatter(input, values, chain)
    end, room = offset + span(shape, strides), owner(physical(input)._data).nbytes
    if offset < 0 or (src.numel() and end * input.element_size() > room):
        raise RuntimeError(
            f"as_strided_scatter: shape {shape} with strides {strides} and offset {offset} "
            f"reaches outside the {room // input.element_size()} elements in memory"
        )
    first = min(offset, own)
    own_places = _places(input.shape, input.stride(), own - first)
    length = max(end, own + span(input.shape, input.stride())) - first
    memory = put_along(input.new_zeros(length), own_places, flattened(input), 0)
    memory = put_along(memory, _places(shape, strides, offset - first), flattened(values), 0)
    return take_along(memory, own_places, 0).reshape(input.shape)


@operator(names="Tensor.fill_diagonal_")
def fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal.

    With `wrap`, a tall matrix starts another diagonal one row below the end of each.
    """
    shape = input._data.shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError(
            f"fill_diagonal_: needs a matrix, or more dims that are all of one size, got {shape}"
        )
    value, ndim = as_fill("fill_diagonal_", fill_value, input.dtype), len(shape)
    rows, columns = shape[:2]
    whole = (rows + 1) // (columns + 1) if wrap and ndim == 2 else 0
    if whole:
        lattice(input, (whole, columns), ((columns + 1, 0), (1, 1)), (0, 0)).copy_(value)
    top = whole * (columns + 1)
    start = (top, *[0] * (ndim - 1))
    lattice(input, (max(min(rows - top, columns), 0),), ((1,) * ndim,), start).copy_(value)
    return input
