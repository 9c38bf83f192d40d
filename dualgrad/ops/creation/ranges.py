"""Evenly spaced values, and matrices and indices that follow a pattern."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import quiet
from dualgrad.core.shapes import as_ints, as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import Options, iota, make, progression, read_bounds
from dualgrad.ops.creation.tables import owned, table
from dualgrad.ops.registry import OUT, operator
from dualgrad.ops.shape.joining import cat


@operator(OUT, names="range")
def closed_range(
    start: Operand, end: Operand, step: Operand = 1, **options: Unpack[Options]
) -> Tensor:
    """Like `arange`, but with `end` included if a step lands on it, and floats by default."""
    first, last, stride = read_bounds("range", start, end, step)
    values = progression(
        "range", first, stride, math.floor(min((last - first) / stride, 2**63)) + 1
    )
    return make("range", values.to, dtypes.get_default_dtype(), options)


def _halves(first: Any, last: Any, evens: Any, steps: int) -> tuple[Any, Any]:
    """Tensors or arrays that count inwards from each end, so that both ends are exact."""
    offsets = evens * ((last / 2 - first / 2) / max(steps - 1, 1))  # Halves cannot overflow.
    rising = max(steps // 2, min(steps, 1))
    return first + offsets[:rising], last - offsets[: steps - rising]


def _between_numbers(
    first: complex, last: complex, evens: Array, steps: int, base: float | None, dtype: DType
) -> Array:
    rising, falling = _halves(first, last, evens, steps)
    values = np.concatenate([rising, falling[::-1]])
    return (values if base is None else base**values).astype(dtype.numpy, copy=False)


def _space(
    name: str, start: Operand, end: Operand, steps: int, base: float | None, options: Options
) -> Tensor:
    """Computed in double precision. For an integer dtype, the ends are truncated."""
    ends = promotion.as_operand(name, start), promotion.as_operand(name, end)
    tensors, (steps,) = [x for x in ends if isinstance(x, Tensor)], as_shape(name, steps)
    if tensors and any(x.ndim for x in tensors):
        raise RuntimeError(f"{name}: start and end must be numbers or 0-d tensors")
    kinds = [x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex) for x in ends]
    number, wide = (complex, dtypes.complex128) if any(kinds) else (float, dtypes.float64)

    def build(dtype: DType) -> Tensor:
        if wide.is_complex and not dtype.is_complex:
            raise RuntimeError(f"{name}: complex ends do not fit {dtype}; pass a complex dtype")
        check_fits(name, (steps,), wide)
        bounds: Sequence[Any] = ends
        if not dtype.is_inexact:
            bounds = [x.long() if isinstance(x, Tensor) else int(x) for x in bounds]
        evens = np.arange(0.0, steps, 2.0)
        if not tensors:
            first, last = map(number, bounds)
            return constant(quiet().run(_between_numbers, first, last, evens, steps, base, dtype))
        low, high = (promotion.convert(x, wide) for x in bounds)
        rising, falling = _halves(low, high, constant(evens), steps)
        values = cat([rising, falling.flip(0)])
        return (values if base is None else base**values).to(dtype)

    return make(name, build, dtypes.scalar_dtype(number()), options)


@operator(OUT)
def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    return _space("linspace", start, end, steps, None, options)


@operator(OUT)
def logspace(
    start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of `steps` evenly spaced values from `start` to `end`."""
    return _space("logspace", start, end, steps, float(base), options)


@operator()
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row with the first `N` powers of each element of a vector, the highest first."""
    if x.ndim != 1:
        raise RuntimeError(f"vander: expected a vector, got shape {x._data.shape}")
    rows, columns = as_shape("vander", (len(x), len(x) if N is None else N))
    column = (x if x.dtype.is_inexact else x.long())[:, None]
    check_fits("vander", (rows, columns), column.dtype)
    factors = column.expand(rows, columns).where(iota(columns) > 0, 1)
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)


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
    columns = np.arange(total) + (firsts + counts - counts.cumsum()).repeat(counts)
    return np.array([rows.repeat(counts), columns])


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
