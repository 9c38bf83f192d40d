"""Products of several matrices, in the order that takes the least arithmetic."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops import promotion
from dualgrad.ops.linalg.products import _matmul
from dualgrad.ops.registry import OUT, operator
from dualgrad.ops.shape.views import _reshape, standalone


@functools.lru_cache(512)
def _chain_sizes(*given: Shape) -> Shape:
    """The rows of each matrix, and the columns of the last. A vector is a row or a column."""
    shapes = [
        (1, *shape) if len(shape) == 1 and i == 0 else (*shape, 1) if len(shape) == 1 else shape
        for i, shape in enumerate(given)
    ]
    matrices = len(given) > 1 and all(len(shape) == 2 for shape in (*shapes, *given[1:-1]))
    if not matrices or any(a[1] != b[0] for a, b in itertools.pairwise(shapes)):
        raise RuntimeError(
            f"linalg.multi_dot: shapes {list(given)} are no chain; pass two or more matrices, each "
            "with as many columns as the next has rows"
        )
    return shapes[0][0], *[shape[1] for shape in shapes]


@functools.lru_cache(512)
def _best_splits(sizes: Shape) -> dict[tuple[int, int], int]:
    """Where to split each run of a chain whose matrix `i` is `sizes[i]` by `sizes[i + 1]`."""
    costs, splits = {(i, i + 1): 0 for i in range(len(sizes) - 1)}, {}
    for length in range(2, len(sizes)):
        for i in range(len(sizes) - length):
            j = i + length
            costs[i, j], splits[i, j] = min(
                (costs[i, k] + costs[k, j] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )
    return splits


def _shapes_of(name: str, tensors: Sequence[Tensor]) -> list[Shape]:
    if not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name}: expected tensors, got {[type(x).__name__ for x in tensors]}")
    return [x._data.shape for x in tensors]


def _chain(tensors: Sequence[Tensor], splits: dict[tuple[int, int], int], i: int, j: int) -> Tensor:
    if j == i + 1:
        return tensors[i]
    k = splits[i, j]
    return _matmul(_chain(tensors, splits, i, k), _chain(tensors, splits, k, j))


@operator(OUT, names="linalg.multi_dot")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices in the cheapest order. Either end may be a vector."""
    given = _shapes_of("linalg.multi_dot", tensors)
    sizes = _chain_sizes(*given)
    promotion.same_dtype("linalg.multi_dot", *tensors)
    matrices = list(tensors)
    for end, shape in ((0, sizes[:2]), (-1, sizes[-2:])):
        if given[end] != shape:
            matrices[end] = _reshape(tensors[end], shape)
    product = _chain(matrices, _best_splits(sizes), 0, len(given))
    shape = given[0][:-1] + given[-1][1:]
    return product if len(shape) == 2 else standalone(_reshape(product, shape))


@operator(OUT)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """`linalg.multi_dot` of one or more matrices, given as separate arguments."""
    shapes = _shapes_of("chain_matmul", matrices)
    if {*map(len, shapes)} != {2}:
        raise RuntimeError(f"chain_matmul: expected one or more matrices, got shapes {shapes}")
    return multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()
