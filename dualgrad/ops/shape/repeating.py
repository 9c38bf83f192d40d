"""Broadcasting, tiling and grids: operators whose results repeat elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import mul

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.shapes import Size, as_shape, resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import DYNAMIC
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import METHOD, operator, primitive
from dualgrad.ops.shape.conversion import _clone
from dualgrad.ops.shape.joining import stack, unpacked
from dualgrad.ops.shape.splitting import ALL, existing_dim
from dualgrad.ops.shape.views import _expand, _reshape, expand, standalone


@operator()
def broadcast_shapes(*sizes: Dims) -> Size:
    """The shape that all of the given ones broadcast to."""
    name = "broadcast_shapes"
    return Size(shapes.broadcast(name, *[as_shape(name, shape) for shape in sizes]))


@operator(METHOD)
def broadcast_to(input: Tensor, size: Dims) -> Tensor:
    """A view that repeats the tensor to fill a shape, as `expand` does."""
    return expand(input, size)


@operator(names="Tensor.expand_as")
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """A view that repeats the tensor to fill the shape of another."""
    return expand(input, other._data.shape)


@operator()
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they all broadcast to."""
    given = unpacked("broadcast_tensors", tensors)
    shape = shapes.broadcast("broadcast_tensors", *[x._data.shape for x in given])
    return tuple([x if x._data.shape == shape else expand(x, shape) for x in given])


def _copies(name: str, input: Tensor, spaced: Shape, filled: Shape, merged: Shape) -> Tensor:
    """Insert dimensions of size 1, repeat along them, and merge them with their neighbours."""
    check_fits(name, merged, input.dtype)
    return standalone(_reshape(_clone(_expand(_reshape(input, spaced), filled), "C"), merged))


@functools.lru_cache(256)
def _tiling(shape: Shape, times: Shape) -> tuple[Shape, Shape, Shape]:
    if len(times) < len(shape):
        raise RuntimeError(f"repeat: shape {shape} needs a count for each dim, got {times}")
    shape = (1,) * (len(times) - len(shape)) + shape
    spaced = [size for n in shape for size in (1, n)]
    filled = [size for pair in zip(times, shape, strict=True) for size in pair]
    return tuple(spaced), tuple(filled), tuple(map(mul, times, shape))


@operator(names="Tensor.repeat")
def repeat(input: Tensor, *counts: Dims, repeats: Dims | None = None) -> Tensor:
    """Copies of the whole tensor side by side: a count for each dimension, new ones in front."""
    times = as_shape("repeat", counts if repeats is None else repeats)
    return _copies("repeat", input, *_tiling(input._data.shape, times))


@operator(METHOD)
def tile(input: Tensor, *counts: Dims, dims: Dims | None = None) -> Tensor:
    """Like `repeat`, but missing counts in front are 1."""
    times = as_shape("tile", counts if dims is None else dims)
    shape = input._data.shape
    return _copies("repeat", input, *_tiling(shape, (1,) * (len(shape) - len(times)) + times))


@primitive(DYNAMIC, differentiable=False)
def _repeated_indices(repeats: Array) -> Array:
    if repeats.size and repeats.min() < 0:
        raise RuntimeError(f"repeat_interleave: repeats cannot be negative, got {repeats.min()}")
    check_fits("repeat_interleave", [int(repeats.sum(dtype=float))], dtypes.int64)
    return np.arange(repeats.size, dtype=np.int64).repeat(repeats)


