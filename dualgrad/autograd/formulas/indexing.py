"""Formulas for writes at an index, where several values may meet in one element."""

from __future__ import annotations

from collections.abc import Sequence

from dualgrad.autograd.formulas.reduction import delayed, reversed_along
from dualgrad.core.shapes import resized
from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.factories import _full, iota
from dualgrad.ops.indexing.gather import (
    add_along,
    expanded,
    put_along,
    reduce_along,
    shaped,
    take_along,
)
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.recurrence import recur


def is_last_write(index: Tensor, size: int, dim: int) -> Tensor:
    """Which entries of an index are the last to name their place."""
    shape = index._data.shape
    turns = expanded(shaped(iota(shape[dim]), resized((1,) * len(shape), dim, shape[dim])), shape)
    last = put_along(_full(resized(shape, dim, size), 0, turns.dtype), index, turns, dim)
    return take_along(last, index, dim) == turns


def _earlier_in_run(keys: Tensor, values: Tensor, dim: int) -> Tensor:
    """The product of the values before each one in its run of equal keys."""
    starts = expanded(keys != delayed(keys, dim, -1), values._data.shape)
    return recur(where(starts, 0, delayed(values, dim, 0)), starts.to(values.dtype), dim, False)


def _others_at_same_index(index: Tensor, values: Tensor, dim: int) -> Tensor:
    """The product of the other values that go to the same element, without dividing."""
    keys, order = index.sort(dim)
    grouped = take_along(values, order, dim)
    later = _earlier_in_run(reversed_along(keys, dim), reversed_along(grouped, dim), dim)
    others = _earlier_in_run(keys, grouped, dim) * reversed_along(later, dim)
    return add_along(_full(values._data.shape, 0, values.dtype), order, others, dim)


def reduce_along_backward(
    grad: Tensor,
    needs: Sequence[object],
    input: Tensor,
    index: Tensor,
    values: Tensor,
    result: Tensor,
    dim: int,
    combine: str,
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of the old elements and of the values."""
    if combine != "prod":
        input_wins = (input == result) | (input != input)
        values_win = (values == take_along(result, index, dim)) | (values != values)
        share = grad / add_along(input_wins.long(), index, values_win.long(), dim)
        return where(input_wins, share, 0), where(values_win, take_along(share, index, dim), 0)
    grad_input = grad_values = None
    if needs[0] is not None:
        factors = reduce_along(_full(input._data.shape, 1, input.dtype), index, values, dim, "prod")
        grad_input = grad * factors.conj()
    if needs[2] is not None:
        others = take_along(input, index, dim) * _others_at_same_index(index, values, dim)
        grad_values = take_along(grad, index, dim) * others.conj()
    return grad_input, grad_values
