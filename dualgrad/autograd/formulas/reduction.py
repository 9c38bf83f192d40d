"""Formulas for reductions and scans. Those of products never divide, so zeros need no care."""

from __future__ import annotations

import math

from dualgrad.core.shapes import inverse_order, kept, resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.splitting import along, subscript


def share_among_ties(grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Divide the gradient equally among the elements that equal the result, or are its NaN."""
    shape = kept(input.shape, dims)
    winners = (input == result.reshape(shape)) | (input != input)
    return where(winners, grad.reshape(shape) / winners.sum(dims, keepdim=True), 0)


def reversed_along(input: Tensor, dim: int) -> Tensor:
    """A view with one dimension running backwards."""
    return subscript(input, along(dim, slice(None, None, -1)))


def delayed(input: Tensor, dim: int, first: int) -> Tensor:
    """The element before each one along a dimension, and `first` where there is none."""
    start = input.new_full(resized(input.shape, dim, min(input.shape[dim], 1)), first)
    return cat([start, subscript(input, along(dim, slice(-1)))], dim)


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
