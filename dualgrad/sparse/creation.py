"""Making sparse tensors. Every index is checked here, and copied, so that it stays valid."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.devices import check_device
from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Device, Dims, DType, Layout, Shape
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import zeros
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
    as_index,
    as_sparse,
    compressed_places,
    coo,
    in_layout,
    integers,
    is_sorted,
)


class Options(TypedDict, total=False):
    """The keywords that every constructor takes. Indices are checked whatever they say."""

    dtype: DType | None
    device: Device | None
    requires_grad: bool
    pin_memory: bool
    check_invariants: bool | None


def _values(name: str, data: Any, options: Options) -> Tensor:
    """A tensor of its own, which shares the memory and history of one that was given."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
    check_device(options.get("device"))
    dtype = options.get("dtype")
    values = data.to(dtype=dtype)[...] if isinstance(data, Tensor) else tensor(data, dtype=dtype)
    return values.requires_grad_() if options.get("requires_grad") else values


def _indices(name: str, data: Any) -> Tensor:
    index = tensor(data)
    if index.numel() and index.dtype.category is not dtypes.Category.INTEGER:
        raise RuntimeError(f"{name}: indices must be integers, got {index.dtype}; use .long()")
    return index if index.dtype is dtypes.int32 else index.long()


def _shape(name: str, size: Dims) -> Shape:
    shape = (size,) if isinstance(size, int) else tuple(map(int, size))
    if min(shape, default=0) < 0:
        raise RuntimeError(f"{name}: sizes cannot be negative, got {shape}")
    return shape


def _check_range(name: str, index: Any, size: int, where: str) -> None:
    for extreme in (index.min(), index.max()) if index.size else ():
        if not 0 <= extreme < size:
            raise RuntimeError(
                f"{name}: index {extreme} is out of range for {where} of size {size}"
            )


def empty_coo(shape: Shape, sparse_dim: int, dtype: DType | None) -> Sparse:
    """A tensor with no entries."""
    values = zeros((0, *shape[sparse_dim:]), dtype=dtype)
    return coo(np.zeros((sparse_dim, 0), np.int64), values, shape)


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Dims | None = None,
    *,
    is_coalesced: bool | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor with `values[i]` at `indices[:, i]`, and zeros elsewhere. Repeats add up.

    Without `size` it is just large enough. With only a size it has no entries.
    """
    name = "sparse_coo_tensor"
    if values is None:
        if (size is None) == (indices is None):
            raise TypeError(f"{name}: pass indices and values, or only a size")
        size = _shape(name, indices if size is None else size)
        indices, values = zeros((len(size), 0)), zeros(0)
    stored, places = _values(name, values, options), integers(_indices(name, indices))
    stored = stored if stored.ndim else stored.expand(places.shape[-1:]).clone()
    if places.ndim != 2 or places.shape[1] != len(stored):
        raise RuntimeError(
            f"{name}: the indices need a column for each of the {len(stored)} values, "
            f"got shape {places.shape}"
        )
    dense = tuple(stored.shape[1:])
    shape = _shape(name, (*(places.max(1, initial=-1) + 1), *dense) if size is None else size)
    if len(shape) < len(places) or shape[len(places) :] != dense:
        raise RuntimeError(
            f"{name}: size {shape} does not fit {len(places)} sparse dimensions and values of "
            f"shape {tuple(stored.shape)}"
        )
    for dim, row in enumerate(places):
        _check_range(name, row, shape[dim], f"dim {dim}")
    if is_coalesced and not is_sorted(places):
        raise RuntimeError(f"{name}: is_coalesced=True, but the indices are unsorted or repeat")
    return coo(places, stored, shape, bool(is_coalesced))


def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Dims | None = None,
    *,
    layout: Layout | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A matrix, or a batch of them, in the CSR, CSC, BSR or BSC layout.

    The entries of line `i` are those from `compressed_indices[i]` to `compressed_indices[i + 1]`.
    """
    if layout is None or layout not in BY_ROW + BY_COLUMN:
        raise RuntimeError(f"sparse_compressed_tensor: expected a compressed layout, got {layout}")
    name = f"{layout.name}_tensor"
    index = _indices(name, compressed_indices), _indices(name, plain_indices)
    (compressed, plain), stored = map(integers, index), _values(name, values, options)
    batch, start = plain.shape[:-1], plain.ndim + 2 * (layout in BLOCKED)
    block = tuple(stored.shape[plain.ndim : start]) or (1, 1)
    fits = compressed.ndim == plain.ndim > 0 and compressed.shape[:-1] == batch
    fits = fits and compressed.shape[-1] > 0 and stored.shape[: plain.ndim] == plain.shape
    if not fits or stored.ndim < start or 0 in block:
        raise RuntimeError(
            f"{name}: indices of shapes {compressed.shape} and {plain.shape} do not fit values of "
            f"shape {tuple(stored.shape)}"
        )
    ends_fit = not compressed[..., 0].any() and (compressed[..., -1] == plain.shape[-1]).all()
    if not ends_fit or (np.diff(compressed) < 0).any():
        raise RuntimeError(
            f"{name}: the compressed indices must rise from 0 to the number of entries, "
            f"{plain.shape[-1]}"
        )
    major, minor = (0, 1) if layout in BY_ROW else (1, 0)
    counts = {major: compressed.shape[-1] - 1, minor: int(plain.max(initial=-1)) + 1}
    shape = None if size is None else _shape(name, size)
    if shape is not None and len(shape) > len(batch) + minor:
        counts[minor] = shape[len(batch) + minor] // block[minor]
    implied = (*batch, counts[0] * block[0], counts[1] * block[1], *stored.shape[start:])
    if shape not in (None, implied):
        raise RuntimeError(f"{name}: got size {shape}, but the indices and values imply {implied}")
    _check_range(name, plain, counts[minor], "a line")
    return Sparse(layout, index, stored, implied, is_sorted(compressed_places(compressed, plain)))


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Dims | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A matrix in compressed rows. See `sparse_compressed_tensor`."""
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, layout=CSR, **options)


def sparse_csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: Dims | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A matrix in compressed columns. See `sparse_compressed_tensor`."""
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, layout=CSC, **options)