@operator(METHOD)
@numpy_keywords
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim`, or each element, in place: `[a, b]` becomes `[a, a, b, b]`.

    Given only a vector of counts, it repeats each index that often.
    """
    name = "repeat_interleave"
    if repeats is None:
        return repeat_interleave(
            iota(input.numel()).to(input.dtype), input, output_size=output_size
        )
    source = input.reshape(-1) if dim is None else input
    shape, axis = source._data.shape, existing_dim(name, source, dim or 0, IndexError)
    if not isinstance(repeats, Tensor):
        (count,) = as_shape(name, repeats)
        spaced, filled = ((*shape[: axis + 1], n, *shape[axis + 1 :]) for n in (1, count))
        result = _copies(name, source, spaced, filled, resized(shape, axis, shape[axis] * count))
    elif repeats.dtype.category is not dtypes.Category.INTEGER:
        raise NotImplementedError(f"{name}: repeats must be integers, got {repeats.dtype}")
    elif repeats.shape not in ((), (1,), (shape[axis],)):
        raise RuntimeError(
            f"{name}: needs one count, or one for each of the {shape[axis]} slices; "
            f"got repeats of shape {repeats._data.shape}"
        )
    else:
        index = _repeated_indices(repeats.expand(shape[axis]))
        check_fits(name, resized(shape, axis, len(index)), input.dtype)
        result = source[(*(ALL,) * axis, index)]
    if output_size not in (None, result.shape[axis]):
        raise RuntimeError(
            f"{name}: output_size is {output_size}, but the repeats add up to {result.shape[axis]}"
        )
    return result


def _vectors(name: str, tensors: Sequence[Tensor], least_ndim: int) -> Sequence[Tensor]:
    vectors = unpacked(name, tensors)
    if not vectors or not {x._data.ndim for x in vectors} <= {least_ndim, 1}:
        found = [x._data.shape for x in vectors]
        raise RuntimeError(f"{name}: expected one or more vectors, got shapes {found}")
    promotion.same_dtype(name, *vectors)
    return vectors


@functools.lru_cache(256)
def _grid(swapped: bool, *given: Shape) -> tuple[Shape, list[Shape]]:
    """The shape of a grid, and that of each vector as a line in it."""
    dims = list(range(len(given)))
    if swapped:
        dims[:2] = dims[1::-1]
    shape = tuple([math.prod(given[dim]) for dim in dims])
    return shape, [resized((1,) * len(dims), dim, shape[dim]) for dim in dims]


def _spread(vectors: Sequence[Tensor], swapped: bool) -> tuple[Tensor, ...]:
    shape, lines = _grid(swapped, *[x._data.shape for x in vectors])
    return tuple([_expand(x, shape) for x in map(_reshape, vectors, lines)])


@operator()
def meshgrid(*tensors: Tensor, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views that hold each vector's coordinate in the grid they span. "xy" swaps the first two."""
    vectors = _vectors("meshgrid", tensors, 0)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    return _spread(vectors, indexing == "xy")


@operator()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from each vector."""
    vectors = _vectors("cartesian_prod", tensors, 1)
    shape = (math.prod(map(len, vectors)), len(vectors))
    check_fits("cartesian_prod", shape, vectors[0].dtype)
    return _reshape(stack(_spread(vectors, False), -1), shape) if len(vectors) > 1 else vectors[0]


@table
def _choices(size: int, r: int, with_replacement: bool) -> Array:
    # Choices with replacement are those from a longer vector, less each one's position in the row.
    pool = size + (r - 1 if with_replacement else 0)
    check_fits("combinations", (math.comb(pool, r), r), dtypes.int64)
    # The last element of each beginning of a choice, and where its continuations end in the next.
    last, levels = np.arange(pool - r + 1, dtype=np.int64), []
    for position in range(1, r):
        options = pool - r + position - last
        levels.append((last, ends := options.cumsum()))
        firsts = (last + 1 + options - ends).repeat(options)
        last = firsts + np.arange(len(firsts))
    columns, edges = [last], np.arange(len(last) + 1)
    for last, ends in reversed(levels):
        edges = np.append(0, edges[ends])
        columns.append(last.repeat(np.diff(edges)))
    return np.stack([x - i if with_replacement else x for i, x in enumerate(columns[::-1])], 1)


@operator()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements, in their order."""
    (vector,), (r,) = _vectors("combinations", [input], 1), as_shape("combinations", r)
    if not r:
        return vector[:0].clone()
    return vector[_choices(len(vector), r, bool(with_replacement))]
