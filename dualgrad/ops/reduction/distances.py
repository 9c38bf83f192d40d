"""Distances between all pairs of points, without a table of all their differences."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from dualgrad.core import shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing import kernels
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
_METRICS: dict[float, Literal["cityblock", "euclidean", "chebyshev"]]
_METRICS = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}


def row_blocks(rows: int, others: Shape) -> list[slice]:
    """Runs of rows whose differences from all the other points fit in the cache."""
    step = max((1 << 17) // max(math.prod(others), 1), 1)
    return [slice(start, start + step) for start in range(0, rows or 1, step)]


def _from_differences(x1: Array, x2: Array, p: float) -> Array:
    gaps = x1[..., None, :] - x2[..., None, :, :]
    return np.sqrt(np.vecdot(gaps, gaps)) if p == 2 else np.linalg.norm(gaps, p, -1)


def _directly(x1: Array, x2: Array, p: float) -> Array:
    *batch, rows, _ = x1.shape
    if rows * x2.size <= _FEW:
        return _from_differences(x1, x2, p)
    result = np.empty((*batch, rows, x2.shape[-2]), x1.dtype)
    many = rows * math.prod(x2.shape[-2:]) > _FEW
    if many and p in _METRICS and np.isfinite(x1).all() and np.isfinite(x2).all():
        from scipy.spatial.distance import cdist

        for each in np.ndindex(*batch):
            result[each] = cdist(x1[each], x2[each], _METRICS[p])
        return result
    for block in row_blocks(rows, x2.shape):
        result[..., block, :] = _from_differences(x1[..., block, :], x2, p)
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
    return _by_products(x1, x2) if by_products else _directly(x1, x2, p)


@primitive(ALONG_DIMS)
def _distances(x1: Array, x2: Array, p: float, by_products: bool) -> Array:
    """The operands have the same leading dimensions."""
    return _all_pairs(x1, x2, p, by_products)


@primitive(ALONG_DIMS)
def _distances_within(input: Array, pairs: Array, p: float, by_products: bool) -> Array:
    """Between rows of one matrix. `pairs` are places above the diagonal of the flattened square."""
    square = _all_pairs(input, input, p, by_products)
    flat = square.reshape(*input.shape[:-2], input.shape[-2] ** 2)
    return kernels.take(flat, pairs, flat.ndim - 1)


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
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            "cdist: needs matrices with the same number of columns, "
            f"got shapes {x1._data.shape} and {x2._data.shape}"
        )
    if compute_mode not in _MODES:
        raise ValueError(f"cdist: compute_mode must be in {tuple(_MODES)}, got {compute_mode!r}")
    promotion.same_dtype("cdist", x1, x2)
    (*batch, rows, _), (*other, columns, features) = x1._data.shape, x2._data.shape
    if batch != other:
        batch = list(shapes.broadcast("cdist", batch, other))
        x1, x2 = x1.expand(*batch, rows, features), x2.expand(*batch, columns, features)
    order = _checked("cdist", x1.dtype, p, (*batch, rows, columns))
    if (by_products := _MODES[compute_mode]) is None:
        by_products = rows * columns * features > _FEW
    return _distances(x1, x2, order, by_products and p == 2)


@table
def _above_diagonal(size: int) -> Array:
    rows = np.arange(size)
    return np.flatnonzero(rows[:, None] < rows)


@operator()
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance of order `p` from each row of a matrix to each later row, as a vector."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist: expected a matrix, got shape {input._data.shape}")
    rows, features = input._data.shape
    order = _checked("pdist", input.dtype, p, (rows, rows))
    by_products = p == 2 and rows * rows * features > _FEW
    return _distances_within(input, _above_diagonal(rows), order, by_products)
