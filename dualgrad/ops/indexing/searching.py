"""Finding values in sorted sequences. NaN sorts above every number."""

from __future__ import annotations

from typing import Literal

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.ops import promotion
from dualgrad.ops.families import ALONG_DIMS, Comparison
from dualgrad.ops.indexing import kernels
from dualgrad.ops.indexing.gather import checked_index, flattened, take_along
from dualgrad.ops.indexing.lanes import check_ordered
from dualgrad.ops.registry import OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape

_ORDER = Comparison("biuf")


def _precedes(first: Array, second: Array) -> Array:
    return (first < second) | ((second != second) & (first == first))


def _bisect_rows(sequences: Array, values: Array, right: bool) -> Array:
    """One binary search for all rows at once, which NumPy does not have."""
    count, size = np.zeros(values.shape, np.int64), sequences.shape[1]
    for bit in reversed(range(size.bit_length())):
        trial = np.minimum(count + (1 << bit), size)
        probe = kernels.take(sequences, trial - 1, 1)
        passed = ~_precedes(values, probe) if right else _precedes(probe, values)
        np.copyto(count, trial, where=passed)
    return count


@primitive(ALONG_DIMS, differentiable=False)
def count_below(sequences: Array, values: Array, right: bool) -> Array:
    """For each value, how many elements of its sorted row are less or, with `right`, not greater.

    The operands have one dtype. The dimensions that count the rows are the first of `values`.
    """
    if not (sequences.size and values.size):
        return np.zeros(values.shape, np.int64)
    side: Literal["left", "right"] = "right" if right else "left"
    if not any(sequences.strides[:-1]):  # One row, perhaps repeated.
        return sequences[(0,) * (sequences.ndim - 1)].searchsorted(values, side)
    rows = sequences.reshape(-1, sequences.shape[-1])
    keys = values.reshape(len(rows), -1)
    if len(rows) > 32 > keys.shape[1]:
        return _bisect_rows(rows, keys, right).reshape(values.shape)
    found = [row.searchsorted(key, side) for row, key in zip(rows, keys, strict=True)]
    return np.array(found).reshape(values.shape)


def _comparable(name: str, first: Operand, second: Operand) -> list[Tensor]:
    pair = [first, second]
    tensors = [x for x in pair if isinstance(x, Tensor)]
    if len(tensors) < 2 or tensors[0]._data.dtype is not tensors[1]._data.dtype:
        operands = [promotion.as_operand(name, x) for x in pair]
        tensors = [promotion.convert(x, _ORDER.dtype_for(operands)) for x in operands]
    check_ordered(name, tensors[0])
    return tensors


def _search(name: str, sequences: Tensor, input: Operand, out_int32: bool, right: bool) -> Tensor:
    sequences, values = _comparable(name, sequences, input)
    shape = sequences._data.shape
    if len(shape) != 1 and not (shape and values._data.shape[:-1] == shape[:-1]):
        raise RuntimeError(
            f"{name}: the sorted sequence must be a vector, or match the values but for the last "
            f"dim; got shapes {sequences._data.shape} and {values._data.shape}"
        )
    found = count_below(sequences, values, right)
    return found.int() if out_int32 else found


@operator(OUT)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where to insert each value into the last dimension to keep it sorted.

    That is before its equals or, with `right`, after them. `sorter` holds indices that sort.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(
            f"searchsorted: side must be 'left' or 'right', and agree with right={right}; "
            f"got {side!r}"
        )
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or not sorter.ndim:
            raise RuntimeError(
                f"searchsorted: sorter must have the sequence's shape "
                f"{sorted_sequence._data.shape}, got {sorter._data.shape}"
            )
        order = checked_index("searchsorted", sorter, sorter.shape[-1], error=RuntimeError)
        sorted_sequence = take_along(sorted_sequence.detach(), order, sorter.ndim - 1)
    return _search("searchsorted", sorted_sequence, input, out_int32, right or side == "right")


@operator(OUT)
def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket of each element, between sorted boundaries. With `right`, ties go to the later."""
    if boundaries.ndim != 1:
        raise RuntimeError(
            f"bucketize: boundaries must be a vector, got shape {boundaries._data.shape}"
        )
    return _search("bucketize", boundaries, input, out_int32, right)


@operator(OUT)
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Which elements occur among the test elements or, with `invert`, which do not."""
    values, tests = _comparable("isin", elements, test_elements)
    if (count := tests.numel()) <= 16:
        found = (_reshape(tests, (count, *(1,) * values._data.ndim)) == values).any(0)
    else:
        flat, tests = flattened(values), flattened(tests.detach()).sort().values
        nearest = take_along(tests, count_below(tests[:-1], flat, False), 0)
        found = _reshape(nearest, values._data.shape) == values
    return ~found if invert else found
