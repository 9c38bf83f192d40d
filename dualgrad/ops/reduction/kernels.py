"""Reductions of arrays, arranged so that NumPy's inner loops are long and its sums accurate."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import kept
from dualgrad.core.types import Array

#: Below this many elements, no rearrangement pays for its calls.
_SMALL = 2048
#: An inner loop shorter than this costs more to enter than to run.
_SHORT = 32


def _is_expanded(input: Array) -> bool:
    return any(n > 1 and not step for n, step in zip(input.shape, input.strides, strict=True))


def reduce_array(ufunc: Any, input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Reduce by a ufunc along sorted dims, in the input's dtype. Half accumulates in single."""
    if input.dtype in dtypes.WIDER:
        wide = input.astype(dtypes.WIDER[input.dtype])
        return reduce_array(ufunc, wide, dims, keepdim).astype(input.dtype)
    plain = input.size < _SMALL or not dims or (len(dims) == input.ndim and input.flags.forc)
    if plain or _is_expanded(input):  # Reshaping an expanded array would write it all out.
        return ufunc.reduce(input, dims, input.dtype, None, keepdim)
    # Work in the order of the memory, from the outermost run of reduced dims to the innermost.
    order = sorted(range(input.ndim), key=lambda dim: -abs(input.strides[dim]))
    partial = input.transpose(order)
    if ufunc is np.multiply:  # Another order of the factors could overflow where theirs does not.
        partial, order = input, sorted(order)
    sizes, before, length = [input.shape[dim] for dim in order], 1, 1
    for place, dim in enumerate(order):
        if dim not in dims:
            before *= sizes[place]
            continue
        length *= sizes[place]
        if place + 1 == len(order) or order[place + 1] not in dims:
            partial, length = _reduce_middle(ufunc, partial.reshape(before, length, -1)), 1
    shape = kept(input.shape, dims)
    result = partial.reshape([shape[dim] for dim in order]).transpose(np.argsort(order))
    return (result if keepdim else result.squeeze(dims)).copy()


def _reduce_middle(ufunc: Any, block: Array) -> Array:
    """Reduce the second of three dimensions."""
    (before, length, after), dtype = block.shape, block.dtype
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
    elif length > 1024 or (length >= 2 * _SHORT > 2 * after):
        # NumPy adds one row at a time. Two rounds make the rows longer and the error smaller.
        block = _folded(ufunc, block, math.isqrt(length))
    return ufunc.reduce(block, 1, dtype)


def _folded(ufunc: Any, block: Array, width: int) -> Array:
    """Shorten the second dimension to `width`, combining the elements that far apart."""
    before, length, after = block.shape
    whole = length - length % width
    folded = ufunc.reduce(block[:, :whole].reshape(before, -1, width, after), 1, block.dtype)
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
