"""Linear maps that treat each axis on its own: averages, interpolation and reflection."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.types import Array
from dualgrad.functional.spatial.arguments import is_finite
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.registry import primitive

#: For each result, a row of positions in the input and a row of their weights. Weights broadcast,
#: and a position whose weight is 0 is never read.
Taps = tuple[Array, Array]
#: Up to this many elements, BLAS on the whole matrix beats skipping its zeros.
_DENSE = 256 * 256
#: Matrices up to this length are kept between calls.
_CACHED = 4096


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


class _Matrix:
    """An axis map or its transpose, in the forms that apply it."""

    def __init__(self, axis: AxisMap, transposed: bool, dtype: np.dtype[Any]) -> None:
        rows, columns, values = axis.entries()
        self.shape = (axis.size, axis.length) if transposed else (axis.length, axis.size)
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
    def sparse(self) -> Any:
        import scipy.sparse

        return scipy.sparse.csr_array((self.values, self.places), self.shape)

    def apply(self, input: Array, dim: int) -> Array:
        if self.selects:
            return input.take(self.places[1], dim)
        before, after = input.shape[:dim], input.shape[dim + 1 :]
        stack = input.reshape(math.prod(before), input.shape[dim], math.prod(after))
        # The dense matrix's zeros would spread an infinity or a NaN along the whole axis.
        if (
            input.dtype.kind in dtypes.INEXACT
            and math.prod(self.shape) <= _DENSE
            and is_finite(stack)
        ):
            result = self.dense @ stack if after else stack[..., 0] @ self.dense.T
        else:
            columns = stack.swapaxes(0, 1).reshape(self.shape[1], -1)
            result = (self.sparse @ columns).reshape(self.shape[0], len(stack), -1).swapaxes(0, 1)
        return result.reshape(*before, self.shape[0], *after)


_cached_matrix = functools.lru_cache(128)(_Matrix)


@primitive(BROADCASTING)
def resample(input: Array, maps: tuple[AxisMap, ...], transposed: bool) -> Array:
    """Apply a map, or its transpose, along each of the last dimensions."""
    first = input.ndim - len(maps)
    lengths = [axis.size if transposed else axis.length for axis in maps]
    if not input.size or 0 in lengths:
        return np.zeros((*input.shape[:first], *lengths), input.dtype)
    result = input.astype(dtypes.working(input.dtype), copy=False)
    # The last axis costs most per element, so it gets its turn while the array is smallest.
    steps = list(enumerate(maps, first))
    for dim, axis in reversed(steps) if lengths[0] > input.shape[first] else steps:
        build = _cached_matrix if max(axis.size, axis.length) <= _CACHED else _Matrix
        result = build(axis, transposed, result.dtype).apply(result, dim)
    return result.astype(input.dtype, order="C", copy=False)
