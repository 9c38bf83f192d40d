"""Conversions between layouts, and the parts of a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Dims, DType, Layout
from dualgrad.ops import forms
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import zeros
from dualgrad.sparse.creation import empty_coo
from dualgrad.sparse.tensor import (
    BLOCKED,
    BSC,
    BSR,
    BY_COLUMN,
    BY_ROW,
    COO,
    CSC,
    CSR,
    Sparse,
    as_sparse,
    coalesced,
    coo,
    entries,
    flat,
    in_layout,
    looked_up,
    summed,
)

# Conversions


def to_dense(
    input: Tensor, dtype: DType | None = None, *, masked_grad: bool | None = None
) -> Tensor:
    """The tensor with its zeros written out. A gradient reaches only the listed entries."""
    if not isinstance(input, Sparse):
        return input.to(dtype=dtype)
    if masked_grad is False and input.requires_grad:
        raise NotImplementedError(
            "to_dense: a sparse tensor has a gradient only at its entries; list the zeros that "
            "need one, or leave out masked_grad=False"
        )
    check_fits("to_dense", input.shape, input.dtype)
    places, stored = entries(input)
    count = math.prod(input.shape[: len(places)])
    return summed(stored, flat(places, input.shape), count).reshape(input.shape).to(dtype=dtype)


def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: Layout | None = None,
    blocksize: Dims | None = None,
    dense_dim: int | None = None,
) -> Tensor:
    """The elements that are not zero, in a sparse layout: `sparse_coo` unless another is given.

    The last `dense_dim` dimensions, or those after the first `sparse_dim`, stay dense.
    """
    form = layout or COO
    if form not in (COO, *BY_ROW, *BY_COLUMN):
        raise RuntimeError(f"to_sparse: {form} is not a sparse layout")
    block = (blocksize,) * 2 if isinstance(blocksize, int) else tuple(blocksize or ())
    if isinstance(input, Sparse) and form in BLOCKED:
        block = block or input._block
    if len(block) != 2 * (form in BLOCKED) or min(block, default=1) < 1:
        raise RuntimeError(
            f"to_sparse: a blocksize of two positive numbers goes with sparse_bsr and sparse_bsc "
            f"only, got {blocksize} for {form.name}"
        )
    listed = input.ndim - (dense_dim or 0) if sparse_dim is None else sparse_dim
    if isinstance(input, Sparse):
        if (sparse_dim, dense_dim) != (None, None) and listed != input._listed_dims:
            raise RuntimeError(
                "to_sparse: a sparse tensor keeps its dense dimensions; use to_dense()"
            )
        return (
            input
            if (form, block) == (input.layout, input._block)
            else in_layout(input, form, block)
        )
    if not min(input.ndim, 1) <= listed <= input.ndim:
        raise RuntimeError(f"to_sparse: cannot make {listed} of {input.ndim} dimensions sparse")
    filled = (read(input.detach(), "to_sparse()") != 0).any(tuple(range(listed, input.ndim)))
    places = np.argwhere(filled).T
    result = coo(places, looked_up(input, places, input.shape), input.shape, True)
    if form not in BLOCKED:
        return in_layout(result, form)
    return sparse_mask(input, in_layout(result.detach(), form, block))  # A block's zeros vary too.


def to_sparse_coo(input: Tensor) -> Tensor:
    """`to_sparse`, as coordinates."""
    return to_sparse(input)


def to_sparse_csr(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """`to_sparse`, in compressed rows."""
    return to_sparse(input, layout=CSR, dense_dim=dense_dim)


def to_sparse_csc(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """`to_sparse`, in compressed columns."""
    return to_sparse(input, layout=CSC, dense_dim=dense_dim)


def to_sparse_bsr(input: Tensor, blocksize: Dims, dense_dim: int | None = None) -> Tensor:
    """`to_sparse`, in compressed rows of blocks."""
    return to_sparse(input, layout=BSR, blocksize=blocksize, dense_dim=dense_dim)


def to_sparse_bsc(input: Tensor, blocksize: Dims, dense_dim: int | None = None) -> Tensor:
    """`to_sparse`, in compressed columns of blocks."""
    return to_sparse(input, layout=BSC, blocksize=blocksize, dense_dim=dense_dim)


def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """This tensor's elements at the entries of a sparse one, in that one's layout."""
    pattern = coalesced(as_sparse("sparse_mask", mask).detach())
    if input.shape != pattern.shape:
        raise RuntimeError(
            f"sparse_mask: the shapes must match, got {tuple(input.shape)} and {tuple(mask.shape)}"
        )
    return pattern._holding(pattern._aligned(input))


def coalesce(input: Tensor) -> Tensor:
    """The tensor with its entries sorted, and repeated ones added up."""
    return coalesced(as_sparse("coalesce", input))


# Parts


def is_coalesced(input: Tensor) -> bool:
    """Whether the entries are known to be sorted and distinct."""
    return as_sparse("is_coalesced", input)._coalesced


def sparse_dim(input: Tensor) -> int:
    """How many dimensions have coordinates, not counting a compressed layout's batch."""
    return input._listed_dims - input._batch_dims if isinstance(input, Sparse) else 0


