"""Evenly spaced values, and matrices and indices that follow a pattern."""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand
from dualgrad.native import vector_math
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, Variable, converted, filled, loops, span, together
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import Options, iota, make, progression, read_bounds
from dualgrad.ops.creation.tables import owned, table
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import OUT, operator


@operator(OUT, names="range")
def closed_range(
    start: Operand, end: Operand, step: Operand = 1, **options: Unpack[Options]
) -> Tensor:
    """Like `arange`, but with `end` included if a step lands on it, and floats by default."""
    first, last, stride = read_bounds("range", start, end, step)
    count = math.floor(min((last - first) / stride, 2**63)) + 1
    return progression("range", first, stride, count, dtypes.get_default_dtype(), options)


def _from_the_nearer_end(index: Any, first: Any, last: Any, gaps: Any, choose: Any) -> Any:
    """For tensors, and in native code. Both ends are exact, and halves cannot overflow."""
    half_step, is_rising = (last / 2 - first / 2) / gaps, 2 * index < gaps
    return choose(is_rising, first + 2 * index * half_step, last - 2 * (gaps - index) * half_step)


@loops
def _fill_evenly(values: Strided, first: Value, last: Value, *base: Value) -> None:
    (steps,) = values.shape
    gaps = cast((steps - 1).intrinsic("smax", 1), "double")
    for i in together(steps, steps.code.constant("i64", 300 if base else 20)):
        value = _from_the_nearer_end(cast(i, "double"), first, last, gaps, Value.select)
        values[i] = converted(vector_math.pow(*base, value) if base else value, values)


def _space(
    name: str, start: Operand, end: Operand, steps: int, base: tuple[float, ...], options: Options
) -> Tensor:
    """Computed in double precision. For an integer dtype, the ends are truncated."""
    ends: Any = promotion.as_operand(name, start), promotion.as_operand(name, end)
    (steps,), is_complex = as_shape(name, steps), False
    if not (are_real := {*map(type, ends)} <= {int, float}):
        if any(x.ndim for x in ends if isinstance(x, Tensor)):
            raise RuntimeError(f"{name}: start and end must be numbers or 0-d tensors")
        is_complex = promotion.common_dtype(ends).is_complex

    def build(dtype: DType) -> Tensor:
        wide = dtypes.complex128 if is_complex else dtypes.float64
        if is_complex and not dtype.is_complex:
            raise RuntimeError(f"{name}: complex ends do not fit {dtype}; pass a complex dtype")
        check_fits(name, (steps,), wide)
        first, last = ends
        if not dtype.is_inexact:
            first, last = (x.long() if isinstance(x, Tensor) else int(x) for x in ends)
        if are_real:
            array = np.empty(steps, (dtype if dtype is dtypes.float32 else wide).numpy)
            _fill_evenly(array, float(first), float(last), *base)
            return promotion.convert(constant(array), dtype)
        first, last = (promotion.convert(x, wide) for x in (first, last))
        values = _from_the_nearer_end(iota(steps).double(), first, last, max(steps - 1, 1), where)
        return promotion.convert(base[0] ** values if base else values, dtype)

    return make(name, build, dtypes.scalar_dtype(1j if is_complex else 1.0), options)


@operator(OUT)
def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    return _space("linspace", start, end, steps, (), options)


@operator(OUT)
def logspace(
    start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of `steps` evenly spaced values from `start` to `end`."""
    return _space("logspace", start, end, steps, (float(base),), options)


@table
def _after_the_first(count: int) -> Array:
    return np.arange(count) > 0


@operator()
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row with the first `N` powers of each element of a vector, the highest first."""
    if x.ndim != 1:
        raise RuntimeError(f"vander: expected a vector, got shape {x._data.shape}")
    rows, columns = as_shape("vander", (len(x), len(x) if N is None else N))
    column = (x if x.dtype.is_inexact else x.long())[:, None]
    check_fits("vander", (rows, columns), column.dtype)
    factors = where(_after_the_first(columns), column, 1)
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)


@loops
def _fill_band(indices: Strided, rows: Strided, firsts: Strided, counts: Strided) -> None:
    done = Variable(filled(0, counts))
    for i in span(rows.shape[0]):
        row, first, start = rows[i], firsts[i], done.value()
        for j in span(counts[i]):
            indices.at(0)[start + j], indices.at(1)[start + j] = row, first + j
        done.add(counts[i])


@table
def _band_indices(name: str, row: int, col: int, low: int, high: int) -> Array:
    """The indices of the elements from diagonal `low` up to, but without, diagonal `high`."""
    row, col = as_shape(name, (row, col))
    low, high = (max(-row, min(diagonal, col)) for diagonal in (low, high))
    top, bottom = max(0, 1 - high), min(row, col - low) if col else 0
    check_fits(name, (max(0, bottom - top),), dtypes.int64)
    rows = np.arange(top, bottom, dtype=np.int64)
    firsts = np.maximum(rows + low, 0)
    counts = np.maximum(np.minimum(rows + high, col) - firsts, 0)
    check_fits(name, (2, total := int(counts.sum(dtype=float))), dtypes.int64)
    _fill_band(indices := np.empty((2, total), np.int64), rows, firsts, counts)
    return indices


def _band(name: str, row: int, col: int, low: int, high: int, options: Options) -> Tensor:
    indices = _band_indices(name, *as_ints(name, (row, col, low, high)))
    return make(name, owned(indices).to, dtypes.int64, options)


@operator()
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and the column of each element on or below a diagonal, in shape `(2, n)`."""
    return _band("tril_indices", row, col, -row, offset + 1, options)


@operator()
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and the column of each element on or above a diagonal, in shape `(2, n)`."""
    return _band("triu_indices", row, col, offset, col, options)
