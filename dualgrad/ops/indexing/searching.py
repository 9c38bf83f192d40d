"""Finding values in sorted sequences. NaN sorts above every number."""

from __future__ import annotations

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.native.ir import Value
from dualgrad.native.loops import LANES, Strided, filled, loops, shared, together
from dualgrad.ops import promotion
from dualgrad.ops.families import ALONG_DIMS, Comparison
from dualgrad.ops.indexing.gather import checked_index, flattened, take_along
from dualgrad.ops.indexing.lanes import check_ordered
from dualgrad.ops.registry import OUT, operator, primitive
from dualgrad.ops.shape.views import _reshape

_ORDER = Comparison("biuf")
#: About how long the search for a vector of keys takes, and the keys that NumPy finds sooner.
_CYCLES, _FEW = 300, 64


def _precedes(first: Value, second: Value) -> Value:
    return second.compare("ugt", first) & first.equals(first) if first.is_float else first < second


@loops
def _bisect(rows: Strided, keys: Strided, counts: Strided, *, right: bool, alone: bool) -> None:
    """A binary search without branches, for a vector of keys at once. No row is empty."""
    size = rows.shape[1]

    def search(n: Value | int, some: Value) -> None:
        row, key = rows.at(n), keys.at(n)[some]

        def halve(count: Value, left: Value) -> tuple[Value, list[Value]]:
            step = (left + 1) >> 1
            probe = row[count + (step - 1)]
            passed = _precedes(key, probe) ^ True if right else _precedes(probe, key)
            return left > step, [passed.select(count + step, count), left - step]

        counts.at(n)[some] = size.code.repeat([filled(0, counts, LANES), size], halve)[0]

    if alone:
        for some in together(keys.shape[1], filled(_CYCLES, counts)):
            search(0, some)
        return
    for n in shared(keys.shape[0], keys.shape[1].parts(LANES) * _CYCLES):
        for some in together(keys.shape[1]):
            search(n, some)


def _native(array: Array) -> Array:
    """In the same order, and a dtype that native code has."""
    return array if array.itemsize >= 4 else array.astype(np.float32)


@primitive(ALONG_DIMS, differentiable=False)
def count_below(sequences: Array, values: Array, right: bool) -> Array:
    """For each value, how many elements of its sorted row are less or, with `right`, not greater.

    The operands have one dtype. The dimensions that count the rows are the first of `values`.
    """
    if not (sequences.size and values.size):
        return np.zeros(values.shape, np.int64)
    if not any(sequences.strides[:-1]):  # One row, perhaps repeated.
        sequences = sequences[(0,) * (sequences.ndim - 1)]
        # Widening a long sequence would take longer than the search.
        if values.size <= _FEW or (values.itemsize < 4 and values.size * _FEW < sequences.size):
            return sequences.searchsorted(values, "right" if right else "left")
    rows = _native(sequences).reshape(-1, sequences.shape[-1])
    keys = _native(values).reshape(len(rows), -1)
    _bisect(rows, keys, counts := np.empty(keys.shape, np.int64), right=right, alone=len(rows) == 1)
    return counts.reshape(values.shape)


def _comparable(name: str, first: Operand, second: Operand) -> list[Tensor]:
    tensors = [first, second] if isinstance(first, Tensor) and isinstance(second, Tensor) else []
    if not tensors or tensors[0]._data.dtype is not tensors[1]._data.dtype:
        operands = [promotion.as_operand(name, x) for x in (first, second)]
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
    found = count_below(sequences, values, bool(right))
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
