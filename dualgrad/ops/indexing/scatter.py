"""Writing values at indices. Where an index repeats and nothing combines them, the last wins."""

from __future__ import annotations

import functools

from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.shapes import resized, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand, Scalar, Shape
from dualgrad.ops import promotion
from dualgrad.ops.indexing.gather import (
    checked_index,
    corner,
    cropped,
    exceeds,
    expanded,
    first_elements,
    flattened,
    slice_index,
)
from dualgrad.ops.indexing.lanes import check_ordered
from dualgrad.ops.indexing.masks import as_fill
from dualgrad.ops.indexing.updates import Update, updating
from dualgrad.ops.registry import METHOD, OUT
from dualgrad.ops.writes import view_scatter

_REDUCTIONS = {"sum": "sum", "prod": "prod", "mean": "mean", "amax": "amax", "amin": "amin"}
_REDUCTIONS |= {"max": "amax", "min": "amin"}
_OF_SCATTER = {"add": "sum", "multiply": "prod"}


def combination(name: str, reduce: str, input: Tensor, known: dict[str, str] = _REDUCTIONS) -> str:
    """What `Update` calls the reduction that a user names."""
    if reduce not in known:
        raise RuntimeError(f"{name}: reduce must be one of {tuple(known)}, got {reduce!r}")
    if known[reduce] in ("amax", "amin"):
        check_ordered(name, input)
    return known[reduce]


def _with_a_dim(input: Tensor) -> Tensor:
    return input if input._data.ndim else input[None]


@functools.lru_cache(512)
def _reached(name: str, shape: Shape, index: Shape, src: Shape, dim: int) -> Shape:
    """`corner`, if the values cover the index."""
    reached = corner(name, shape, index, dim)
    if len(src) != len(shape) or exceeds(index, src):
        raise RuntimeError(
            f"{name}: src of shape {src} has no value for some place in an index of "
            f"shape {index}; it needs as many dims, and none may be smaller"
        )
    return reached


def _at_elements(
    name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    combine: str,
    include_self: bool = True,
) -> Update:
    promotion.same_dtype(name, input, src)
    dim = wrap_dim(name, dim, input._data.ndim)
    whole = input
    if not (input._data.ndim and index._data.ndim and src._data.ndim):
        whole, index, src = map(_with_a_dim, (input, index, src))
    if 0 in (places := index._data.shape):
        empty = resized(whole.shape, dim, 0)
        nothing = src.reshape(-1)[:0].reshape(empty)
        return Update(whole, index.long().reshape(empty), nothing, dim)
    shape = _reached(name, whole._data.shape, places, src._data.shape, dim)
    index = checked_index(name, index, shape[dim], error=RuntimeError)
    update = Update(whole, index, cropped(src, places), dim, combine, include_self)
    if shape != whole._data.shape:
        chain = ((PRIMITIVES["subscript"], (first_elements(shape),)),)
        update.target = cropped(whole, shape)
        update.restore = lambda part: view_scatter(whole, part, chain)
    return update


@updating(METHOD | OUT)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Scalar | None = None,
    reduce: str | None = None,
) -> Update:
    """A copy with `src` or `value` written to the places that `gather` would read.

    `reduce` may be "add" or "multiply", to combine with what is there.
    """
    given = value if src is None else src
    if given is None or (src is not None and value is not None):
        raise TypeError("scatter: pass one of src and value")
    if not isinstance(given, Tensor):
        given = expanded(as_fill("scatter", given, input.dtype), index._data.shape)
    combine = "put" if reduce is None else combination("scatter", reduce, input, _OF_SCATTER)
    return _at_elements("scatter", input, dim, index, given, combine)


@updating(METHOD | OUT)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Update:
    """A copy with `src` added at the places that `gather` would read."""
    return _at_elements("scatter_add", input, dim, index, src, "sum")


@updating(METHOD | OUT)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Update:
    """Like `scatter_add`, combining by "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, an element that is written to loses its old value first.
    """
    combine = combination("scatter_reduce", reduce, input)
    return _at_elements("scatter_reduce", input, dim, index, src, combine, include_self)


def _at_slices(
    name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    combine: str,
    include_self: bool = True,
) -> Update:
    promotion.same_dtype(name, input, source)
    dim = wrap_dim(name, dim, input._data.ndim)
    target, values = _with_a_dim(input), _with_a_dim(source)
    index = slice_index(name, index, target._data.shape, dim)
    wanted = resized(target._data.shape, dim, index._data.shape[dim])
    if values._data.shape != wanted:
        raise RuntimeError(
            f"{name}: {wanted[dim]} indices into dim {dim} of shape {input._data.shape} need a "
            f"source of shape {wanted}, got {source._data.shape}"
        )
    return Update(target, index, values, dim, combine, include_self)


@updating(METHOD | OUT)
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Update:
    """A copy with `alpha` times each slice of `source` added to the slice at its index."""
    if alpha != 1:
        source = source * as_fill("index_add", alpha, source.dtype)
    return _at_slices("index_add", input, dim, index, source, "sum")


@updating(METHOD | OUT)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Update:
    """A copy with each slice of `source` written to the slice at its index."""
    return _at_slices("index_copy", input, dim, index, source, "put")


@updating(METHOD | OUT)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Update:
    """Like `index_add`, combining as `scatter_reduce` does."""
    combine = combination("index_reduce", reduce, input)
    return _at_slices("index_reduce", input, dim, index, source, combine, include_self)


@updating(METHOD)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Update:
    """A copy with the slices at a vector of indices set to one value."""
    target, dim = _with_a_dim(input), wrap_dim("index_fill", dim, input._data.ndim)
    index = slice_index("index_fill", index, target._data.shape, dim, negative=True)
    shape = resized(target._data.shape, dim, index._data.shape[dim])
    return Update(target, index, expanded(as_fill("index_fill", value, input.dtype), shape), dim)


@updating(METHOD)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Update:
    """A copy with `source` written or added at the places that `take` would read."""
    promotion.same_dtype("put", input, source)
    if index.numel() != source.numel():
        raise IndexError(f"put: {index.numel()} indices need as many values, got {source.numel()}")
    flat = flattened(checked_index("put", index, input.numel(), negative=True))
    return Update(flattened(input), flat, flattened(source), 0, "sum" if accumulate else "put")
