"""Linear maps that treat each axis on its own: averages, interpolation and reflection."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.types import Array
from dualgrad.functional.spatial.arguments import is_finite
from dualgrad.native.ir import Value
from dualgrad.native.loops import LANES, Strided, filled, loops, span, together
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.indexing import kernels
from dualgrad.ops.registry import primitive

#: For each result, a row of positions in the input and a row of their weights. Weights broadcast,
#: and a position whose weight is 0 is never read.
Taps = tuple[Array, Array]
#: For a matrix of up to `_DENSE` elements and an input of over `_FEW`, BLAS beats skipping zeros.
_DENSE, _FEW = 256 * 256, 1024
#: Up to this many, one matrix for all the axes beats one for each.
_JOINT = 2048
#: Matrices up to this length are kept between calls.
_CACHED = 4096

_product = PRIMITIVES["matmul"].kernel


class AxisMap(NamedTuple):
    """Makes `length` numbers from `size`, with the taps `rule(size, length, *options)`."""

    rule: Callable[..., Taps]
    size: int
    length: int
    options: tuple[Any, ...] = ()

    def entries(self) -> tuple[Array, Array, Array]:
        """The row, column and value of each term of the matrix. Repeated places add up."""
        positions, weights = np.broadcast_arrays(*self.rule(self.size, self.length, *self.options))
        used = weights != 0
        return used.nonzero()[0], positions[used], weights[used]


@loops
def _multiply(
    starts: Strided, columns: Strided, weights: Strided, input: Strided, result: Strided
) -> None:
    """A sparse matrix times the middle dimension. The first should be the longer of the others."""

    def row_times(lanes: Strided, row: Value) -> Value:
        def add(term: Value, total: Value) -> list[Value]:
            return [total + lanes[columns[term]] * weights[term]]

        return row.code.each(starts[row], starts[row + 1], add, [filled(0, result, LANES)])[0]

    for some in together(input.shape[0], columns.shape[0] * input.shape[2] * LANES):
        sources, targets = (x.at(some).transposed() for x in (input, result))
        for i in span(sources.shape[0]):
            source, target = sources.at(i), targets.at(i)
            for row in span(target.shape[0]):
                target[row] = row_times(source, row)


class _Matrix:
    """The maps of adjacent axes as one, or its transpose, in the forms that apply it."""

    def __init__(self, maps: tuple[AxisMap, ...], transposed: bool, dtype: np.dtype[Any]) -> None:
        rows, columns, values = maps[0].entries()
        for axis in maps[1:]:
            inner = axis.entries()
            rows = np.add.outer(rows * axis.length, inner[0]).ravel()
            columns = np.add.outer(columns * axis.size, inner[1]).ravel()
            values = np.outer(values, inner[2]).ravel()
        #: The result's sizes along those axes.
        self.lengths = tuple([axis.size if transposed else axis.length for axis in maps])
        sizes = [axis.length if transposed else axis.size for axis in maps]
        self.shape = math.prod(self.lengths), math.prod(sizes)
        self.places = (columns, rows) if transposed else (rows, columns)
        self.values = values.astype(dtype)
        in_order = np.array_equal(self.places[0], np.arange(self.shape[0]))
        #: Whether each result is a copy of one element.
        self.selects = in_order and bool((values == 1).all())

    @functools.cached_property
    def dense(self) -> Array:
        matrix = np.zeros(self.shape, self.values.dtype)
        np.add.at(matrix, self.places, self.values)
        return matrix

    @functools.cached_property
    def sparse(self) -> tuple[Array, Array, Array]:
        """Where each row's terms start, and their columns and values."""
        order = self.places[0].argsort(kind="stable")
        starts = self.places[0][order].searchsorted(np.arange(self.shape[0] + 1))
        return starts, self.places[1][order], self.values.real[order]

    def _skipping_zeros(self, stack: Array) -> Array:
        if stack.dtype.kind == "c":
            pairs = np.ascontiguousarray(stack).view(self.values.real.dtype)
            return self._skipping_zeros(pairs).view(stack.dtype)
        before, _, after = stack.shape
        result = np.empty((before, self.shape[0], after), stack.dtype)
        _multiply(*self.sparse, *((stack, result) if before >= after else (stack.T, result.T)))
        return result

    def apply(self, input: Array, dim: int) -> Array:
        before, after = input.shape[:dim], input.shape[dim + len(self.lengths) :]
        stack = input.reshape(math.prod(before), self.shape[1], math.prod(after))
        if self.selects:
            rows = stack if after else stack[..., 0]
            result = kernels.take(rows, self.places[1].reshape((1, -1, 1)[: rows.ndim]), 1)
        elif (
            input.size > _FEW
            and input.dtype.kind in dtypes.INEXACT
            and math.prod(self.shape) <= _DENSE
            and is_finite(stack)  # The zeros would spread an infinity or a NaN along the axis.
        ):
            result = _product(self.dense, stack) if after else _product(stack[..., 0], self.dense.T)
        else:
            result = self._skipping_zeros(stack)
        return result.reshape(before + self.lengths + after)


def _stages(
    maps: tuple[AxisMap, ...], transposed: bool, dtype: np.dtype[Any]
) -> list[tuple[int, _Matrix]]:
    """The matrices to apply in turn, each with its first dimension, counted from the end."""
    if math.prod([axis.size * axis.length for axis in maps]) <= _JOINT:
        return [(-len(maps), _Matrix(maps, transposed, dtype))]
    stages = [(dim, _Matrix((x,), transposed, dtype)) for dim, x in enumerate(maps, -len(maps))]
    is_short = math.prod([matrix.shape[0] for _, matrix in stages]) <= _CACHED
    if is_short and all(matrix.selects for _, matrix in stages):
        return [(-len(maps), _Matrix(maps, transposed, dtype))]
    # The last axis costs most per element, so it gets its turn while the array is smallest.
    rows, columns = stages[0][1].shape
    return stages[::-1] if rows > columns else stages


@functools.lru_cache(128)
def _kept_stages(
    maps: tuple[AxisMap, ...], transposed: bool, dtype: np.dtype[Any]
) -> list[tuple[int, _Matrix]] | None:
    small = all(max(axis.size, axis.length) <= _CACHED for axis in maps)
    return _stages(maps, transposed, dtype) if small else None


@primitive(BROADCASTING)
def resample(input: Array, maps: tuple[AxisMap, ...], transposed: bool) -> Array:
    """Apply a map, or its transpose, along each of the last dimensions."""
    lengths = [axis.size if transposed else axis.length for axis in maps]
    if not input.size or 0 in lengths:
        return np.zeros((*input.shape[: -len(maps)], *lengths), input.dtype)
    result = input.astype(dtypes.working(input.dtype), copy=False)
    key = maps, transposed, result.dtype
    for dim, matrix in _kept_stages(*key) or _stages(*key):
        result = matrix.apply(result, input.ndim + dim)
    return result.astype(input.dtype, order="C", copy=False)
