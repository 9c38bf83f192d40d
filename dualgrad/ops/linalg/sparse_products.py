"""The two products with a sparse matrix, given as its entries. Each is the other's derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core.primitive import Family, Params, Primitive
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.elementwise import NATIVE_DTYPES
from dualgrad.native.loops import LANES, Strided, loops, shared, span
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.families import all_batched
from dualgrad.ops.registry import primitive

#: How many elements of each factor `sampled_product` gathers at once, so that they stay in cache.
_CHUNK = 1 << 15
#: The columns of `sparse_product` that one thread takes at a time.
_BAND = 256


class _Bagging(Family):
    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        """One problem, whose bags are those of all the batch, as are its rows if they differ."""
        _, scale, rows, bags = all_batched(operands, batched)
        table, (count,), size = operands[0], params, len(scale)
        turn = iota(size).unsqueeze(1)
        if batched[0]:
            table, rows = table.flatten(0, 1), rows + turn * table.shape[1]
        flat = scale.flatten(), rows.flatten(), (bags + turn * count).flatten()
        return primitive.call(table, *flat, size * count).reshape(size, count, table.shape[1])


@loops
def _add_rows(table: Strided, scale: Strided, rows: Strided, bags: Strided, sums: Strided) -> None:
    """Each thread has its own columns, so every sum keeps its order."""
    table, sums, width, wide = table.merged(1), sums.merged(1), table.shape[1], 2 * LANES
    for band in shared(width.parts(_BAND), rows.shape[0] * (_BAND // LANES)):
        first, end = band * _BAND, ((band + 1) * _BAND).intrinsic("smin", width)
        for i in span(rows.shape[0]):
            source, target, factor = table.at(rows[i]), sums.at(bags[i]), scale[i]
            for part in span(end // wide, first // wide):
                term, total = (x.start.at(x.scalar, part * wide) for x in (source, target))
                total.store(total.load(sums.scalar, wide) + term.load(sums.scalar, wide) * factor)
            for column in span(end, end - end % wide):
                target.at(column).add(source[column] * factor)


@primitive(_Bagging())
def sparse_product(table: Array, scale: Array, rows: Array, bags: Array, count: int) -> Array:
    """`count` rows, with `scale[i] * table[rows[i]]` added to row `bags[i]` for each `i`."""
    is_native = table.dtype is scale.dtype in NATIVE_DTYPES and table.dtype.kind == "f"
    if is_native and rows.dtype == bags.dtype == np.int64:
        if len(rows) < len(table) and not table.flags.c_contiguous:  # Copy only the rows in use.
            table, rows = table[rows], np.arange(len(rows))
        result = np.zeros((count, table.shape[1]), table.dtype)
        _add_rows(np.ascontiguousarray(table), scale, rows, bags, result)
        return result
    if rows.size * table.shape[1] < 8192:  # Too little to repay building a sparse matrix.
        result = np.zeros((count, table.shape[1]), table.dtype)
        np.add.at(result, bags, table[rows] * scale[:, None])
        return result
    from scipy.sparse import coo_array

    return coo_array((scale, (bags, rows)), shape=(count, len(table))) @ table


class _Sampling(Family):
    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        """One problem, with the entries of all the batch, and the rows too where they differ."""
        factors, indices = operands[:2], all_batched(operands, batched)[2:]
        shape = indices[0].shape
        for side in (0, 1):
            if batched[side]:
                indices[side] = indices[side] + iota(shape[0]).unsqueeze(1) * factors[side].shape[1]
                factors[side] = factors[side].flatten(0, 1)
        return primitive.bind([*factors, *(x.flatten() for x in indices)], params).reshape(shape)


@primitive(_Sampling())
def sampled_product(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """`left[rows[i]] @ right[columns[i]]` for each `i`."""
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    result, step = np.empty(len(rows), left.dtype), _CHUNK // (left.shape[1] or 1) + 1
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        pair = left.take(rows[part], 0), right.take(columns[part], 0)
        np.einsum("ij,ij->i", *pair, out=result[part])
    return result
