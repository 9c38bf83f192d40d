"""Matrix products with a sparse factor, or a sparse result."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import broadcast
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Scalar
from dualgrad.functional import dense
from dualgrad.functional.common import chosen, narrowed, widened
from dualgrad.ops.creation.data import as_tensor
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.forms import Function
from dualgrad.ops.linalg.sparse_products import sampled_product, sparse_product
from dualgrad.sparse.tensor import (
    BLOCKED,
    COO,
    Sparse,
    as_index,
    as_sparse,
    coalesced,
    coo,
    entries,
    flat,
    grouped,
    in_layout,
    pairs,
    picked,
)


def _check_factors(name: str, left: Tensor, right: Tensor, *ndims: int) -> None:
    """`ndims` are the numbers of dimensions that the two must have, if they are fixed.

    Half precision may meet single, as under autocast. The product is then in single.
    """
    fits = left.ndim and right.ndim and left.shape[-1] == right.shape[max(right.ndim - 2, 0)]
    if not fits or ndims not in ((), (left.ndim, right.ndim)):
        raise RuntimeError(
            f"{name}: cannot multiply shapes {tuple(left.shape)} and {tuple(right.shape)}"
        )
    if left.dtype.wide is not right.dtype.wide:
        raise RuntimeError(
            f"{name}: operands must have one dtype, got {left.dtype} and {right.dtype}; use .to()"
        )
    for factor in (left, right):
        if isinstance(factor, Sparse) and (factor.dense_dim() or factor.ndim < 2):
            raise RuntimeError(
                f"{name}: a sparse factor must be a matrix, or a batch of them, with no dense "
                "dimensions; call to_dense() first"
            )


def _product(values: Tensor, rows: Array, columns: Array, other: Tensor, count: int) -> Tensor:
    index = as_index(columns), as_index(rows)
    result = sparse_product(widened(other), widened(values), *index, count)
    return result.to(dtypes.promote_types(values.dtype, other.dtype))


def _times_dense(left: Sparse, right: Tensor) -> Tensor:
    if right.ndim == 1:
        return _times_dense(left, right.unsqueeze(1)).squeeze(-1)
    (*batch, height, inner), (places, values) = left.shape, entries(left)
    if not batch:  # The other's batch goes side by side.
        rest = (*right.shape[:-2], right.shape[-1])
        columns = right if right.ndim == 2 else right.movedim(-2, 0).reshape(inner, math.prod(rest))
        result = _product(values, places[0], places[1], columns, height)
        return result if right.ndim == 2 else result.reshape(height, *rest).movedim(0, -2)
    if broadcast("matmul", tuple(batch), right.shape[:-2]) != tuple(batch):
        raise RuntimeError(
            f"matmul: a sparse batch of {tuple(batch)} cannot be broadcast to "
            f"{tuple(right.shape[:-2])}; call to_dense() first"
        )
    size, width, turn = math.prod(batch), right.shape[-1], flat(places[:-2], left.shape)
    stacked = right.expand(*batch, inner, width).reshape(size * inner, width)
    rows, columns = turn * height + places[-2], turn * inner + places[-1]
    return _product(values, rows, columns, stacked, size * height).reshape(*batch, height, width)


def _times_sparse(left: Sparse, right: Sparse) -> Tensor:
    """Pairs each entry of the left with those in the right's row that its column names."""
    _check_factors("matmul", left, right, 2, 2)
    (ours, first), (theirs, second) = entries(left), entries(right)
    i, j = pairs(ours[1], theirs[0])
    places, shape = np.stack([ours[0, i], theirs[1, j]]), (left.shape[0], right.shape[1])
    terms = coo(places, picked(first, i) * picked(second, j), shape)
    return in_layout(terms, COO if left.layout in BLOCKED else left.layout)


_NDIMS = {"mm": (2, 2), "mv": (2, 1), "bmm": (3, 3), "matmul": ()}


def _multiplied(name: str, left: Tensor, right: Tensor) -> Tensor:
    _check_factors(name, left, right, *_NDIMS[name])
    if isinstance(left, Sparse):
        return (
            _times_sparse(left, right) if isinstance(right, Sparse) else _times_dense(left, right)
        )
    if not isinstance(right, Sparse):
        return left @ right
    return right.mT @ left if left.ndim == 1 else (right.mT @ left.mT).mT


@Sparse._override("matmul mm mv bmm")
def _matmul(function: Function, *args: Tensor, **kwargs: Tensor) -> Tensor:
    factors = [*args, *(kwargs[key] for key in sorted(kwargs))]  # "input" sorts first.
    return _multiplied(function.__name__, *map(as_tensor, factors))


