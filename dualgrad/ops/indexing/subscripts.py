"""`tensor[key]` and `tensor[key] = value`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import index as as_integer
from typing import Any

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops import promotion
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.indexing.gather import checked_index, common_shape, expanded, take_along
from dualgrad.ops.indexing.masks import true_places
from dualgrad.ops.indexing.updates import Update, updating
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import METHOD, operator
from dualgrad.ops.shape.splitting import ALL, Key, check_position, subscript

_BOUNDS = (int, type(None))


def _normalise(item: Any) -> Any:
    """One entry of a key as an integer, a slice of integers, None, Ellipsis or a tensor."""
    if type(item) is int or item is None or item is ...:
        return item
    if type(item) is slice:
        parts = [x if x is None else as_integer(x) for x in (item.start, item.stop, item.step)]
        if parts[2] == 0:
            raise ValueError("indexing: a slice's step cannot be zero")
        return slice(*parts)
    if isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray):
        item = tensor(item)
        item = item.long() if item.is_floating_point() and not item.numel() else item
    if isinstance(item, Tensor):
        return item.bool() if item.dtype is dtypes.uint8 else item
    if hasattr(item, "__index__"):
        return as_integer(item)
    raise IndexError(
        f"indexing: {item!r} is no index; use integers, slices, None, ..., or integer or boolean "
        "tensors"
    )


def _dims_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is dtypes.bool_:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _plain_key(key: tuple[Any, ...], shape: Shape) -> Key | None:
    """The commonest keys, which NumPy can take as they are. None if it needs a closer look."""
    items: list[Any] = []
    dim = 0
    for place, item in enumerate(key):
        kind = type(item)
        if item is ...:
            spare = len(shape) - dim - sum([x is not None and x is not ... for x in key[place:]])
            if spare < 0:
                return None
            items += [ALL] * spare
            dim += spare
            continue
        if item is not None:
            if dim >= len(shape):
                return None
            if kind is slice:
                bounded = type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS
                if not bounded or item.step is not None:
                    return None
            elif kind is not int or not -shape[dim] <= item < shape[dim]:
                return None
            dim += 1
        items.append(item)
    return (*items, ...)


def _apply_basic(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the key's basic entries take, and its tensors by that view's dimension."""
    items = [_normalise(item) for item in (key if type(key) is tuple else (key,))]
    shape = input._data.shape
    spare = len(shape) - sum(map(_dims_used, items))
    if spare < 0:
        raise IndexError(f"indexing: {len(shape) - spare} indices are too many for shape {shape}")
    basic: list[Any] = []
    tensors: dict[int, Tensor] = {}
    dim = dropped = 0
    for item in items:
        used = _dims_used(item)
        if item is ...:
            used, spare = spare, 0
            basic += [ALL] * used
        elif isinstance(item, Tensor):
            if item.dtype is dtypes.bool_ and item.shape != shape[dim : dim + used]:
                raise IndexError(
                    f"indexing: a mask of shape {item._data.shape} does not match shape {shape} "
                    f"from dim {dim} on"
                )
            tensors[len(basic) - dropped] = item if used else item[None]
            basic += [ALL] * used or [None]
        else:
            if type(item) is int:
                check_position("indexing", item, shape[dim], dim)
                dropped += 1
            basic.append(item)
        dim += used
    return subscript(input, (*basic, ...)), tensors