def dense_dim(input: Tensor) -> int:
    """How many of the last dimensions are stored whole."""
    return input.ndim - (input._listed_dims if isinstance(input, Sparse) else 0)


def _nnz(input: Tensor) -> int:
    """The number of entries, or of blocks, in each matrix of a compressed batch."""
    return as_sparse("_nnz", input)._index[-1].shape[-1]


def _distinct(name: str, input: Sparse) -> Sparse:
    if input.layout is COO and not input._coalesced:
        raise RuntimeError(f"{name}: the entries may repeat; call coalesce() first")
    return input


def values(input: Tensor) -> Tensor:
    """The entries' values, as a view that derivatives flow through."""
    return _distinct("values", as_sparse("values", input))._stored[...]


def _values(input: Tensor) -> Tensor:
    """The entries' values, coalesced or not, with no history."""
    return as_sparse("_values", input)._stored.detach()


def _index(name: str, input: Tensor, position: int, *layouts: Layout) -> Tensor:
    """A copy, since tensors share their indices and rely on them to stay valid."""
    return as_sparse(name, input, *layouts)._index[position].clone()


def indices(input: Tensor) -> Tensor:
    """The coordinates of a coalesced tensor, a column for each entry."""
    return _indices(_distinct("indices", as_sparse("indices", input, COO)))


def _indices(input: Tensor) -> Tensor:
    """The coordinates, coalesced or not."""
    return _index("_indices", input, 0, COO)


def crow_indices(input: Tensor) -> Tensor:
    """Where each row's entries start, and where the last row's end."""
    return _index("crow_indices", input, 0, *BY_ROW)


def col_indices(input: Tensor) -> Tensor:
    """The column of each entry of compressed rows."""
    return _index("col_indices", input, 1, *BY_ROW)


def ccol_indices(input: Tensor) -> Tensor:
    """Where each column's entries start, and where the last column's end."""
    return _index("ccol_indices", input, 0, *BY_COLUMN)


def row_indices(input: Tensor) -> Tensor:
    """The row of each entry of compressed columns."""
    return _index("row_indices", input, 1, *BY_COLUMN)


def _copying(part: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return forms.copying(f"{part.__name__}_copy", part)


values_copy, indices_copy = _copying(values), _copying(indices)
crow_indices_copy, col_indices_copy = _copying(crow_indices), _copying(col_indices)
ccol_indices_copy, row_indices_copy = _copying(ccol_indices), _copying(row_indices)

# Resizing


def _cleared(name: str, input: Tensor, size: Dims, sparse_dim: int, dense_dim: int) -> Sparse:
    shape = (size,) if isinstance(size, int) else tuple(size)
    if min(sparse_dim, dense_dim, *shape) < 0 or sparse_dim + dense_dim != len(shape):
        raise RuntimeError(
            f"{name}: size {shape} is not {sparse_dim} sparse and {dense_dim} dense dimensions"
        )
    return empty_coo(shape, sparse_dim, input.dtype)


def sparse_resize_and_clear_(input: Tensor, size: Dims, sparse_dim: int, dense_dim: int) -> Tensor:
    """Drop every entry, and take on another shape."""
    name = "sparse_resize_and_clear_"
    target = as_sparse(name, input, COO)
    return target._become(name, _cleared(name, input, size, sparse_dim, dense_dim))


def sparse_resize_(input: Tensor, size: Dims, sparse_dim: int, dense_dim: int) -> Tensor:
    """Take on another shape. A tensor that has entries can only grow, and does so with zeros."""
    name = "sparse_resize_"
    target = as_sparse(name, input, COO)
    result, (places, stored) = _cleared(name, input, size, sparse_dim, dense_dim), entries(target)
    if len(stored):
        same_dims = (sparse_dim, result.ndim) == (len(places), input.ndim)
        if not same_dims or any(np.less(result.shape, input.shape)):
            raise RuntimeError(
                f"{name}: a tensor of shape {tuple(input.shape)} that has entries can only grow, "
                f"got {tuple(result.shape)}; use sparse_resize_and_clear_()"
            )
        grown = zeros((len(stored), *result.shape[sparse_dim:]), dtype=input.dtype)
        grown[tuple(map(slice, stored.shape))] = stored
        result = coo(places, grown, result.shape, target._coalesced)
    return target._become(name, result)


def resize_as_sparse_(input: Tensor, the_template: Tensor) -> Tensor:
    """`sparse_resize_` to the shape of another sparse tensor."""
    target, model = (as_sparse("resize_as_sparse_", x) for x in (input, the_template))
    if target.layout is not model.layout:
        raise RuntimeError(
            f"resize_as_sparse_: the layouts must match, got {input.layout} and {model.layout}"
        )
    sizes = model.shape, model._listed_dims, model.dense_dim()
    if target.layout is COO:
        return sparse_resize_(target, *sizes)
    sparse_resize_(grown := in_layout(target, COO), *sizes)
    return target._become("resize_as_sparse_", in_layout(grown, model.layout, model._block))
