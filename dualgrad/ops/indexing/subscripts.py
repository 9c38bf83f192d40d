"""`tensor[key]` and `tensor[key] = value`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import index as as_integer
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops import promotion
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.indexing.gather import checked_index, common_shape, expanded, shaped, take_along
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
    if type(item) is Tensor and item._data.dtype is not dtypes.uint8.numpy:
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


def _is_mask(item: Tensor) -> bool:
    return item._data.dtype is dtypes.bool_.numpy


def _dims_used(item: Any) -> int:
    if isinstance(item, Tensor):
        return item._data.ndim if _is_mask(item) else 1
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
    items = [*map(_normalise, key if type(key) is tuple else (key,))]
    shape, uses = input._data.shape, [*map(_dims_used, items)]
    spare = len(shape) - sum(uses)
    if spare < 0:
        raise IndexError(f"indexing: {len(shape) - spare} indices are too many for shape {shape}")
    basic: list[Any] = []
    tensors: dict[int, Tensor] = {}
    dim = dropped = 0
    for item, used in zip(items, uses, strict=True):
        if item is ...:
            used, spare = spare, 0
            basic += [ALL] * used
        elif isinstance(item, Tensor):
            if _is_mask(item) and item._data.shape != shape[dim : dim + used]:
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
    is_whole = tensors and basic.count(ALL) == len(basic)
    return input if is_whole else subscript(input, (*basic, ...)), tensors


class _Layout(NamedTuple):
    """How advanced indices become one, into a view whose indexed dimensions are adjacent."""

    #: The dimensions that are moved to the front to make them adjacent.
    moved: tuple[int, ...]
    #: The shape of that view, and its shape with the indexed dimensions merged into one, at `dim`.
    source: Shape
    merged: Shape
    dim: int
    #: The shapes of the index and the values, fit for `take_along` on the merged shape.
    places: Shape
    values: Shape
    #: The shape of what is picked.
    picked: Shape


@functools.lru_cache(512)
def _layout(shape: Shape, dims: tuple[int, ...], grid: Shape) -> _Layout:
    dim, count, total = dims[0], len(dims), math.prod(grid)
    moved = dims if dims[-1] - dim >= count else ()
    if moved:  # Indices that stand apart put their dimensions first.
        dim, shape = (
            0,
            tuple([shape[d] for d in sorted(range(len(shape)), key=lambda d: d not in dims)]),
        )
    before, after = shape[:dim], shape[dim + count :]
    merged = (*before, math.prod(shape[dim : dim + count]), *after)
    places, values = (shapes.resized(x, dim, total) for x in ((1,) * len(merged), merged))
    return _Layout(moved, shape, merged, dim, places, values, (*before, *grid, *after))


def _picking(view: Tensor, tensors: dict[int, Tensor]) -> tuple[Tensor, Tensor, _Layout]:
    """The view in the merged shape, and the one index into that."""
    shape, flat = view._data.shape, None
    dims: list[int] = []
    for first, item in tensors.items():
        if _is_mask(item):
            dims += range(first, first + item._data.ndim)
            index, size = true_places(item), item.numel()
        else:
            dims.append(first)
            index, size = checked_index("indexing", item, shape[first], True), shape[first]
        if flat is not None and index._data.shape != flat._data.shape:
            try:
                common_shape("indexing", flat._data.shape, index._data.shape)
            except RuntimeError as error:
                raise IndexError(*error.args) from None
        flat = index if flat is None else flat * size + index
    assert flat is not None
    layout = _layout(shape, tuple(dims), flat._data.shape)
    if layout.moved:
        view = view.movedim(layout.moved, tuple(range(len(dims))))
    return shaped(view, layout.merged), shaped(flat, layout.places), layout


def _read(view: Tensor, tensors: dict[int, Tensor]) -> Tensor:
    """The elements that advanced indices pick."""
    source, index, layout = _picking(view, tensors)
    return shaped(take_along(source, index, layout.dim), layout.picked)


def _update(view: Tensor, tensors: dict[int, Tensor], values: Tensor, combine: str) -> Update:
    """A write of values that broadcast to the elements that advanced indices pick."""
    target, index, (moved, source, _, dim, _, flat, picked) = _picking(view, tensors)
    if values._data.shape != picked:
        values = expanded(_fitted(values, picked), picked)
    update = Update(target, index, shaped(values, flat), dim, combine)
    if moved:
        update.restore = lambda x: shaped(x, source).movedim(tuple(range(len(moved))), moved)
    return update


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    """Drop leading dimensions of size 1, which an assignment allows."""
    if values._data.shape == shape:
        return values
    extra = values._data.ndim - len(shape)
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
    if type(key) is Tensor and key._data.dtype is dtypes.int64.numpy and shape:
        return _read(input, {0: key})
    if type(key) is tuple and (plain := _plain_key(key, shape)):
        return subscript(input, plain)
    view, tensors = _apply_basic(input, key)
    return _read(view, tensors) if tensors else view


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
    if not others and _is_mask(mask) and not values._data.ndim:
        # This needs no count of the mask, so it can be batched and compiled.
        mask = mask.reshape(*mask.shape, *(1,) * (view.ndim - first - mask.ndim))
        view.copy_(where(mask, values, view))
        return
    _update(view, tensors, values, "put").write(view)


def _is_index(item: Any) -> bool:
    return item is None or isinstance(item, Tensor)


@updating(METHOD, also="index_put_")
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Update:
    """A copy after `copy[indices] = values` or, with `accumulate`, with every value added in."""
    if not (isinstance(indices, (tuple, list)) and all(map(_is_index, indices))):
        raise TypeError("index_put: indices must be a tuple of tensors, one for each dim")
    promotion.same_dtype("index_put", input, values)
    view, tensors = _apply_basic(input, tuple([ALL if x is None else x for x in indices]))
    if not tensors:
        raise RuntimeError("index_put: needs at least one index tensor; use copy_() for the whole")
    return _update(view, tensors, values, "sum" if accumulate else "put")
