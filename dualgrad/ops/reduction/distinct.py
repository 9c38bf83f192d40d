"""The distinct elements or slices of a tensor. Each NaN is distinct."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core.shapes import resized
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import DYNAMIC
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.indexing.lanes import check_ordered
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.ranks import stable_order
from dualgrad.ops.registry import METHOD, operator, primitive
from dualgrad.ops.shape.splitting import existing_dim


@primitive(DYNAMIC, differentiable=False)
def _runs(input: Array, dim: int, sort: bool, invert: bool) -> tuple[Array, Array, Array]:
    """For the runs of equal slices: their firsts, their lengths, and if asked each slice's run."""
    count, order = input.shape[dim], None
    slices = input.transpose(dim, *[d for d in range(input.ndim) if d != dim])
    rows = slices.reshape(count, math.prod(slices.shape[1:]))
    if sort and rows.size:
        order = stable_order(rows[:, 0]) if rows.shape[1] == 1 else np.lexsort(rows.T[::-1])
        rows = rows.take(order, 0)
    is_start, differs = np.empty(count + 1, bool), rows[1:] != rows[:-1]
    is_start[0] = is_start[-1] = True
    is_start[1:-1] = differs[:, 0] if rows.shape[1] == 1 else differs.any(1)
    bounds = is_start.nonzero()[0]
    first, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    run = np.arange(len(lengths)).repeat(lengths) if invert else np.empty(0, np.int64)
    if order is not None:
        first = order[first]
        if invert:
            run[order] = run.copy()
    return first.reshape(resized((1,) * input.ndim, dim, len(first))), lengths, run


def _distinct(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool
) -> Any:
    if name == "unique":
        check_ordered(name, input)
    source = flattened(input) if dim is None else input
    axis = existing_dim(name, source, dim or 0, IndexError)
    first, counts, inverse = _runs(source, axis, name == "unique", return_inverse)
    results = [take_along(source, first, axis)]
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
