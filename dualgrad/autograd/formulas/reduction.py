"""Formulas for reductions and scans. Those of products never divide, so zeros need no care."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core.shapes import inverse_order, kept, resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.indexing.gather import add_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.distances import row_blocks
from dualgrad.ops.reduction.log_space import running_sums
from dualgrad.ops.reduction.recurrence import recur
from dualgrad.ops.registry import unchecked
from dualgrad.ops.shape.splitting import along, subscript

_cat = unchecked("cat")


def share_among_ties(grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Divide the gradient equally among the elements that equal the result, or are its NaN."""
    shape = kept(input.shape, dims)
    winners = (input == result.reshape(shape)) | (input != input)
    return where(winners, grad.reshape(shape) / winners.sum(dims, keepdim=True), 0)


def share_among_medians(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    """Like `share_among_ties`, where a NaN need not be the result."""
    winners = (input == result) | ((input != input) & (result != result))
    return where(winners, grad / winners.sum(dim, keepdim=True), 0)


def reversed_along(input: Tensor, dim: int) -> Tensor:
    """A view with one dimension running backwards."""
    return subscript(input, along(dim, slice(None, None, -1)))


def delayed(input: Tensor, dim: int, first: int) -> Tensor:
    """The element before each one along a dimension, and `first` where there is none."""
    start = input.new_full(resized(input.shape, dim, min(input.shape[dim], 1)), first)
    return _cat([start, subscript(input, along(dim, slice(-1)))], dim)


def product_of_others(input: Tensor, dims: tuple[int, ...]) -> Tensor:
    """For each element, the product of those before it times the product of those after it."""
    order = (*[d for d in range(input.ndim) if d not in dims], *dims)
    moved, dim = input.permute(order), input.ndim - len(dims)
    shape: Shape = moved.shape
    rows = moved.reshape((*shape[:dim], math.prod(shape[dim:])))
    before = delayed(rows, dim, 1).cumprod(dim)
    after = reversed_along(delayed(reversed_along(rows, dim), dim, 1).cumprod(dim), dim)
    return (before * after).reshape(shape).permute(inverse_order(order))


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
