"""The general strided view and its adjoint, from which diagonals and sliding windows are made.

A lattice is an affine map from a view's indices to its operand's. Element `i` of the view is
element `start + sum(i[r] * steps[r])` of the operand: `start` and each `steps[r]` have an entry
for each of the operand's dimensions. The map must stay in range, and may reach an element twice.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from operator import mul
from types import EllipsisType

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.primitive import Params
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Shape
from dualgrad.ops.families import Reindexing, View
from dualgrad.ops.registry import primitive

Index = tuple[int, ...]
Steps = tuple[Index, ...]
#: Below this many elements, a call to NumPy costs more than the arithmetic in it.
_WORTH_A_CALL = 128


def step_along(ndim: int, *dims: int, by: int = 1) -> Index:
    """The step that moves along each of the given dimensions at once."""
    return tuple([by if dim in dims else 0 for dim in range(ndim)])


def _with_batch(size: int, shape: Shape, steps: Steps, start: Index) -> Params:
    return (size, *shape), (step_along(len(start) + 1, 0), *[(0, *s) for s in steps]), (0, *start)


@functools.lru_cache(1024)
def _in_memory(steps: Steps, start: Index, strides: Index) -> tuple[int, Index]:
    """The view's offset and strides."""
    return sum(map(mul, start, strides)), tuple([sum(map(mul, step, strides)) for step in steps])


def _view(input: Array, shape: Shape, steps: Steps, start: Index) -> Array:
    offset, strides = _in_memory(steps, start, input.strides)
    if input.flags.c_contiguous and input.size and 0 not in shape:  # Faster than `as_strided`.
        return np.ndarray(shape, input.dtype, input, offset, strides)
    corner: tuple[slice | EllipsisType, ...] = (*[slice(index, None) for index in start], ...)
    return dtypes.as_strided(input[corner], shape, strides)


@primitive(View(_with_batch))
def lattice(input: Array, shape: Shape, steps: Steps, start: Index) -> Array:
    """The view of the given shape that a lattice takes."""
    return _view(input, shape, steps, start)


def is_nested(extents: Iterable[tuple[int, int]]) -> bool:
    """Whether each (stride, size) steps over all shorter strides, so that nothing overlaps."""
    reach = 0
    for stride, size in sorted((abs(stride), size) for stride, size in extents if size > 1):
        if stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def overlaps_itself(array: Array) -> bool:
    """Whether several of an array's elements share a place in memory."""
    extents = list(zip(array.strides, array.shape, strict=True))
    if not array.size or is_nested(extents):
        return False
    if array.size > 1 + sum(abs(stride) * (size - 1) for stride, size in extents) // array.itemsize:
        return True
    places = sum(np.ix_(*[np.arange(size) * stride for stride, size in extents]))
    return len(np.unique(places)) < array.size


@functools.lru_cache(1024)
def _passes(shape: Shape, strides: Index) -> tuple[bool, list[Sequence[int | slice]]]:
    """Whether a view overlaps itself, and keys along each dim that cut it into parts that don't."""
    extents = list(zip(strides, shape, strict=True))
    whole: list[int] = []
    for dim in sorted(range(len(shape)), key=lambda dim: -shape[dim]):
        if is_nested([extents[d] for d in (*whole, dim)]):
            whole.append(dim)
    overlaps = len(whole) < len(shape)
    # NumPy's inner loop follows the shortest stride, and a short one is slow.
    for dim in sorted(whole, key=lambda dim: abs(strides[dim])):
        if shape[dim] > 4 or math.prod(shape[d] for d in whole) < 32 * _WORTH_A_CALL:
            break
        whole.remove(dim)
    return overlaps, [[slice(None)] if d in whole else range(n) for d, n in enumerate(shape)]


@primitive(Reindexing(_with_batch))
def add_at_lattice(input: Array, shape: Shape, steps: Steps, start: Index) -> Array:
    """Zeros of the given shape, with `input` added where a lattice leads: `lattice`'s adjoint."""
    if not input.size:
        return np.zeros(shape, input.dtype)
    result = np.zeros(shape, dtypes.working(input.dtype))
    target = _view(result, input.shape, steps, start)
    overlaps, keys = _passes(target.shape, target.strides)
    if not overlaps:
        for key in itertools.product(*keys):
            target[key] = input[key]
    elif input.size >= math.prod(map(len, keys)) * _WORTH_A_CALL:
        for key in itertools.product(*keys):
            part = target[key]
            part += input[key]
    else:
        places = _view(np.arange(result.size).reshape(shape), input.shape, steps, start)
        np.add.at(result.reshape(-1), places.reshape(-1), input.reshape(-1))
    return result.astype(input.dtype, copy=False)


@functools.lru_cache(256)
def _window_steps(ndim: int, strides: Index, dilations: Index) -> Steps:
    first = ndim - len(strides)
    between = [step_along(ndim, dim, by=by) for dim, by in enumerate((1,) * first + strides)]
    return (*between, *[step_along(ndim, dim, by=by) for dim, by in enumerate(dilations, first)])


@functools.lru_cache(256)
def _windows_shape(shape: Shape, sizes: Shape, strides: Index, dilations: Index) -> Shape:
    first = len(shape) - len(sizes)
    spans = zip(shape[first:], sizes, strides, dilations, strict=True)
    counts = [(n - (size - 1) * gap - 1) // stride + 1 for n, size, stride, gap in spans]
    return (*shape[:first], *counts, *sizes)


def sliding_windows(input: Tensor, sizes: Shape, strides: Index, dilations: Index) -> Tensor:
    """A view `(..., *positions, *sizes)` of the windows over the last dimensions. One must fit."""
    shape = input._data.shape
    steps = _window_steps(len(shape), strides, dilations)
    return lattice(
        input, _windows_shape(shape, sizes, strides, dilations), steps, (0,) * len(shape)
    )


def overlap_add(windows: Tensor, lengths: Shape, strides: Index, dilations: Index) -> Tensor:
    """The adjoint of `sliding_windows`: windows that fit, summed into `(..., *lengths)`."""
    shape = (*windows._data.shape[: windows.ndim - 2 * len(lengths)], *lengths)
    steps = _window_steps(len(shape), strides, dilations)
    return add_at_lattice(windows, shape, steps, (0,) * len(shape))
