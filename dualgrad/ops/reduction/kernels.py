"""Reductions of arrays, arranged so that NumPy's inner loops are long and its sums accurate."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import inverse_order, kept
from dualgrad.core.types import Array, Shape
from dualgrad.native.reductions import reduction
from dualgrad.ops.reduction.serial import TOGETHER, in_order

#: Below this many elements, no rearrangement pays for its calls.
_SMALL = 2048
#: An inner loop shorter than this costs more to enter than to run.
_SHORT = 32
#: A sum of more terms than this, one after another, loses accuracy.
_LONG = 1024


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
    if dims:
        reduced: Array | None = reduction(ufunc, input.dtype, dims, keepdim)(input)
        if reduced is not None:
            return reduced
    if input.dtype in dtypes.WIDER:
        wide = input.astype(dtypes.WIDER[input.dtype])
        return reduce_array(ufunc, wide, dims, keepdim).astype(input.dtype)
    plain = input.size < _SMALL or not dims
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
    reduced: Array | None = reduction(ufunc, block.dtype, (1,), False)(block)
    return ufunc.reduce(block, 1, block.dtype) if reduced is None else reduced


def _reduce_middle(ufunc: Any, block: Array) -> Array:
    """Reduce the second of three dimensions."""
    (before, length, after), dtype = block.shape, block.dtype
    reduced: Array | None = reduction(ufunc, dtype, (1,), False)(block)
    if reduced is not None:
        return reduced
    if length * after <= _SHORT and before > _SHORT:
        return ufunc.reduce(block.transpose(1, 2, 0).copy(), 0, dtype).T
    if ufunc is np.multiply:
        if after < _SHORT and before * after >= TOGETHER and dtype.char in "fd":
            return in_order(ufunc, block, 1, False)[:, 0]
        if after == 1 and length >= 8 * _SHORT:
            # In another order, a partial product may leave the range and lose digits.
            with contextlib.suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
                return ufunc.reduce(_folded(ufunc, block, length // 8), 1, dtype)
    elif after == 1:
        if length > 4 * _LONG and dtype.char in "fd" and block.flags.c_contiguous:
            return _reduce_middle(ufunc, _in_pieces(ufunc, block[..., 0])[..., None])
    elif length > _LONG or (ufunc is not np.add and length >= 2 * _SHORT > 2 * after):
        # Two rounds make the rows longer, and the error of a sum smaller.
        return _reduce_rows(ufunc, _folded(ufunc, block, math.isqrt(length)))
    return ufunc.reduce(block, 1, dtype)


def _in_pieces(ufunc: Any, rows: Array) -> Array:
    """Shorten each row of a matrix, by reducing pieces of it."""
    whole = rows.shape[1] - rows.shape[1] % _LONG
    pieces = [row[:whole].reshape(-1, _LONG, 1) for row in rows]
    return np.hstack([[_reduce_rows(ufunc, x).ravel() for x in pieces], rows[:, whole:]])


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
        if input.size >= _SMALL and dtype.char in "fd":
            return in_order(ufunc, input, dim, True)
        return ufunc.accumulate(input, dim, working).astype(dtype, copy=False)
    # NumPy would finish one lane before it starts the next, against the order of the memory.
    result = np.empty(input.shape, dtype)
    slices, results = input.swapaxes(0, dim), result.swapaxes(0, dim)
    results[0] = total = slices[0].astype(working)
    for each, out in zip(slices[1:], results[1:], strict=True):
        out[...] = ufunc(total, each, out=total)
    return result
