"""Formulas for arithmetic, reductions and indexing."""

from __future__ import annotations

from dualgrad.core.shapes import kept, resized
from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.factories import iota, zeros, zeros_like
from dualgrad.ops.indexing.gather import put_along, take_along
from dualgrad.ops.pointwise.comparison import where


def sgn_backward(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """A complex sign moves only along the unit circle. At 0 the slope is taken as 0."""
    if not input.is_complex():
        return zeros_like(grad)
    at_zero = input == 0
    return where(
        at_zero, 0, 1j * result * (grad * result.conj()).imag / where(at_zero, 1, input.abs())
    )


def share_among_ties(grad: Tensor, input: Tensor, result: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Divide the gradient equally among the elements that equal the result, or are its NaN."""
    shape = kept(input.shape, dims)
    winners = (input == result.reshape(shape)) | (input != input)
    return where(winners, grad.reshape(shape) / winners.sum(dims, keepdim=True), 0)


def is_last_write(index: Tensor, size: int, dim: int) -> Tensor:
    """Which entries of an index are the last to name their place."""
    count = index.shape[dim]
    turns = iota(count).reshape(resized((1,) * index.ndim, dim, count)).expand(index.shape)
    last = put_along(zeros(resized(index.shape, dim, size), dtype=turns.dtype), index, turns, dim)
    return take_along(last, index, dim) == turns
