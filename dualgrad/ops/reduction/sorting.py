"""Sorting, and picking elements by their rank. NaN ranks above every number."""

from __future__ import annotations

import math
from typing import overload

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing import kernels
from dualgrad.ops.indexing.gather import flattened
from dualgrad.ops.indexing.lanes import check_ordered, search_lanes
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.arguments import one_dim, orderable_dims
from dualgrad.ops.reduction.extrema import Selected, selected
from dualgrad.ops.reduction.ranks import of_median, of_mode, of_ranks
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape


def _order(name: str, input: Tensor, dim: int, descending: bool = False) -> tuple[Tensor, int]:
    check_ordered(name, input)
    source, dim = one_dim(name, input, dim)
    return search_lanes(source, dim, of_ranks, (0, source._data.shape[dim], bool(descending))), dim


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
    return order if input._data.ndim else order[0]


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
    source, dim = one_dim("topk", input, dim)
    if not 0 <= (k := int(k)) <= source._data.shape[dim]:
        raise RuntimeError(f"topk: k must be from 0 to {source.shape[dim]}, got {k}")
    ranks = (0, k if input._data.ndim else 1, bool(largest))
    return selected(input, search_lanes(source, dim, of_ranks, ranks), dim)


@operator(METHOD | OUT)
@numpy_keywords
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    """The `k`-th smallest element along a dimension, counting from 1, with its index."""
    orderable_dims("kthvalue", input, dim)
    source, dim = one_dim("kthvalue", input, dim)
    if not 1 <= (k := int(k)) <= source._data.shape[dim]:
        raise RuntimeError(f"kthvalue: k must be from 1 to {source.shape[dim]}, got {k}")
    return selected(input, search_lanes(source, dim, of_ranks, (k - 1, k)), dim, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selected:
    """The smallest of the most frequent elements along a dimension, with its last index."""
    orderable_dims("mode", input, dim)
    source, dim = one_dim("mode", input, dim)
    return selected(input, search_lanes(source, dim, of_mode, ()), dim, keepdim)


@primitive(ALONG_DIMS)
def _median(input: Array, dim: int, skip_nan: bool) -> Array:
    """Keeps its dimension. Unlike an element picked by its index, it is shared among ties."""
    return kernels.take(input, of_median(input.swapaxes(dim, -1), skip_nan).swapaxes(dim, -1), dim)


def _middle(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor | Selected:
    skip_nan = name == "nanmedian"
    if dim is None and 0 in input._data.shape and input.dtype.is_floating_point:
        return input.sum() + math.nan
    orderable_dims(name, input, dim)
    if dim is None:
        return _reshape(_median(flattened(input), 0, skip_nan), ())
    source, dim = one_dim(name, input, dim)
    return selected(input, search_lanes(source, dim, of_median, (skip_nan,)), dim, keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@operator(METHOD | OUT)
@numpy_keywords
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selected:
    """The lower median of all elements, or along a dimension with its index. NaN spreads."""
    return _middle("median", input, dim, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@operator(METHOD | OUT)
@numpy_keywords
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selected:
    """Like `median`, of the elements that are not NaN."""
    return _middle("nanmedian", input, dim, keepdim)
