"""Formulas for reductions and scans. Those of products never divide, so zeros need no care."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core.rows import fused
from dualgrad.core.shapes import inverse_order, kept, resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.indexing.gather import add_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.distances import row_blocks
from dualgrad.ops.reduction.log_space import running_sums
from dualgrad.ops.reduction.recurrence import recur
from dualgrad.ops.reduction.scans import _cumprod
from dualgrad.ops.reduction.sums import _count_nonzero
from dualgrad.ops.registry import unchecked
from dualgrad.ops.shape.splitting import along, subscript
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


def _norm_slopes(differences: Tensor, norms: Tensor, p: float) -> Tensor:
    """The gradient of a norm of the last dimension: at a kink, the subgradient of least norm."""
    if p in (0, 1):
        return differences.sgn() if p else differences.new_zeros(differences.shape)
    if p == math.inf:
        sizes = differences.abs()
        winners = sizes == sizes.amax(-1, True)
        return differences.sgn() * winners / winners.sum(-1, True)
    ratios = differences / where(norms == 0, math.inf, norms)
    if p % 2 == 0:
        return ratios if p == 2 else ratios ** (p - 1)
    return ratios.sgn() * where(ratios == 0, 1, ratios).abs() ** (p - 1)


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
    if 0 in x1.shape or 0 in x2.shape:
        return x1.new_zeros(x1.shape), x2.new_zeros(x2.shape)
    if by_products:
        # Measured from their median and in double precision, the two terms cancel little.
        weights = (grad / where(result == 0, math.inf, result)).double()
        origin = x2.detach().nanmedian(-2, True).values.double().nan_to_num(0, 0, 0)
        first, second = x1 - origin, x2 - origin
        return (
            None if needs[0] is None else first * weights.sum(-1, True) - weights @ second,
            None if needs[1] is None else second * weights.mT.sum(-1, True) - weights.mT @ first,
        )
    rows, pulled = [], None
    for block in row_blocks(x1.shape[-2], x2.shape):
        differences = x1[..., block, None, :] - x2[..., None, :, :]
        slopes = _norm_slopes(differences, result[..., block, :, None], p)
        pushes = grad[..., block, :, None] * slopes
        if needs[0] is not None:
            rows.append(pushes.sum(-2))
        if needs[1] is not None:
            pulled = -pushes.sum(-3) if pulled is None else pulled - pushes.sum(-3)
    return _cat(rows, -2) if rows else None, pulled


def distances_within_backward(
    grad: Tensor, input: Tensor, pairs: Tensor, result: Tensor, p: float, by_products: bool
) -> Tensor | None:
    """With each pair in both orders, a point has all its pushes in its own row."""
    *batch, rows, _ = input.shape

    def symmetric(values: Tensor) -> Tensor:
        flat = add_along(values.new_zeros(*batch, rows * rows), pairs, values, len(batch))
        upper = flat.reshape(*batch, rows, rows)
        return upper + upper.mT

    weights, distances = symmetric(grad), symmetric(result)
    return distances_backward(weights, (True, None), input, input, distances, p, by_products)[0]
