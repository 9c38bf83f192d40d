"""Operators along a sparse tensor's dimensions: reordering, selecting, summing and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core.shapes import resized, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, DType
from dualgrad.functional.common import floating, narrowed, widened
from dualgrad.ops.creation.factories import full, zeros
from dualgrad.ops.forms import Function, NotDense
from dualgrad.ops.indexing.gather import checked_index
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.shape.joining import cat
from dualgrad.sparse.tensor import (
    BSC,
    BSR,
    COO,
    CSC,
    CSR,
    Sparse,
    as_index,
    as_sparse,
    coalesced,
    coo,
    entries,
    grouped,
    in_layout,
    integers,
    pairs,
    picked,
    promotable,
    summed,
)

_TRANSPOSED = {CSR: CSC, CSC: CSR, BSR: BSC, BSC: BSR}


@Sparse._override("permute")
def _permute(_: Function, input: Sparse, *given: Any, dims: Any = None) -> Tensor:
    given = dims or (given if not given or isinstance(given[0], int) else given[0])
    order = [wrap_dim("permute", dim, input.ndim) for dim in given]
    listed, batch = input._listed_dims, input._batch_dims
    if len(order) != input.ndim or sorted(order[:listed]) != [*range(listed)]:
        raise RuntimeError(
            f"permute: {tuple(given)} must order the {input.ndim} dimensions, and keep the "
            f"{listed} sparse ones first; call to_dense() first"
        )
    shape = tuple(input.shape[dim] for dim in order)
    transposing = [*range(batch), batch + 1, batch, *range(listed, len(order))]
    if input.layout is not COO and order == transposing:
        values = (
            input._stored.transpose(batch + 1, batch + 2) if input._block else input._stored[...]
        )
        return Sparse(_TRANSPOSED[input.layout], input._index, values, shape, input._coalesced)
    places, values = entries(input)
    values = values.permute(0, *(dim - listed + 1 for dim in order[listed:]))
    result = coo(places[order[:listed]], values, shape)
    return result if input.layout is COO else in_layout(result, input.layout, input._block)


@Sparse._override("transpose")
def _transpose(function: Function, input: Sparse, dim0: int, dim1: int) -> Tensor:
    order = list(range(input.ndim))
    a, b = (wrap_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    order[a], order[b] = b, a
    return _permute(function, input, order)


@Sparse._override("t")
def _t(function: Function, input: Sparse) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got {input.ndim}; use transpose()")
    return _reversed(function, input)


@Sparse._override("T")
def _reversed(function: Function, input: Sparse) -> Tensor:
    return _permute(function, input, range(input.ndim)[::-1])


@Sparse._override("mT")
def _matrix_transpose(function: Function, input: Sparse) -> Tensor:
    return _transpose(function, input, -2, -1)


@Sparse._override("mH adjoint")
def _adjoint(_: Function, input: Sparse) -> Tensor:
    return input.mT.conj()


@Sparse._override("index_select")
def _index_select(_: Function, input: Sparse, dim: int, index: Tensor) -> Tensor:
    dim, (places, values) = wrap_dim("index_select", dim, input.ndim), entries(input)
    if index.ndim > 1:
        raise IndexError(f"index_select: the index must be a vector, got {tuple(index.shape)}")
    index = checked_index("index_select", index.reshape(-1), input.shape[dim], negative=True)
    shape = resized(input.shape, dim, len(index))
    if dim >= len(places):
        return coo(places, values.index_select(dim - len(places) + 1, index), shape)
    kept, slots = pairs(places[dim], integers(index))
    places = places[:, kept]
    places[dim] = slots
    return coo(places, picked(values, kept), shape)


@Sparse._override("select")
def _select(function: Function, input: Sparse, dim: int, index: int) -> Tensor:
    return sum(_index_select(function, input, dim, as_index(np.array([index]))), dim, input.dtype)


@Sparse._override("__getitem__")
def _getitem(function: Function, input: Any, key: Any) -> Tensor:
    keys = key if isinstance(key, tuple) else (key,)
    if not isinstance(input, Sparse) or any(type(each) is not int for each in keys):
        raise NotDense(input, "indexing by anything but integers")
    result: Tensor = input
    for each in keys:
        result = result.select(0, each)
    return result


@Sparse._override("cat")
def _cat(_: Function, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [as_sparse("cat", part) for part in tensors]
    dim = wrap_dim("cat", dim, parts[0].ndim)
    forms = {(resized(x.shape, dim, 0), x._listed_dims) if x.ndim > dim else None for x in parts}
    if len(forms) > 1 or dim >= parts[0]._listed_dims:
        raise RuntimeError(
            f"cat: sparse tensors join along a sparse dimension and must match in the rest, got "
            f"dim {dim} of {[tuple(x.shape) for x in parts]}"
        )
    places, values = zip(*map(entries, parts), strict=True)
    joined, ends = np.hstack(places), np.cumsum([0, *(x.shape[dim] for x in parts)])
    joined[dim] += ends[:-1].repeat([len(each) for each in values])
    return coo(joined, cat(values), resized(parts[0].shape, dim, int(ends[-1])))


def _summed_over(input: Sparse, dim: Dims | None, keepdim: bool, dtype: DType | None) -> Sparse:
    dims, (places, values) = (
        wrap_dims("sum", dim, input.ndim),
        entries(promotable(input.to(dtype=dtype))),
    )
    inner = [d - len(places) + 2 for d in dims if d >= len(places)]
    values = values.unsqueeze(0).sum([0, *inner], True, dtype=dtype)[0]
    places = places * np.isin(np.arange(len(places)), dims, invert=True)[:, None]
    shape = tuple(1 if d in dims else size for d, size in enumerate(input.shape))
    if not keepdim:
        kept = [d for d in range(input.ndim) if d not in dims]
        shape, places = tuple(shape[d] for d in kept), places[[d for d in kept if d < len(places)]]
        values = values.reshape(len(values), *shape[len(places) :])
    return coo(places, values, shape)


def sum(input: Tensor, dim: Dims | None = None, dtype: DType | None = None) -> Tensor:
    """The sum over some dimensions, or all. It is dense if no sparse dimension is left."""
    terms = _summed_over(as_sparse("sparse.sum", input), dim, False, dtype)
    if terms._listed_dims:
        return coalesced(terms)
    return terms._stored.sum(0, dtype=terms.dtype)


@Sparse._override("sum")
@numpy_keywords
def _sum(
    _: Function,
    input: Sparse,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    if not keepdim:
        return sum(input, dim, dtype)
    form = input.layout if input.layout in (CSR, CSC) and not input._batch_dims else COO
    return in_layout(_summed_over(input, dim, True, dtype), form)


@Sparse._override("norm")
def _norm(_: Function, input: Sparse, p: Any = "fro", dim: Any = None, **options: Any) -> Tensor:
    order = 2 if p in ("fro", None) else p
    if dim is not None or options.get("keepdim") or isinstance(order, str) or order < 0:
        raise NotDense(input, "any norm but that of all the elements")
    values = coalesced(input)._stored.flatten()
    return cat([values, zeros(1, dtype=input.dtype)]).norm(order, **options)


def _normalised(name: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    distinct = coalesced(as_sparse(f"sparse.{name}", input).to(dtype=dtype))
    dim, (places, values) = wrap_dim(name, dim, input.ndim), entries(distinct)
    logits = widened(floating(name, values))
    if dim >= len(places):
        result = getattr(logits, name)(dim - len(places) + 1)
    else:
        first, lanes = grouped(np.delete(places, dim, 0))
        lowest = full((len(first), *values.shape[1:]), -math.inf, dtype=logits.dtype)
        peaks = lowest.index_reduce(0, as_index(lanes), logits.detach(), "amax")
        logits = logits - picked(peaks, lanes)
        totals = picked(summed(powers := logits.exp(), lanes, len(first)), lanes)
        result = powers / totals if name == "softmax" else logits - totals.log()
    return distinct._holding(narrowed(result, values).reshape(distinct._stored.shape))


def softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The softmax of the listed entries along a dimension. The others count as minus infinity."""
    return _normalised("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, at the listed entries."""
    return _normalised("log_softmax", input, dim, dtype)
