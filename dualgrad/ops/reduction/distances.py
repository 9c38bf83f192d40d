"""Distances between all pairs of points, without a table of all their differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dualgrad.core import shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Shape
from dualgrad.native.elementwise import maximum
from dualgrad.native.ir import Value
from dualgrad.native.loops import LANES, Strided, converted, loops, shared, span, when
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.linalg.products import _product
from dualgrad.ops.reduction.arguments import check_floating
from dualgrad.ops.registry import operator, primitive

#: Up to this many differences for each matrix, nothing beats forming them all.
_FEW = 4096
#: Whether to use matrix products in each `compute_mode`; None leaves it to the sizes.
_MODES = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}
#: Up to this many features, native loops over the differences beat matrix products.
_NARROW = 48
#: The rows and the columns of the distances that those loops work on at once.
_HEIGHT, _WIDTH = 4, 2 * LANES
#: For the orders that they know, how a difference adds to a total.
_STEPS: dict[float, Callable[[Value, Value], Value]] = {
    1: lambda total, gap: total + gap.intrinsic("fabs"),
    2: lambda total, gap: gap.fma(gap, total),
    math.inf: lambda total, gap: maximum(total, gap.intrinsic("fabs")),
}


def row_blocks(rows: int, others: Shape) -> list[slice]:
    """Runs of rows whose differences from all the other points fit in the cache."""
    step = max((1 << 17) // max(math.prod(others), 1), 1)
    return [slice(start, start + step) for start in range(0, rows or 1, step)]


@loops
def _fill_panels(points: Strided, panels: Strided) -> None:
    for matrix in span(points.shape[0]):
        for row in span(points.shape[1]):
            point, panel = points.at(matrix).at(row), panels.at(matrix).at(row // _WIDTH)
            for i in span(points.shape[2]):
                panel.at(i)[row % _WIDTH] = converted(point[i], panels)


def _panels(points: Array) -> Array:
    """In double precision, as [matrix, panel, feature, point], with `_WIDTH` points in a panel."""
    matrices = points.reshape(-1, *points.shape[-2:])
    count, rows, features = matrices.shape
    _fill_panels(matrices, panels := np.zeros((count, -(-rows // _WIDTH), features, _WIDTH)))
    return panels


def _tile(own: Strided, top: Value, others: Strided, p: float) -> Sequence[Value]:
    """The distances from `_HEIGHT` points of one panel to all those of another."""

    def add(feature: Value, *totals: Value) -> Sequence[Value]:
        start = own.start.at("double", feature * _WIDTH + top)
        row = others.start.at("double", feature * _WIDTH).load("double", _WIDTH)
        return [_STEPS[p](total, start.word(k, "double") - row) for k, total in enumerate(totals)]

    zeros = [top.code.constant("double", 0).splat(_WIDTH)] * _HEIGHT
    totals = top.code.loop(0, own.shape[0], add, zeros)
    return [total.intrinsic("sqrt") if p == 2 else total for total in totals]


def _store(flat: Strided, place: Value, values: Value, low: Value, high: Value) -> None:
    """Write the lanes from `low` to `high` of a vector whose first lane belongs at `place`."""
    low, high = low.intrinsic("smax", 0), high.intrinsic("smin", _WIDTH)
    with when(is_whole := (high - low).equals(_WIDTH)):
        flat.at(place + _WIDTH - 1).start.at(flat.scalar, 1 - _WIDTH).store(values)
    with when(is_whole ^ True):
        (spare := place.code.stack(flat.scalar, _WIDTH)).store(values)
        for i in span(high, low):
            flat[place + i] = spare.at(flat.scalar, i).load(flat.scalar)


@loops
def _measure(
    x1: Strided,
    x2: Strided,
    result: Strided,
    rows: Value,
    columns: Value,
    *,
    p: float,
    within: bool,
) -> None:
    """A row of `result` gets a matrix of distances or, if `within`, its upper triangle."""
    groups = rows.parts(_HEIGHT)
    for unit in shared(x1.shape[0] * groups, columns * x1.shape[2]):
        matrix, top = unit // groups, unit % groups * _HEIGHT
        own, flat = x1.at(matrix).at(top // _WIDTH), result.at(matrix)
        for panel in span(x2.shape[1], top // _WIDTH if within else 0):
            for k, values in enumerate(_tile(own, top % _WIDTH, x2.at(matrix).at(panel), p)):
                row, left = top + k, panel * _WIDTH
                first = (row + 1) * int(within)
                place = row * columns + left - (first * (first + 1) >> 1)
                with when(row < rows):
                    _store(flat, place, converted(values, flat), first - left, columns - left)


def _natively(x1: Array, x2: Array, p: float, within: bool) -> Array:
    rows, columns, first = x1.shape[-2], x2.shape[-2], _panels(x1)
    shape = (rows * (rows - 1) // 2,) if within else (rows, columns)
    result = np.empty(x1.shape[:-2] + shape, x1.dtype)
    flat = result.reshape(len(first), -1)
    _measure(first, first if within else _panels(x2), flat, rows, columns, p=p, within=within)
    return result


def _directly(x1: Array, x2: Array, p: float) -> Array:
    if p in _STEPS:
        return _natively(x1, x2, p, False)
    result = np.empty((*x1.shape[:-1], x2.shape[-2]), x1.dtype)
    for block in row_blocks(x1.shape[-2], x2.shape):
        result[..., block, :] = np.linalg.norm(x1[..., block, None, :] - x2[..., None, :, :], p, -1)
    return result


def _by_products(x1: Array, x2: Array) -> Array:
    """Expands the squares in double precision, and redoes the pairs where that cancels."""
    origin = x2.mean(-2, np.float64, keepdims=True)
    first, second = x1 - origin, x2 - origin
    lengths = np.vecdot(first, first)[..., None]
    squares = _product(first, (-2 * second).mT)
    squares += lengths
    squares += np.vecdot(second, second)[..., None, :]
    # Two points that are close have about the same length, so one of the two can be the yardstick.
    trusted = squares > lengths * (1e-3 if x1.itemsize == 8 else 1e-7)
    close = np.flatnonzero(~trusted)
    if close.size * x1.shape[-1] > 4 * (squares.size + x1.size + x2.size):
        return _directly(x1, x2, 2)
    *batch, row, column = np.unravel_index(close, squares.shape)
    differences = (x1[*batch, row] - x2[*batch, column]).astype(np.float64)
    squares.put(close, np.vecdot(differences, differences))
    return np.sqrt(squares, squares).astype(x1.dtype, copy=False)


def _all_pairs(x1: Array, x2: Array, p: float, by_products: bool) -> Array:
    if not (x1.size and x2.size):
        return np.zeros((*x1.shape[:-1], x2.shape[-2]), x1.dtype)
    return _by_products(x1, x2) if by_products and x1.shape[-1] > _NARROW else _directly(x1, x2, p)


@primitive(ALONG_DIMS)
def _distances(x1: Array, x2: Array, p: float, by_products: bool) -> Array:
    """The operands have the same leading dimensions. `by_products` allows matrix products."""
    return _all_pairs(x1, x2, p, by_products)


@primitive(ALONG_DIMS)
def _distances_within(input: Array, p: float, by_products: bool) -> Array:
    """Between rows of one matrix: the part of the square that lies above its diagonal."""
    *batch, rows, features = input.shape
    if p in _STEPS and input.size and not (by_products and features > _NARROW):
        return _natively(input, input, p, True)
    square = _all_pairs(input, input, p, by_products).reshape(*batch, rows * rows)
    return square.compress(~np.tri(rows, dtype=bool).ravel(), -1)


def _checked(name: str, dtype: DType, p: float, shape: Shape) -> float:
    """The order, for a table of distances that has this shape."""
    check_floating(name, dtype)
    if not p >= 0:
        raise RuntimeError(f"{name}: p cannot be negative, got {p}")
    check_fits(name, shape, dtype)
    return float(p)


@operator()
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The distance of order `p` from each row of `x1` to each row of `x2`.

    Coincident points are exactly 0 apart in every `compute_mode`, and their gradient is 0. With
    matrix products, a pair's gradient loses as many of double precision's digits as the two share.
    """
    left, right = x1._data.shape, x2._data.shape
    if len(left) < 2 or len(right) < 2 or left[-1] != right[-1]:
        raise RuntimeError(
            f"cdist: needs matrices with the same number of columns, got shapes {left} and {right}"
        )
    if compute_mode not in _MODES:
        raise ValueError(f"cdist: compute_mode must be in {tuple(_MODES)}, got {compute_mode!r}")
    promotion.same_dtype("cdist", x1, x2)
    (*batch, rows, _), (*other, columns, features) = left, right
    if batch != other:
        batch = list(shapes.broadcast("cdist", batch, other))
        x1, x2 = x1.expand(*batch, rows, features), x2.expand(*batch, columns, features)
    order = _checked("cdist", x1.dtype, p, (*batch, rows, columns))
    if (by_products := _MODES[compute_mode]) is None:
        by_products = rows * columns * features > _FEW
    return _distances(x1, x2, order, by_products and p == 2)


@loops
def _number_pairs(numbers: Strided) -> None:
    size = numbers.shape[0]
    for i in span(size):
        row = numbers.at(i)
        for j in span(size):
            low, high = i.intrinsic("smin", j), i.intrinsic("smax", j)
            row[j] = i.equals(j).select(0, (low * (2 * size - low - 3) >> 1) + high)


@table
def pair_numbers(size: int) -> Array:
    """For each place of a flattened square, its pair in `pdist` counted from 1, or else 0."""
    _number_pairs(numbers := np.empty((size, size), np.int64))
    return numbers.ravel()


@operator()
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance of order `p` from each row of a matrix to each later row, as a vector."""
    if input._data.ndim != 2:
        raise RuntimeError(f"pdist: expected a matrix, got shape {input._data.shape}")
    rows, features = input._data.shape
    order = _checked("pdist", input.dtype, p, (rows, rows))
    by_products = p == 2 and rows * rows * features > _FEW
    return _distances_within(input, order, by_products)
