"""Views with strides of the caller's choosing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import mul

from dualgrad.core.aliasing import Chain, Step, base_of, replay
from dualgrad.core.modes import current_mode
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.shapes import as_ints, as_shape, resized, wrap_dim
from dualgrad.core.storage import owner
from dualgrad.core.tensor import Tensor, offset_of, read, storage_of, wrap
from dualgrad.core.types import Dims, Shape
from dualgrad.ops.registry import COPY, METHOD, operator
from dualgrad.ops.shape.lattice import Index, Steps, lattice, step_along
from dualgrad.ops.writes import is_untracked, view_scatter

#: A shape and its strides, in elements.
Geometry = tuple[Shape, Index]


@functools.lru_cache(256)
def _windows(shape: Shape, dimension: int, size: int, step: int) -> tuple[Shape, Steps, Index]:
    ndim, dim = len(shape), wrap_dim("unfold", dimension, len(shape))
    length = shape[dim] if shape else 1
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(
            f"unfold: needs a size from 0 to {length} and a positive step, got {size} and {step}"
        )
    steps = [step_along(ndim, d, by=step if d == dim else 1) for d in range(ndim)]
    positions = resized(shape, dim, (length - size) // step + 1) if shape else ()
    return (*positions, size), (*steps, step_along(ndim, dim)), (0,) * ndim


@operator(COPY, names="Tensor.unfold")
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` elements, `step` apart, whose contents lie along a new last dimension."""
    return lattice(input, *_windows(input._data.shape, *as_ints("unfold", (dimension, size, step))))


def read_strides(name: str, size: Dims, stride: Dims) -> Geometry:
    """A shape and its strides, checked."""
    shape, strides = as_shape(name, size), as_ints(name, stride)
    if len(shape) != len(strides) or (strides and min(strides) < 0):
        raise RuntimeError(
            f"{name}: needs a non-negative stride for each size in {shape}, got {strides}"
        )
    return shape, strides


def span(shape: Shape, strides: Index) -> int:
    """How many elements of memory lie from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum(map(mul, shape, strides)) - sum(strides)


def dense_strides(shape: Shape, order: Sequence[int]) -> Index:
    """The strides that leave no gaps, with the dimensions in the given order in memory."""
    strides, reach = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], reach = reach, reach * max(shape[dim], 1)
    return tuple(strides)


def memory_order(input: Tensor) -> list[int]:
    """The dimensions, from the longest stride to the shortest."""
    strides = input._data.strides
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


def memory_of(name: str, input: Tensor) -> Tensor:
    """All the memory that a tensor lies in, as a vector with no history."""
    whole = owner(read(input, f"{name} beyond a tensor's own elements"))
    if not whole.flags.forc:
        raise RuntimeError(f"{name}: the memory around this tensor is unknown; clone() it first")
    raw, width = whole.reshape(-1, order="A").view("u1"), input.element_size()
    memory = wrap(raw[: raw.size - raw.size % width].view(input._data.dtype))
    memory._storage = storage_of(input)
    return memory


def _as_steps(inner: Geometry, outer: Geometry, offset: int) -> tuple[Steps, Index] | None:
    """One layout as a lattice inside another, if its offset and strides are steps there."""
    (shape, strides), (sizes, units) = inner, outer
    if 0 in shape:
        return ((0,) * len(sizes),) * len(shape), (0,) * len(sizes)
    moves = []
    for distance, count in zip((offset, *strides), (2, *shape), strict=True):
        move, rest = [], distance
        for size, unit in zip(sizes, units, strict=True):
            taken, rest = divmod(rest, unit) if size > 1 and unit > 0 else (0, rest)
            move.append(taken)
        if (rest and count > 1) or distance < 0:  # The stride of a single element is never taken.
            return None
        moves.append(tuple(move))
    start, *steps = moves
    for dim, size in enumerate(sizes):
        if start[dim] + span(shape, tuple([step[dim] for step in steps])) > size:
            return None
    return tuple(steps), start


@functools.lru_cache(256)
def _route(inner: Geometry, offset: int, sizes: Shape, strides: Index, width: int) -> Chain | None:
    """`strides` are those of the outer layout, in bytes."""
    order = sorted(range(len(sizes)), key=lambda dim: -strides[dim])
    units = tuple([stride // width for stride in strides])
    pairs = zip(sizes, units, dense_strides(sizes, order), strict=True)
    if 0 in sizes or all(size == 1 or unit == dense for size, unit, dense in pairs):
        outer: Geometry = (math.prod(sizes),), (1,)
    else:
        outer = tuple([sizes[dim] for dim in order]), tuple([units[dim] for dim in order])
    if (place := _as_steps(inner, outer, offset)) is None:
        return None
    chain: list[Step] = []
    if order != sorted(order):
        chain.append((PRIMITIVES["permute"], (tuple(order),)))
    if len(outer[0]) != len(sizes):
        chain.append((PRIMITIVES["reshape"], outer[:1]))
    return (*chain, (PRIMITIVES["lattice"], (inner[0], *place)))


def route_within(input: Tensor, layout: Geometry, offset: int) -> Chain | None:
    """The steps to a view that starts `offset` elements into `input`, if it stays inside."""
    array = input._data
    return _route(layout, offset, array.shape, array.strides, array.dtype.itemsize)


def _within(input: Tensor, layout: Geometry, offset: int) -> Tensor | None:
    chain = route_within(input, layout, offset)
    return None if chain is None else replay(input, chain)


@operator(METHOD | COPY)
def as_strided(
    input: Tensor, size: Dims, stride: Dims, storage_offset: int | None = None
) -> Tensor:
    """A view of the tensor's memory with any shape, strides and offset, counted in elements."""
    layout = shape, strides = read_strides("as_strided", size, stride)
    if storage_offset is None and (view := _within(input, layout, 0)) is not None:
        return view
    # A trace does not guard where in its memory a tensor starts.
    current_mode().ground.untraceable("as_strided() at a place in memory")
    offset = offset_of(input) if storage_offset is None else int(storage_offset)
    if offset < 0:
        raise RuntimeError(f"as_strided: storage_offset cannot be negative, got {offset}")
    base = base_of(input)
    for source in (input, base) if base.dtype is input.dtype else (input,):
        if (view := _within(source, layout, offset - offset_of(source))) is not None:
            return view
    memory = memory_of("as_strided", input)
    if not is_untracked(source, ()):
        memory = _with_history(memory, source)
    if (view := _within(memory, layout, offset)) is None:
        raise RuntimeError(
            f"as_strided: shape {shape} with strides {strides} and offset {offset} needs "
            f"{offset + span(shape, strides)} elements, and the memory holds {len(memory)}"
        )
    return view


def _with_history(memory: Tensor, part: Tensor) -> Tensor:
    """A copy of the memory, in which the elements of `part` have their derivatives."""
    part = part[tuple(slice(None if stride else 1) for stride in part.stride())]
    place = (part._data.shape, tuple(zip(part.stride())), (offset_of(part),))
    copy = view_scatter(memory, part, ((PRIMITIVES["lattice"], place),))
    copy._data.flags.writeable = False  # A write would not reach the memory itself.
    return copy
