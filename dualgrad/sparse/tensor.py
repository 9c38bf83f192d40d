"""The sparse tensor, and its coordinate form, in which every layout is computed with."""

from __future__ import annotations

import builtins
import math
from typing import Any, Self, cast

import numpy as np

from dualgrad.core.devices import layout
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor, read, wrap
from dualgrad.core.types import Array, Layout, Shape
from dualgrad.ops.compound import Compound
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.shape.joining import cat

COO, CSR, CSC = layout.sparse_coo, layout.sparse_csr, layout.sparse_csc
BSR, BSC = layout.sparse_bsr, layout.sparse_bsc
BY_ROW, BY_COLUMN, BLOCKED = (CSR, BSR), (CSC, BSC), (BSR, BSC)


class Sparse(Compound, kind="sparse", remedy="to_dense()"):
    """A tensor that is zero but for the entries that it lists. Repeated entries add up."""

    def __init__(
        self, form: Layout, index: tuple[Tensor, ...], values: Tensor, shape: Shape, coalesced: bool
    ) -> None:
        super().__init__(values, shape)
        self._layout = form
        #: The coordinates, or else the compressed and the plain indices. Never written to.
        self._index = index
        #: Whether the entries are known to be distinct and in the layout's order.
        self._coalesced = coalesced

    @property
    def layout(self) -> Layout:
        """How the elements are stored."""
        return self._layout

    @property
    def _batch_dims(self) -> builtins.int:
        return 0 if self._layout is COO else self._index[0].ndim - 1

    @property
    def _block(self) -> Shape:
        start = self._batch_dims + 1
        return tuple(self._stored.shape[start : start + 2]) if self._layout in BLOCKED else ()

    @property
    def _listed_dims(self) -> builtins.int:
        """How many leading dimensions have coordinates. The rest are dense."""
        return len(self._index[0]) if self._layout is COO else self._batch_dims + 2

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the elements, as `Tensor.to` does. Copies only when it has to."""
        result = super().to(*args, **kwargs)
        inexact = self.dtype.is_inexact and result.dtype.is_inexact
        if self._coalesced or inexact or result.dtype is self.dtype:
            return result
        # The repeats of an entry add up first: two halves make 1, and so do two Trues.
        return cast("Self", coalesced(self).to(*args, **kwargs))

    def _aligned(self, other: Tensor) -> Tensor:
        places, values = entries(self)
        return looked_up(other, places, self.shape).expand(values.shape).reshape(self._stored.shape)

    def _gradient(self, gradient: Tensor) -> Tensor:
        result = self._holding(gradient)
        if self._coalesced:
            return result
        # Each repeat of an entry has the whole gradient of that element, which must count once.
        places, values = entries(result)
        first, _ = grouped(places)
        distinct = coo(places[:, first], picked(values, first), self.shape, True)
        return in_layout(distinct, self._layout, self._block)

    def _become(self, name: str, other: Sparse) -> Self:
        """Take on another's entries, of which there may be more or fewer."""
        values = other._stored.to(self.dtype, copy=True)
        if self.requires_grad and self.is_leaf:
            if current_mode().grad:
                raise RuntimeError(
                    f"{name}: this is a leaf that requires grad; write under no_grad()"
                )
            values.requires_grad_()
        grad = self.grad if other.shape == self.shape else None
        Sparse.__init__(self, other._layout, other._index, values, other.shape, other._coalesced)
        self._gathered = grad
        return self

    def __repr__(self) -> str:
        names = ["crow_indices", "col_indices"] if self._layout in BY_ROW else ["indices"]
        names = ["ccol_indices", "row_indices"] if self._layout in BY_COLUMN else names
        parts = {**dict(zip(names, self._index, strict=True)), "values": self._stored.detach()}
        return self._printed(parts, nnz=self._nnz(), layout=self._layout)


def as_sparse(name: str, input: Tensor, *layouts: Layout) -> Sparse:
    """The tensor, which must be sparse and, if any are given, in one of these layouts."""
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(input).__name__}")
    if not isinstance(input, Sparse) or (layouts and input.layout not in layouts):
        wanted = " or ".join(form.name for form in layouts) or "sparse"
        raise RuntimeError(
            f"{name}: expected a {wanted} tensor, got layout {input.layout.name}; "
            "convert it with to_sparse(layout=...)"
        )
    return input


def integers(index: Tensor) -> Array:
    """An index tensor's values, to compute a structure from."""
    return read(index, "a sparse tensor's indices").astype(np.int64, copy=False)


def as_index(array: Array) -> Tensor:
    """A tensor on an array of indices that nothing will write to."""
    return wrap(np.ascontiguousarray(array, np.int64))


def picked(values: Tensor, positions: Array) -> Tensor:
    """Some of the entries' values."""
    return values.index_select(0, as_index(positions))


def summed(values: Tensor, slots: Array, count: int) -> Tensor:
    """`count` sums, each of the values that are sent to its slot."""
    totals = zeros((count, *values.shape[1:]), dtype=values.dtype)
    return totals.index_add(0, as_index(slots), values)


def coo(places: Array, values: Tensor, shape: Shape, coalesced: bool = False) -> Sparse:
    """A tensor from valid coordinates, a column for each entry."""
    return Sparse(COO, (as_index(places),), values, shape, coalesced or places.shape[1] < 2)


def flat(places: Array, shape: Shape) -> Array:
    """Each entry's position in the flat order of the listed dimensions."""
    position = np.zeros(places.shape[1], np.int64)
    for row, size in zip(places, shape, strict=False):
        position = position * size + row
    return position


