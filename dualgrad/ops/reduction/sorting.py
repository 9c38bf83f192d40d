"""Sorting, and picking elements by their rank. NaN ranks above every number."""

from __future__ import annotations

import math
from typing import overload

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_ordered, lanes, orderable_dims
from dualgrad.ops.reduction.extrema import Selected, selected
from dualgrad.ops.reduction.scans import positions, running_extreme
from dualgrad.ops.registry import METHOD, OUT, operator, primitive

#: Up to this length, a plain stable sort beats the vectorised sorts and partitions.
_SHORT = 64


def stable_order(rows: Array) -> Array:
    """Sorts the last dimension. Only NumPy's unstable sort is vectorised, so mend its ties."""
    size = rows.shape[-1]
    if size <= _SHORT or rows.itemsize <= 2:
        return rows.argsort(-1, "stable")
    order, ranked = rows.argsort(-1), np.sort(rows, -1)
    rises = (ranked[..., 1:] != ranked[..., :-1]) & (ranked[..., :-1] == ranked[..., :-1])
    if rises.all():
        return order
    bits = size.bit_length()
    order[..., 1:] += rises.cumsum(-1) << bits
    order.sort(-1)
    return order & ((1 << bits) - 1)


def _ranks(rows: Array, start: int, stop: int) -> Array:
    size = rows.shape[-1]
    if size <= _SHORT or not 0 < 2 * (stop - start) <= size:
        return stable_order(rows)[..., start:stop]
    edges = [rank for rank in {start, stop - 1} if 0 < rank < size - 1] or [start]
    found = np.sort(rows.argpartition(edges, -1)[..., start:stop], -1)
    return np.take_along_axis(found, stable_order(np.take_along_axis(rows, found, -1)), -1)


@primitive(ALONG_DIMS, differentiable=False)
def sorted_order(input: Array, dim: int, start: int, stop: int, descending: bool) -> Array:
    """Where the elements of ranks `start` to `stop` lie. The whole order is stable."""
    rows, size = input.swapaxes(dim, -1), input.shape[dim]
    if descending:  # Negating would misplace NaN and the lowest integer.
        order = size - 1 - _ranks(rows[..., ::-1], size - stop, size - start)[..., ::-1]
    else:
        order = _ranks(rows, start, stop)
    return np.ascontiguousarray(order.swapaxes(dim, -1))


def _order(name: str, input: Tensor, dim: int, descending: bool = False) -> tuple[Tensor, int]:
    check_ordered(name, input)
    source, dim = lanes(name, input, dim)
    return sorted_order(source, dim, 0, source._data.shape[dim], descending), dim


@operator(METHOD | OUT)
@numpy_keywords
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Selected:
    """The elements in order along a dimension, with their indices. The sort is always stable."""
    return selected(input, *_order("sort", input, dim, descending))


@operator(METHOD | OUT)
@numpy_keywords
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices that sort along a dimension. The sort is always stable."""
    order, _ = _order("argsort", input, dim, descending)
    return order if input.ndim else order[0]


@operator(METHOD | OUT)
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first dimension."""
    return selected(input, *_order("msort", input, 0)).values


@operator(METHOD | OUT)
@numpy_keywords
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selected:
    """The `k` largest or smallest elements along a dimension, always in order, with indices."""
    check_ordered("topk", input)
    source, dim = lanes("topk", input, dim)
    if not 0 <= (k := int(k)) <= source.shape[dim]:
        raise RuntimeError(f"topk: k must be from 0 to {source.shape[dim]}, got {k}")
    return selected(input, sorted_order(source, dim, 0, k if input.ndim else 1, largest), dim)


@operator(METHOD | OUT)
@numpy_keywords
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    """The `k`-th smallest element along a dimension, counting from 1, with its index."""
    orderable_dims("kthvalue", input, dim)
    source, dim = lanes("kthvalue", input, dim)
    if not 1 <= (k := int(k)) <= source.shape[dim]:
        raise RuntimeError(f"kthvalue: k must be from 1 to {source.shape[dim]}, got {k}")
    return selected(input, sorted_order(source, dim, k - 1, k, False), dim, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selected:
    """The smallest of the most frequent elements along a dimension, with its last index."""
    orderable_dims("mode", input, dim)
    source, dim = lanes("mode", input.detach(), dim)
    ranked, order = sort(source, dim)
    place = positions(source, dim)
    run_start = running_extreme(where(ranked != ranked.roll(1, dim), place, 0), dim, True)
    index = take_along(order, (place - run_start).argmax(dim, True), dim)
    return selected(input, index, dim, keepdim)


def _middle(input: Tensor, dim: int, skip_nan: bool) -> Tensor:
    """The index of the lower median."""
    size = input.shape[dim]
    if skip_nan and input.dtype.is_inexact:
        rank = ((input == input).sum(dim, True) - 1).maximum(0) // 2
        return take_along(sorted_order(input, dim, 0, size, False), rank, dim)
    index = sorted_order(input, dim, (size - 1) // 2, (size + 1) // 2, False)
    if not input.dtype.is_inexact:
        return index
    missing = input != input
    return where(missing.amax(dim, True), missing.argmax(dim, True), index)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor | Selected:
    skip_nan = name == "nanmedian"
    if dim is None and not input.numel() and input.dtype.is_floating_point:
        return input.sum() + math.nan
    orderable_dims(name, input, dim)
    if dim is not None:
        source, dim = lanes(name, input, dim)
        return selected(input, _middle(source, dim, skip_nan), dim, keepdim)
    flat = input.reshape(-1)
    value = take_along(flat.detach(), _middle(flat, 0, skip_nan), 0)
    if not input.dtype.is_inexact:
        return value[0]
    # `amax` shares the gradient among the ties. Their sign is set so that -1 is never one of them.
    sign = where(value < 0, -1, 1)
    tied = (flat == value) | ((flat != flat) & (value != value))
    return where(tied, flat * sign, -1).amax() * sign[0]


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@operator(METHOD | OUT)
@numpy_keywords
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selected:
    """The lower median of all elements, or along a dimension with its index. NaN spreads."""
    return _median("median", input, dim, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@operator(METHOD | OUT)
@numpy_keywords
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selected:
    """Like `median`, of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)
