"""Reductions of arrays, arranged so that NumPy's inner loops are long and its sums accurate."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import inverse_order, kept
from dualgrad.core.types import Array, Shape

#: Below this many elements, no rearrangement pays for its calls.
_SMALL = 2048
#: An inner loop shorter than this costs more to enter than to run.
_SHORT = 32


class _Plan(NamedTuple):
    """A reduction in the order of the memory, from the outermost run of dims to the innermost."""

    order: Shape
    #: For each run of reduced dims, the elements before it and in it.
    runs: list[tuple[int, int]]
    #: The result's shape in that order, and the permutation back.
    shape: Shape
    back: Shape


@functools.lru_cache(512)
def _plan(shape: Shape, strides: Shape, dims: Shape, reorder: bool) -> _Plan | None:
    if any(n > 1 and not step for n, step in zip(shape, strides, strict=True)):
        return None  # Reshaping an expanded array would write it all out.
    order = sorted(range(len(shape)), key=lambda dim: -abs(strides[dim]) * reorder)
    runs, before = [], 1
    for reduced, run in itertools.groupby(order, dims.__contains__):
        length = math.prod([shape[dim] for dim in run])
        if reduced:
            runs.append((before, length))
        else:
            before *= length
    sizes = kept(shape, dims)
    return _Plan(tuple(order), runs, tuple([sizes[dim] for dim in order]), inverse_order(order))


def reduce_array(ufunc: Any, input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Reduce by a ufunc along sorted dims, in the input's dtype. Half accumulates in single."""
    if input.dtype in dtypes.WIDER:
        wide = input.astype(dtypes.WIDER[input.dtype])
        return reduce_array(ufunc, wide, dims, keepdim).astype(input.dtype)
    plain = input.size < _SMALL or not dims or (len(dims) == input.ndim and input.flags.forc)
    # Another order of the factors could overflow where theirs does not.
    plan = None if plain else _plan(input.shape, input.strides, dims, ufunc is not np.multiply)
    if plan is None:
        return ufunc.reduce(input, dims, input.dtype, None, keepdim)
    partial = input.transpose(plan.order)
    for before, length in plan.runs:
        partial = _reduce_middle(ufunc, partial.reshape(before, length, -1))
    result = partial.reshape(plan.shape).transpose(plan.back)
    return (result if keepdim else result.squeeze(dims)).copy()


def _reduce_rows(ufunc: Any, block: Array) -> Array:
    """Reduce the second of three dimensions, one row after another."""
    if ufunc is np.add and block.dtype.char in "fd" and block.strides[2] == block.itemsize:
        return np.ones(block.shape[1], block.dtype) @ block  # BLAS keeps the sums in registers.
    return ufunc.reduce(block, 1, block.dtype)


def _reduce_middle(ufunc: Any, block: Array) -> Array:
    """Reduce the second of three dimensions."""
    (before, length, after), dtype = block.shape, block.dtype
    if ufunc is np.add and after == 1 and length <= _SHORT and dtype.char in "fd":
        return block[..., 0] @ np.ones(length, dtype)
    if length * after <= _SHORT and before > _SHORT:
        return ufunc.reduce(block.transpose(1, 2, 0).copy(), 0, dtype).T
    if ufunc is np.multiply:
        if after == 1 and length >= 8 * _SHORT:
            result = ufunc.reduce(_folded(ufunc, block, length // 8), 1, dtype)
            if result.all() and np.isfinite(result).all():  # Else the new order may be to blame.
                return result
    elif after == 1:
        if ufunc is np.add and dtype.kind == "f" and length <= 1024:
            return np.einsum("ijk->i", block)  # Vectorised, unlike the pairwise sum.
        if ufunc in (np.maximum, np.minimum) and length <= 128:  # Cheaper for each row.
            places = (block.argmax if ufunc is np.maximum else block.argmin)(1)[:, 0]
            return block[np.arange(before), places]
    elif length > 1024 or (ufunc is not np.add and length >= 2 * _SHORT > 2 * after):
        # Two rounds make the rows longer, and the error of a sum smaller.
        return _reduce_rows(ufunc, _folded(ufunc, block, math.isqrt(length)))
    else:
        return _reduce_rows(ufunc, block)
    return ufunc.reduce(block, 1, dtype)


def _folded(ufunc: Any, block: Array, width: int) -> Array:
    """Shorten the second dimension to `width`, combining the elements that far apart."""
    before, length, after = block.shape
    whole = length - length % width
    folded = _reduce_rows(ufunc, block[:, :whole].reshape(before, -1, width * after))
    folded = folded.reshape(before, width, after)
    rest = folded[:, : length - whole]
    ufunc(rest, block[:, whole:], out=rest)
    return folded


def accumulate_array(ufunc: Any, input: Array, dim: int) -> Array:
    """Every partial result of a reduction along one dimension. Sums run in double precision."""
    dtype = working = input.dtype
    if dtype in dtypes.WIDER or (ufunc is np.add and dtype.char in "fF"):
        working = np.promote_types(dtype, np.float64)
    if math.prod(input.shape[dim + 1 :]) < 16 * _SHORT or not input.size:
        return ufunc.accumulate(input, dim, working).astype(dtype, copy=False)
    # NumPy would finish one lane before it starts the next, against the order of the memory.
    result = np.empty(input.shape, dtype)
    slices, results = input.swapaxes(0, dim), result.swapaxes(0, dim)
    results[0] = total = slices[0].astype(working)
    for each, out in zip(slices[1:], results[1:], strict=True):
        out[...] = ufunc(total, each, out=total)
    return result
