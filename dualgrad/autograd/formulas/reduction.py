"""Formulas for reductions and scans. Those of products never divide, so zeros need no care."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core.rows import fused
from dualgrad.core.shapes import inverse_order, kept, resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.linalg.products import _matmul
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.distances import pair_numbers, row_blocks
from dualgrad.ops.reduction.log_space import running_sums
from dualgrad.ops.reduction.recurrence import recur
from dualgrad.ops.reduction.scans import _cumprod
from dualgrad.ops.reduction.sums import _count_nonzero, _sum
from dualgrad.ops.registry import unchecked
from dualgrad.ops.shape.splitting import ALL, along, subscript
from dualgrad.ops.shape.views import _reshape

_cat = unchecked("cat")


def _aligned(reduced: Tensor, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """A reduction's result, or its gradient, in a shape that broadcasts against the input."""
    if reduced._data.ndim in (0, input._data.ndim):
        return reduced
    return _reshape(reduced, kept(input._data.shape, dims))


@fused()
def _unless_nan(grad: Tensor, input: Tensor) -> Tensor:
    return where(input == input, grad, 0)


def nansum_backward(grad: Tensor, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Only the elements that were added get the gradient."""
    return _unless_nan(_aligned(grad, input, dims), input)


@fused()
def _along_direction(grad: Tensor, input: Tensor, norm: Tensor) -> Tensor:
    return grad * (input / where(norm == 0, math.inf, norm))


def euclidean_norm_backward(
    grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]
) -> Tensor:
    """The slope is the input at length 1."""
    return _along_direction(_aligned(grad, input, dims), input, _aligned(result, input, dims))


@fused()
def _is_chosen(input: Tensor, result: Tensor) -> Tensor:
    return (input == result) | ((input != input) & (result != result))


@fused()
def _shares(grad: Tensor, winners: Tensor, count: Tensor) -> Tensor:
    return where(winners, grad / count, 0)


def share_among_ties(grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Divide the gradient equally among the elements that equal the result, or are its NaN."""
    winners = _is_chosen(input, _aligned(result, input, dims))
    count = _count_nonzero(winners, dims, True).to(grad.dtype.wide)
    return _shares(_aligned(grad, input, dims), winners, count)


def reversed_along(input: Tensor, dim: int) -> Tensor:
    """A view with one dimension running backwards."""
    return subscript(input, along(dim, slice(None, None, -1)))


def delayed(input: Tensor, dim: int, first: int) -> Tensor:
    """The element before each one along a dimension, and `first` where there is none."""
    shape = input._data.shape
    start = _full(resized(shape, dim, min(shape[dim], 1)), first, input.dtype)
    return _cat([start, subscript(input, along(dim, slice(-1)))], dim)


def _product_of_others(input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """For each element, the product of those before it times the product of those after it."""
    if len(dims) == 1:
        (dim,) = dims
        after = _cumprod(delayed(reversed_along(input, dim), dim, 1), dim)
        return _cumprod(delayed(input, dim, 1), dim) * reversed_along(after, dim)
    order = (*[d for d in range(input.ndim) if d not in dims], *dims)
    moved, dim = input.permute(order), input.ndim - len(dims)
    shape: Shape = moved._data.shape
    rows = _reshape(moved, (*shape[:dim], math.prod(shape[dim:])))
    return _reshape(_product_of_others(rows, (dim,)), shape).permute(inverse_order(order))


def prod_backward(grad: Tensor, input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Each factor's slope is the product of the others."""
    return _aligned(grad, input, dims) * _product_of_others(input, dims).conj()


def recur_factors_backward(adjoint: Tensor, result: Tensor, dim: int, reverse: bool) -> Tensor:
    """A factor links two neighbours: it gets the one's value times the other's gradient."""
    if reverse:
        return delayed(adjoint, dim, 0) * result.conj()
    return adjoint * delayed(result, dim, 0).conj()


def logcumsumexp_backward(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    """Each term gets its share of every later sum. The result is too rounded to give the shares."""
    sums = running_sums(input, dim)
    return sums.terms * recur(sums.decay, grad / sums.totals, dim, True)


def _pushes(grad: Tensor, differences: Tensor, norms: Tensor, p: float) -> Tensor:
    """The gradient of a norm of the last dimension: at a kink, the subgradient of least norm."""
    if p == 2:
        return _along_direction(grad, differences, norms)
    if p in (0, 1):
        return grad * (differences.sgn() if p else differences.new_zeros(differences.shape))
    if p == math.inf:
        sizes = differences.abs()
        winners = sizes == sizes.amax(-1, True)
        return grad * (differences.sgn() * winners / winners.sum(-1, True))
    ratios = differences / where(norms == 0, math.inf, norms)
    if p % 2 == 0:
        return grad * ratios ** (p - 1)
    return grad * (ratios.sgn() * where(ratios == 0, 1, ratios).abs() ** (p - 1))


@fused()
def _per_distance(grad: Tensor, distances: Tensor) -> Tensor:
    return grad.double() / where(distances == 0, math.inf, distances)


def _by_products(
    weights: Tensor, needs: Sequence[object], x1: Tensor, x2: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """Measured from their median and in double precision, the two terms cancel little."""
    origin = x2.detach().nanmedian(-2, True).values.double().nan_to_num(0, 0, 0)
    first, second = x1 - origin, x2 - origin
    of_x1 = of_x2 = None
    if needs[0] is not None:
        of_x1 = first * weights.sum(-1, True) - _matmul(weights, second)
    if needs[1] is not None:
        of_x2 = second * weights.sum(-2, True).mT - _matmul(weights.mT, first)
    return of_x1, of_x2


def distances_backward(
    grad: Tensor,
    needs: Sequence[object],
    x1: Tensor,
    x2: Tensor,
    result: Tensor,
    p: float,
    by_products: bool,
) -> tuple[Tensor | None, Tensor | None]:
    """Each pair's slope pushes its two points apart. Only a block of pairs exists at a time."""
    left, right = x1._data.shape, x2._data.shape
    if 0 in left or 0 in right:
        return x1.new_zeros(left), x2.new_zeros(right)
    if by_products:
        return _by_products(_per_distance(grad, result), needs, x1, x2)
    rows, pulled, dim = [], None, len(left) - 2
    others = subscript(x2, (..., None, ALL, ALL))
    for block in row_blocks(left[-2], right):
        differences = subscript(x1, (..., block, None, ALL)) - others
        pairs = (..., block, ALL, None)
        pushes = _pushes(subscript(grad, pairs), differences, subscript(result, pairs), p)
        if needs[0] is not None:
            rows.append(_sum(pushes, (dim + 1,), False))
        if needs[1] is not None:
            total = _sum(pushes, (dim,), False)
            pulled = -total if pulled is None else pulled - total
    return None if not rows else _cat(rows, dim) if rows[1:] else rows[0], pulled


def distances_within_backward(
    grad: Tensor, input: Tensor, result: Tensor, p: float, by_products: bool
) -> Tensor | None:
    """With each pair in both orders, a point has all its pushes in its own row."""
    *batch, rows, _ = input._data.shape
    numbers, dim = _reshape(pair_numbers(rows), (*[1] * len(batch), rows * rows)), len(batch)

    def symmetric(values: Tensor) -> Tensor:
        padded = _cat([_full((*batch, 1), 0, values.dtype), values], dim)
        return _reshape(take_along(padded, numbers, dim), (*batch, rows, rows))

    if by_products:
        return _by_products(symmetric(_per_distance(grad, result)), (True, None), input, input)[0]
    weights, distances = symmetric(grad), symmetric(result)
    return distances_backward(weights, (True, None), input, input, distances, p, False)[0]