@dataclass
class Picked:
    """Advanced indices as one flat index into a view whose indexed dimensions are adjacent."""

    source: Tensor
    #: The dimensions that were moved to the front to make them adjacent.
    moved: tuple[int, ...]
    #: The shape of `source` with the indexed dimensions merged into one, at `dim`.
    merged: Shape
    dim: int
    #: Fit for `take_along` on the merged shape.
    index: Tensor
    #: The shape of what is picked.
    shape: Shape

    @classmethod
    def of(cls, view: Tensor, tensors: dict[int, Tensor]) -> Picked:
        shape = view._data.shape
        dims: list[int] = []
        indices = []
        for first, item in tensors.items():
            if item.dtype is dtypes.bool_:
                dims += range(first, first + item._data.ndim)
                indices.append((true_places(item), math.prod(item._data.shape)))
            else:
                dims.append(first)
                indices.append((checked_index("indexing", item, shape[first], True), shape[first]))
        flat = indices[0][0]
        for index, size in indices[1:]:
            if index._data.shape != flat._data.shape:
                try:
                    shapes.broadcast("indexing", flat._data.shape, index._data.shape)
                except RuntimeError as error:
                    raise IndexError(*error.args) from None
            flat = flat * size + index

        dim, count, grid = dims[0], len(dims), flat._data.shape
        moved = tuple(dims) if dims[-1] - dim >= count else ()
        if moved:  # Indices that stand apart put their dimensions first.
            view, dim = view.movedim(moved, tuple(range(count))), 0
            shape = view._data.shape
        before, after = shape[:dim], shape[dim + count :]
        merged = (*before, math.prod(shape[dim : dim + count]), *after)
        flat = _shaped(flat, (*(1,) * dim, math.prod(grid), *(1,) * len(after)))
        return cls(view, moved, merged, dim, flat, (*before, *grid, *after))

    def read(self) -> Tensor:
        """The picked elements."""
        taken = take_along(_shaped(self.source, self.merged), self.index, self.dim)
        return _shaped(taken, self.shape)

    def update(self, values: Tensor, combine: str) -> Update:
        """A write of values that broadcast to the picked elements."""
        flat = shapes.resized(self.merged, self.dim, self.index.shape[self.dim])
        if values._data.shape != self.shape:
            values = expanded(_fitted(values, self.shape), self.shape)
        values = _shaped(values, flat)
        target = _shaped(self.source, self.merged)
        return Update(target, self.index, values, self.dim, combine, restore=self._restore)

    def _restore(self, merged: Tensor) -> Tensor:
        whole = _shaped(merged, self.source._data.shape)
        return whole.movedim(tuple(range(len(self.moved))), self.moved) if self.moved else whole


def _shaped(input: Tensor, shape: Shape) -> Tensor:
    return input if input._data.shape == shape else input.reshape(shape)


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    """Drop leading dimensions of size 1, which an assignment allows."""
    if values._data.shape == shape:
        return values
    extra = values.ndim - len(shape)
    if extra > 0 and math.prod(values.shape[:extra]) == 1:
        values = values.reshape(values.shape[extra:])
    if common_shape("assignment", values._data.shape, shape) != shape:
        raise RuntimeError(f"assignment: shape {values._data.shape} does not fit into {shape}")
    return values


@operator(names="Tensor.__getitem__")
def getitem(input: Tensor, key: Any) -> Tensor:
    """Integers, slices, None and `...` give a view; tensors and lists give a copy."""
    shape = input._data.shape
    if type(key) is int and shape and -shape[0] <= key < shape[0]:
        return subscript(input, (key, ...))
    if type(key) is slice and shape:
        is_plain = key.step is None and type(key.start) in _BOUNDS and type(key.stop) in _BOUNDS
        return subscript(input, (key if is_plain else _normalise(key), ...))
    if type(key) is Tensor and key.dtype is dtypes.int64 and shape:
        return Picked.of(input, {0: key}).read()
    if type(key) is tuple and (plain := _plain_key(key, shape)):
        return subscript(input, plain)
    view, tensors = _apply_basic(input, key)
    return Picked.of(view, tensors).read() if tensors else view


@operator(names="Tensor.__setitem__")
def setitem(input: Tensor, key: Any, value: Any) -> None:
    """Write into the elements that `tensor[key]` reads. Where an index repeats, the last wins."""
    if isinstance(value, list | tuple):
        value = tensor(value, dtype=input.dtype)
    values = promotion.convert(promotion.as_operand("assignment", value), input.dtype)
    view, tensors = _apply_basic(input, key)
    if not tensors:
        view.copy_(_fitted(values, view._data.shape))
        return
    (first, mask), *others = tensors.items()
    if not others and mask.dtype is dtypes.bool_ and not values.ndim:
        # This needs no count of the mask, so it can be batched and compiled.
        mask = mask.reshape(*mask.shape, *(1,) * (view.ndim - first - mask.ndim))
        view.copy_(where(mask, values, view))
        return
    Picked.of(view, tensors).update(values, "put").write(view)


@updating(METHOD, also="index_put_")
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Update:
    """A copy after `copy[indices] = values` or, with `accumulate`, with every value added in."""
    if not isinstance(indices, tuple | list) or not all(
        x is None or isinstance(x, Tensor) for x in indices
    ):
        raise TypeError("index_put: indices must be a tuple of tensors, one for each dim")
    promotion.same_dtype("index_put", input, values)
    view, tensors = _apply_basic(input, tuple([ALL if x is None else x for x in indices]))
    if not tensors:
        raise RuntimeError("index_put: needs at least one index tensor; use copy_() for the whole")
    return Picked.of(view, tensors).update(values, "sum" if accumulate else "put")
