"""The distinct elements or slices of a tensor. Each NaN is distinct."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import DYNAMIC
from dualgrad.ops.indexing.lanes import stable_order
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.arguments import check_ordered
from dualgrad.ops.registry import METHOD, operator, primitive
from dualgrad.ops.shape.splitting import existing_dim


@primitive(DYNAMIC, differentiable=False)
def _runs(rows: Array, sort: bool) -> tuple[Array, Array, Array]:
    """For the runs of equal rows: the first row of each, the run of each row, and the lengths."""
    count, order = len(rows), None
    if sort and rows.size:
        order = stable_order(rows[:, 0]) if rows.shape[1] == 1 else np.lexsort(rows.T[::-1])
        rows = rows.take(order, 0)
    is_start = np.ones(count + 1, bool)
    is_start[1:-1] = (rows[1:] != rows[:-1]).any(1)
    bounds = is_start.nonzero()[0]
    lengths = bounds[1:] - bounds[:-1]
    run = np.arange(len(lengths)).repeat(lengths)
    if order is None:
        return bounds[:-1], run, lengths
    inverse = np.empty_like(run)
    inverse[order] = run
    return order[bounds[:-1]], inverse, lengths


def _distinct(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool
) -> Any:
    if name == "unique":
        check_ordered(name, input)
    source = input.reshape(-1) if dim is None else input
    axis = existing_dim(name, source, dim or 0, IndexError)
    slices = source.detach().movedim(axis, 0)
    rows = slices.reshape(len(slices), math.prod(slices.shape[1:]))
    first, inverse, counts = _runs(rows, name == "unique")
    results = [source.index_select(axis, first)]
    if return_inverse:
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]


@operator(METHOD)
@numpy_keywords
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always sorted.

    `return_inverse` adds where each of the input's went, and `return_counts` how often each occurs.
    The gradient goes to the first occurrence.
    """
    return _distinct("unique", input, dim, return_inverse, return_counts)


@operator(METHOD)
@numpy_keywords
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but it merges only equal neighbours, and keeps their order."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)
