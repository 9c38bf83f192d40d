"""Diagonals and triangles of matrices."""

from __future__ import annotations

import functools

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import iota, zeros
from dualgrad.ops.creation.tables import table
from dualgrad.ops.registry import COPY, INPLACE, METHOD, OUT, operator
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.lattice import Index, Steps, add_at_lattice, lattice, step_along
from dualgrad.ops.shape.splitting import ALL, embed
from dualgrad.ops.shape.views import _reshape


@functools.lru_cache(256)
def _diagonal(
    name: str, ndim: int, offset: int, dim1: int, dim2: int
) -> tuple[Index, Steps, Index]:
    """The dimensions of the rows and columns, and the diagonal's lattice."""
    rows, columns = wrap_dim(name, dim1, ndim), wrap_dim(name, dim2, ndim)
    if rows == columns:
        raise RuntimeError(f"{name}: dim1 and dim2 must differ, got {dim1} and {dim2}")
    others = [step_along(ndim, dim) for dim in range(ndim) if dim not in (rows, columns)]
    start = step_along(ndim, columns if offset > 0 else rows, by=abs(offset))
    return (rows, columns), (*others, step_along(ndim, rows, columns)), start


@functools.lru_cache(256)
def diagonal_lattice(shape: Shape, offset: int, dim1: int, dim2: int) -> tuple[Shape, Steps, Index]:
    """What `lattice` needs to take a diagonal of a tensor of this shape."""
    dims, steps, start = _diagonal("diagonal", len(shape), offset, dim1, dim2)
    length = max(0, min([shape[dim] - start[dim] for dim in dims]))
    return (*[n for d, n in enumerate(shape) if d not in dims], length), steps, start


@operator(METHOD | COPY)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal, along a new last dimension. A positive offset is above the main one."""
    choice = as_ints("diagonal", (offset, dim1, dim2))
    return lattice(input, *diagonal_lattice(input._data.shape, *choice))


@functools.lru_cache(256)
def _embedding(given: Shape, offset: int, dim1: int, dim2: int) -> tuple[Shape, Steps, Index]:
    if not given:
        raise IndexError("diag_embed: a 0-d tensor has no last dimension; unsqueeze it first")
    *shape, length = given
    dims, steps, start = _diagonal("diag_embed", len(shape) + 2, offset, dim1, dim2)
    for dim in sorted(dims):
        shape.insert(dim, length + abs(offset))
    return tuple(shape), steps, start


@operator(METHOD)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros, with the last dimension's elements on a diagonal."""
    shape, steps, start = _embedding(
        input._data.shape, *as_ints("diag_embed", (offset, dim1, dim2))
    )
    check_fits("diag_embed", shape, input.dtype)
    return add_at_lattice(input, shape, steps, start)


@operator(METHOD | OUT)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(
            f"diag: expected a vector or a matrix, got shape {input._data.shape}; "
            "for a batch, use diag_embed or diagonal"
        )
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@operator(METHOD)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all of a tensor's elements on a diagonal."""
    return diag_embed(input if input._data.ndim == 1 else input.reshape(-1), offset)


#: A mask with more elements than this is computed, so that a trace does not have to keep it.
_SMALL = 1 << 14
_triangle = table(np.tri)


def on_or_below(name: str, shape: Shape, diagonal: int) -> Tensor:
    """The mask of a diagonal and all below it, for matrices of a shape. It may be shared."""
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {shape}")
    rows, columns = shape[-2:]
    diagonal = max(-rows, min(as_ints(name, diagonal)[0], columns))
    if rows * columns <= _SMALL:
        return _triangle(rows, columns, diagonal, bool)
    # Each row is the one above, shifted by one.
    line = iota(rows + columns - 1) < rows + diagonal
    return lattice(line, (rows, columns), ((-1,), (1,)), (rows - 1,))


@operator(METHOD | INPLACE | OUT)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    zero = promotion.constant(0, input._data.dtype)
    return input.where(on_or_below("tril", input._data.shape, diagonal), zero)


@operator(METHOD | INPLACE | OUT)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    zero = promotion.constant(0, input._data.dtype)
    return zero.where(on_or_below("triu", input._data.shape, diagonal - 1), input)


@operator()
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with the given matrices, rows or numbers along its diagonal."""
    given = [x._data.shape for x in tensors]
    if any(len(shape) > 2 for shape in given):
        raise RuntimeError(f"block_diag: blocks have at most 2 dimensions, got shapes {given}")
    if not tensors:
        return zeros(1, 0)
    sizes = [(1, 1, *shape)[-2:] for shape in given]
    height, width = map(sum, zip(*sizes, strict=True))
    dtype = functools.reduce(dtypes.promote_types, {x.dtype for x in tensors})
    check_fits("block_diag", (height, width), dtype)
    left, bands = 0, []
    for block, (rows, columns) in zip(tensors, sizes, strict=True):
        place = (ALL, slice(left, left + columns), ...)
        matrix = block if block._data.ndim == 2 else _reshape(block, (rows, columns))
        bands.append(embed(matrix, (rows, width), place))
        left += columns
    return cat(bands)