def grouped(places: Array) -> tuple[Array, Array]:
    """The first entry at each distinct place, in sorted order, and each entry's rank there."""
    extent = tuple(int(row.max(initial=0)) + 1 for row in places)
    if math.prod(extent) < 2**63:
        _, first, ranks = np.unique(flat(places, extent), True, True)
    else:
        _, first, ranks = np.unique(places, True, True, axis=1)
    return first, ranks.reshape(-1)


def pairs(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Every pair of positions at which the two vectors are equal."""
    order = np.argsort(wanted, kind="stable")
    ends = wanted[order].searchsorted(keys, "right")
    counts = ends - wanted[order].searchsorted(keys)
    ours = np.arange(len(keys)).repeat(counts)
    return ours, order[np.arange(len(ours)) + (ends - counts.cumsum())[ours]]


def is_sorted(places: Array) -> bool:
    """Whether each column of coordinates comes strictly after the one before."""
    ascends = np.zeros(max(places.shape[1] - 1, 0), bool)
    for row in places[::-1]:
        ascends = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & ascends)
    return bool(ascends.all())


def compressed_places(compressed: Array, plain: Array) -> Array:
    """For each stored entry: its coordinates in the batch, its line, and its place in the line."""
    lines = np.indices((*compressed.shape[:-1], compressed.shape[-1] - 1))
    lines = lines.reshape(compressed.ndim, -1)
    return np.vstack([lines.repeat(np.diff(compressed).ravel(), 1), plain.reshape(1, -1)])


def entries(input: Sparse) -> tuple[Array, Tensor]:
    """The coordinates and values, in the order they are stored in, and with blocks spelled out."""
    if input.layout is COO:
        return integers(input._index[0]), input._stored
    places = compressed_places(*map(integers, input._index))
    if input.layout in BY_COLUMN:
        places[[-2, -1]] = places[[-1, -2]]
    if block := input._block:
        count, places = places.shape[1], places.repeat(math.prod(block), 1)
        within = np.tile(np.indices(block).reshape(2, -1), count)
        places[-2:] = places[-2:] * np.array(block)[:, None] + within
    return places, input._stored.reshape(places.shape[1], *input.shape[len(places) :])


def in_layout(input: Sparse, form: Layout, block: Shape = ()) -> Sparse:
    """The same elements, coalesced, in the given layout."""
    if (input.layout, input._block, input._coalesced) == (form, block, True):
        return input
    places, values = entries(input)
    if form is COO:
        first, ranks = grouped(places)
        return coo(places[:, first], summed(values, ranks, len(first)), input.shape, True)
    if len(places) < 2:
        raise RuntimeError(f"to_sparse: {form.name} needs two sparse dimensions, got {len(places)}")
    *batch, height, width = input.shape[: len(places)]
    sides = np.array(block or (1, 1))[:, None]
    if height % sides[0, 0] or width % sides[1, 0]:
        raise RuntimeError(f"to_sparse: blocks of {block} do not tile a {height}x{width} matrix")
    outer, inner = np.divmod(places[-2:], sides)
    keys = np.vstack([places[:-2], outer if form in BY_ROW else outer[::-1]])
    first, ranks = grouped(keys)
    keys, area = keys[:, first], math.prod(block)
    lines = (*batch, int(height // sides[0, 0] if form in BY_ROW else width // sides[1, 0]))
    counts = np.bincount(flat(keys, lines), minlength=math.prod(lines)).reshape(lines)
    compressed = np.concatenate([np.zeros((*batch, 1), np.int64), counts.cumsum(-1)], -1)
    if len(sizes := np.unique(compressed[..., -1]).tolist()) > 1:
        raise RuntimeError(
            f"to_sparse: in {form.name}, every matrix of a batch needs the same number of "
            f"entries, got {sizes[0]} and {sizes[-1]}; use sparse_coo"
        )
    listed = (*batch, max(sizes, default=0))
    values = summed(values, ranks * area + flat(inner, block), len(first) * area)
    index = as_index(compressed), as_index(keys[-1].reshape(listed))
    return Sparse(
        form, index, values.reshape(*listed, *block, *values.shape[1:]), input.shape, True
    )


def coalesced(input: Sparse) -> Sparse:
    """The tensor with its repeated entries added up, as a function that is not linear needs."""
    return in_layout(input, input.layout, input._block)


def promotable(input: Sparse) -> Sparse:
    """The tensor, coalesced if its repeated entries would add up to more in a wider dtype."""
    return input if input.dtype.is_inexact else coalesced(input)


def like(model: Sparse, places: Array, values: Tensor, shape: Shape) -> Sparse:
    """A coalesced tensor of these entries, in another's layout."""
    return in_layout(coo(places, values, shape), model.layout, model._block)


def matched(places: Array, other: Sparse) -> tuple[Array, Tensor]:
    """For each place, the position of another's value there or else -1; and those values."""
    theirs, values = entries(coalesced(other))
    if len(theirs) != len(places):
        raise RuntimeError(
            f"sparse operands need the same number of sparse dimensions, got {len(places)} and "
            f"{len(theirs)}"
        )
    first, ranks = grouped(np.hstack([theirs, places]))
    positions = first[ranks[len(values) :]]
    return np.where(positions < len(values), positions, -1), values


def looked_up(source: Tensor, places: Array, shape: Shape) -> Tensor:
    """The elements of a tensor that broadcasts to `shape`, without making it that large."""
    if isinstance(source, Sparse):
        positions, values = matched(places, source)
        padded = cat([zeros((1, *values.shape[1:]), dtype=values.dtype), values])
        return picked(padded, positions + 1)
    source = source[(None,) * (len(shape) - source.ndim + 1)]
    rows = [
        row if size > 1 else 0 * row for row, size in zip(places, source.shape[1:], strict=False)
    ]
    return source[tuple(map(as_index, [np.zeros(places.shape[1], np.int64), *rows]))]
