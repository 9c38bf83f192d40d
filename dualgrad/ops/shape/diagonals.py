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
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import iota, zeros
from dualgrad.ops.registry import COPY, INPLACE, METHOD, OUT, operator
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.lattice import Index, Steps, add_at_lattice, lattice, step_along
from dualgrad.ops.shape.splitting import ALL, embed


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


@operator(METHOD | COPY)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal, along a new last dimension. A positive offset is above the main one."""
    shape = input._data.shape
    dims, steps, start = _diagonal(
        "diagonal", len(shape), *as_ints("diagonal", (offset, dim1, dim2))
    )
    length = max(0, min([shape[dim] - start[dim] for dim in dims]))
    return lattice(
        input, (*[n for d, n in enumerate(shape) if d not in dims], length), steps, start
    )


@operator(METHOD)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices of zeros, with the last dimension's elements on a diagonal."""
    if not input.ndim:
        raise IndexError("diag_embed: a 0-d tensor has no last dimension; unsqueeze it first")
    offset, dim1, dim2 = as_ints("diag_embed", (offset, dim1, dim2))
    *shape, length = input._data.shape
    dims, steps, start = _diagonal("diag_embed", len(shape) + 2, offset, dim1, dim2)
    for dim in sorted(dims):
        shape.insert(dim, length + abs(offset))
    check_fits("diag_embed", shape, input.dtype)
    return add_at_lattice(input, tuple(shape), steps, start)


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
    return diag_embed(input.reshape(-1), offset)


_small_mask = functools.lru_cache(64)(np.tri)


def _on_or_below(name: str, shape: Shape, diagonal: int) -> Tensor:
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {shape}")
    rows, columns = shape[-2:]
    diagonal = max(-rows, min(as_ints(name, diagonal)[0], columns))
    if rows * columns <= 2**16:
        return constant(_small_mask(rows, columns, diagonal, bool).copy())
    return iota(columns) <= (iota(rows)[:, None] + diagonal)


@operator(METHOD | INPLACE | OUT)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    zero = promotion.constant(0, input._data.dtype)
    return input.where(_on_or_below("tril", input._data.shape, diagonal), zero)


@operator(METHOD | INPLACE | OUT)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    zero = promotion.constant(0, input._data.dtype)
    return zero.where(_on_or_below("triu", input._data.shape, diagonal - 1), input)


@operator()
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with the given matrices, rows or numbers along its diagonal."""
    if any(x.ndim > 2 for x in tensors):
        shapes = [x._data.shape for x in tensors]
        raise RuntimeError(f"block_diag: blocks have at most 2 dimensions, got shapes {shapes}")
    blocks = [x.reshape((1, 1, *x.shape)[-2:]) for x in tensors] or [zeros(1, 0)]
    dtype = functools.reduce(dtypes.promote_types, [x.dtype for x in blocks])
    width, left, bands = sum(x.shape[1] for x in blocks), 0, []
    check_fits("block_diag", (sum(map(len, blocks)), width), dtype)
    for block in blocks:
        place = (ALL, slice(left, left := left + block.shape[1]), ...)
        bands.append(embed(block, (len(block), width), place))
    return cat(bands)