def sparse_bsr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Dims | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A matrix in compressed rows of dense blocks. See `sparse_compressed_tensor`."""
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, layout=BSR, **options)


def sparse_bsc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: Dims | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A matrix in compressed columns of dense blocks. See `sparse_compressed_tensor`."""
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, layout=BSC, **options)


def spdiags(
    diagonals: Tensor, offsets: Tensor, shape: Dims, layout: Layout | None = None
) -> Tensor:
    """A matrix with `diagonals[i, j]` in column `j`, `offsets[i]` places above the diagonal."""
    diagonals, size = diagonals[(None,) * (diagonals.ndim == 1)], _shape("spdiags", shape)
    shifts = integers(_indices("spdiags", offsets)).reshape(-1)
    if diagonals.ndim != 2 or len(size) != 2 or not len(diagonals) == len(shifts) == len({*shifts}):
        raise RuntimeError(
            f"spdiags: needs a distinct offset for each diagonal and a 2-d shape, got diagonals of "
            f"shape {tuple(diagonals.shape)}, offsets {shifts.tolist()} and shape {size}"
        )
    rows = np.arange(min(diagonals.shape[1], size[1])) - shifts[:, None]
    which, columns = np.nonzero((rows >= 0) & (rows < size[0]))
    values = diagonals[as_index(which), as_index(columns)]
    matrix = coo(np.stack([rows[which, columns], columns]), values, size)
    return matrix.to_sparse(layout=layout)


def from_scipy(matrix: Any) -> Tensor:
    """A copy of one of SciPy's sparse arrays. A format that dualgrad lacks becomes COO."""
    import scipy.sparse

    if not scipy.sparse.issparse(matrix):
        raise TypeError(f"from_scipy: expected a sparse array, got {type(matrix).__name__}")
    source: Any = matrix
    form = {"csr": CSR, "csc": CSC, "bsr": BSR}.get(source.format)
    if form is None or source.ndim != 2:
        source = source.tocoo()
        return sparse_coo_tensor(np.array(source.coords), source.data, source.shape)
    used = slice(source.indptr[-1])
    parts = source.indptr, source.indices[used], source.data[used]
    return sparse_compressed_tensor(*parts, source.shape, layout=form)


def to_scipy(input: Tensor) -> Any:
    """A copy as one of SciPy's sparse arrays, which have no dense dimensions. BSC becomes BSR."""
    import scipy.sparse

    matrix = as_sparse("to_scipy", input)
    if matrix.dense_dim() or matrix._batch_dims:
        raise RuntimeError("to_scipy: SciPy has no dense or batch dimensions; use sparse_coo")
    matrix = in_layout(matrix, BSR, matrix._block) if matrix.layout is BSC else matrix
    data = np.array(matrix._stored)
    index = [read(part, "to_scipy()").copy() for part in matrix._index]
    if matrix.layout is COO:
        return scipy.sparse.coo_array((data, tuple(index[0])), tuple(matrix.shape))
    make: Callable[..., Any] = getattr(scipy.sparse, f"{matrix.layout.name[-3:]}_array")
    return make((data, *index[::-1]), tuple(matrix.shape))