@Sparse._override("", dense.linear)
def _linear(_: Function, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = _multiplied("matmul", input, weight.t())
    return result if bias is None else result + bias


def _accumulated(name: str, input: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    if (
        broadcast(name, input.shape, product.shape) != product.shape
        or input.dtype.wide != product.dtype.wide
    ):
        raise RuntimeError(
            f"{name}: cannot add {input.dtype} of shape {tuple(input.shape)} to a product that is "
            f"{product.dtype} of shape {tuple(product.shape)}"
        )
    product = product if alpha == 1 else product * alpha
    # As for dense tensors, `beta=0` ignores even NaN, and leaves a gradient of zero.
    if beta == 0 and not isinstance(input, Sparse):
        return product + input.where(zeros((), dtype=dtypes.bool_), 0)
    return product if beta == 0 else product + input * beta


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """`beta * mat + alpha * (mat1 @ mat2)`, where any of them may be sparse."""
    return _accumulated("addmm", mat, _multiplied("mm", mat1, mat2), beta, alpha)


@Sparse._override("addmm")
def _addmm(_: Function, input: Tensor, mat1: Tensor, mat2: Tensor, **scales: Any) -> Tensor:
    return addmm(input, mat1, mat2, **scales)


@Sparse._override("addmv")
def _addmv(
    _: Function, input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    return _accumulated("addmv", input, _multiplied("mv", mat, vec), beta, alpha)


def mm(mat1: Tensor, mat2: Tensor, reduce: str = "sum") -> Tensor:
    """The product of two matrices, which is sparse if both are.

    With a dense `mat2`, `reduce` may combine each row's terms by "mean", "amax" or "amin" instead.
    """
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    chosen("sparse.mm", "reduce", reduce, "sum", "mean", "amax", "amin")
    if reduce == "sum":
        return _multiplied("mm", mat1, mat2)
    _check_factors("sparse.mm", mat1, mat2, 2, 2)
    (rows, columns), values = entries(coalesced(as_sparse("sparse.mm", mat1)))
    if reduce == "mean":
        counts = as_index(np.bincount(rows, minlength=len(mat1)).clip(1))
        return _product(values, rows, columns, mat2, len(mat1)) / counts.unsqueeze(1)
    terms = values.unsqueeze(1) * picked(mat2, columns)
    start = zeros((len(mat1), mat2.shape[1]), dtype=terms.dtype)
    return start.index_reduce(0, as_index(rows), terms, reduce, include_self=False)


def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """A sparse matrix times a dense one, as a list of the dense rows that are not empty."""
    _check_factors("hspmm", mat1, mat2, 2, 2)
    places, values = entries(as_sparse("hspmm", mat1))
    first, ranks = grouped(places[:1])
    filled = _product(values, ranks, places[1], mat2, len(first))
    return coo(places[:1, first], filled, (len(mat1), mat2.shape[1]), True)


def smm(input: Tensor, mat: Tensor) -> Tensor:
    """A sparse matrix times a dense one, as a sparse matrix."""
    hybrid = as_sparse("smm", hspmm(as_sparse("smm", input), mat))
    rows, values = entries(hybrid)
    which, columns = np.indices(values.shape).reshape(2, -1)
    return coo(np.stack([rows[0, which], columns]), values.flatten(), hybrid.shape, True)


def sspaddmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * smm(mat1, mat2)`, for a sparse `input`."""
    return _accumulated("sspaddmm", as_sparse("sspaddmm", input), smm(mat1, mat2), beta, alpha)


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, computed only at the sparse `input`'s entries."""
    pattern = coalesced(as_sparse("sampled_addmm", input))
    _check_factors("sampled_addmm", mat1, mat2)
    batch, shape = mat1.shape[:-2], (*mat1.shape[:-1], mat2.shape[-1])
    if pattern.ndim == 2 and batch and pattern.layout is not COO:
        *index, values = (x.expand(*batch, *x.shape) for x in (*pattern._index, pattern._stored))
        pattern = Sparse(pattern.layout, tuple(index), values, (*batch, *pattern.shape), True)
    if pattern.shape != shape or mat2.shape[:-2] != batch or pattern.dense_dim() or mat2.ndim < 2:
        raise RuntimeError(
            f"sampled_addmm: cannot sample the product of shapes {tuple(mat1.shape)} and "
            f"{tuple(mat2.shape)} at the entries of shape {tuple(input.shape)}"
        )
    places, values = entries(pattern)
    turn = flat(places[:-2], batch)
    rows, columns = (as_index(turn * shape[dim] + places[dim]) for dim in (-2, -1))
    left, right = (widened(x).flatten(0, -2) for x in (mat1, mat2.mT))
    dots = sampled_product(left, right, rows, columns)
    dots = narrowed(dots, values) if values.dtype.wide is dots.dtype else dots
    total = _accumulated("sampled_addmm", values, dots, beta, alpha)
    return pattern._holding(total.reshape(pattern._stored.shape))
