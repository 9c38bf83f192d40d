"""Broadcasting, tiling and grids: operators whose results repeat elements."""

from __future__ import annotations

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
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import iota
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


@operator(names="Tensor.repeat")
def repeat(input: Tensor, *counts: Dims, repeats: Dims | None = None) -> Tensor:
    """Copies of the whole tensor side by side: a count for each dimension, new ones in front."""
    times, shape = as_shape("repeat", counts if repeats is None else repeats), input._data.shape
    if len(times) < len(shape):
        raise RuntimeError(f"repeat: shape {shape} needs a count for each dim, got {times}")
    shape = (1,) * (len(times) - len(shape)) + shape
    spaced = [size for n in shape for size in (1, n)]
    filled = [size for pair in zip(times, shape, strict=True) for size in pair]
    return _copies("repeat", input, tuple(spaced), tuple(filled), tuple(map(mul, times, shape)))


@operator(METHOD)
def tile(input: Tensor, *counts: Dims, dims: Dims | None = None) -> Tensor:
    """Like `repeat`, but missing counts in front are 1."""
    times = as_shape("tile", counts if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(times)) + times)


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
    if not vectors or not all(least_ndim <= x.ndim <= 1 for x in vectors):
        found = [x._data.shape for x in vectors]
        raise RuntimeError(f"{name}: expected one or more vectors, got shapes {found}")
    promotion.same_dtype(name, *vectors)
    return vectors


@operator()
def meshgrid(*tensors: Tensor, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views that hold each vector's coordinate in the grid they span. "xy" swaps the first two."""
    vectors = _vectors("meshgrid", tensors, 0)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = tuple([vectors[dim].numel() for dim in dims])
    lines = [resized((1,) * len(dims), dim, shape[dim]) for dim in dims]
    return tuple([_expand(_reshape(*pair), shape) for pair in zip(vectors, lines, strict=True)])


@operator()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to pick one element from each vector."""
    vectors = _vectors("cartesian_prod", tensors, 1)
    shape = (math.prod(map(len, vectors)), len(vectors))
    check_fits("cartesian_prod", shape, vectors[0].dtype)
    return stack(meshgrid(*vectors), -1).reshape(shape) if len(vectors) > 1 else vectors[0]


@operator()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements, in their order."""
    (vector,), (r,) = _vectors("combinations", [input], 1), as_shape("combinations", r)
    if not r:
        return vector[:0].clone()
    # Choices with replacement are those from a longer vector, less each one's position in the row.
    pool = len(vector) + (r - 1 if with_replacement else 0)
    check_fits("combinations", (math.comb(pool, r), r), dtypes.int64)
    rows = np.arange(pool - r + 1, dtype=np.int64)[:, None]
    for position in range(1, r):
        options = pool - r + position - rows[:, -1]
        rows = rows.repeat(options, 0)
        ranks = np.arange(len(rows)) - (options.cumsum() - options).repeat(options)
        rows = np.column_stack([rows, rows[:, -1] + 1 + ranks])
    index = constant(rows - np.arange(r) * with_replacement)
    return vector[index]
