"""Reductions of arrays, arranged so that NumPy's inner loops are long and its sums accurate."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import inverse_order, kept
from dualgrad.core.types import Array, Shape
from dualgrad.native.reductions import reduction

#: Below this many elements, no rearrangement pays for its calls.
_SMALL = 2048
#: An inner loop shorter than this costs more to enter than to run.
_SHORT = 32
#: A sum of more terms than this, one after another, loses accuracy.
_LONG = 1024
#: What the reductions that are no ufuncs add up.
_TERMS: dict[Any, Callable[[Array], Array]] = {
    np.nansum: lambda x: np.where(x == x, x, 0),
    np.count_nonzero: lambda x: np.asarray(x != 0, np.int64),
}


class _Plan(NamedTuple):
    """A reduction in the order of the memory, by runs of adjacent dims, the longest first."""

    order: Shape
    back: Shape
    runs: list[Shape]
    is_expanded: bool


@functools.lru_cache(512)
def _plan(shape: Shape, strides: Shape, dims: Shape, reorder: bool) -> _Plan:
    order = sorted(range(len(shape)), key=lambda dim: -abs(strides[dim]) * reorder)
    groups = itertools.groupby(range(len(order)), lambda place: order[place] in dims)
    runs = [tuple(run) for reduced, run in groups if reduced]
    runs.sort(key=lambda run: -math.prod([shape[order[place]] for place in run]))
    is_expanded = any(n > 1 and not step for n, step in zip(shape, strides, strict=True))
    return _Plan(tuple(order), inverse_order(order), runs, is_expanded)


def reduce_array(ufunc: Any, input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Reduce by a ufunc along sorted dims, in the input's dtype. Half accumulates in single.

    `np.nansum` and `np.count_nonzero` may stand for the ufunc.
    """
    reduced: Array | None = reduction(ufunc, input.dtype, dims, keepdim)(input)
    return _in_steps(ufunc, input, dims, keepdim) if reduced is None else reduced


def _in_steps(ufunc: Any, input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Bring a reduction into a form that suits native code or, failing that, NumPy."""
    if ufunc in _TERMS:
        return reduce_array(np.add, _TERMS[ufunc](input), dims, keepdim)
    if input.dtype in dtypes.WIDER:
        wide = input.astype(dtypes.WIDER[input.dtype])
        return reduce_array(ufunc, wide, dims, keepdim).astype(input.dtype)
    if not (input.size and dims):
        return ufunc.reduce(input, dims, input.dtype, None, keepdim)
    if dims[-1] - dims[0] < len(dims):
        if input.flags.c_contiguous:
            return _in_numpy(ufunc, input, dims, keepdim)
        if input.size < _SMALL:
            return reduce_array(ufunc, input.copy(), dims, keepdim)
    # Another order of the factors could overflow where theirs does not.
    plan = _plan(input.shape, input.strides, dims, ufunc is not np.multiply)
    if plan.is_expanded and ufunc is not np.hypot:
        return ufunc.reduce(input, dims, input.dtype, None, keepdim)  # It needs no copy.
    partial = np.ascontiguousarray(input.transpose(plan.order))
    for run in plan.runs:
        partial = reduce_array(ufunc, partial, run, True)
    result = partial.transpose(plan.back)
    return (result if keepdim else result.squeeze(dims)).copy()


def _in_numpy(ufunc: Any, input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Along adjacent dims of a contiguous array."""
    if input.size < _SMALL:
        return ufunc.reduce(input, dims, input.dtype, None, keepdim)
    shape, first, stop = input.shape, dims[0], dims[-1] + 1
    block = input.reshape(math.prod(shape[:first]), math.prod(shape[first:stop]), -1)
    before, length, after = block.shape
    is_long = length > _LONG or (ufunc is not np.add and length >= 2 * _SHORT > 2 * after)
    if length * after <= _SHORT < before:
        result = ufunc.reduce(block.transpose(1, 2, 0).copy(), 0, input.dtype).T.copy()
    elif is_long and after > 1 and ufunc is not np.multiply:
        # Two rounds make the rows longer, and the error of a sum smaller.
        result = reduce_array(ufunc, _folded(ufunc, block, math.isqrt(length)), (1,), False)
    else:
        result = ufunc.reduce(block, 1, input.dtype)
    return result.reshape(kept(shape, dims) if keepdim else shape[:first] + shape[stop:])


def _folded(ufunc: Any, block: Array, width: int) -> Array:
    """Shorten the second of three dimensions to `width`, combining the elements that far apart."""
    before, length, after = block.shape
    whole = length - length % width
    folded = reduce_array(ufunc, block[:, :whole].reshape(before, -1, width * after), (1,), False)
    folded = folded.reshape(before, width, after)
    rest = folded[:, : length - whole]
    ufunc(rest, block[:, whole:], out=rest)
    return folded
