"""Running totals, products and extremes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.native.elementwise import FUNCTIONS, NATIVE_DTYPES, cast
from dualgrad.native.ir import Value
from dualgrad.native.scans import Step, scan
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.lanes import check_ordered, search_lanes
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.arguments import one_dim, widened
from dualgrad.ops.reduction.extrema import Selected, selected
from dualgrad.ops.reduction.ranks import as_native
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator, primitive

_NATIVE_NAMES: dict[np.ufunc, str] = {np.add: "add", np.multiply: "mul", np.maximum: "maximum"}
#: From this many neighbouring lanes, NumPy does better to advance them all at once.
_WIDE = 512


@functools.cache
def _combining(ufunc: np.ufunc) -> Step:
    def step(
        _: Value, total: Sequence[Value] | None, element: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        (x,) = element
        x = cast(x, "double") if ufunc is np.add and x.is_float else x
        total = [FUNCTIONS[_NATIVE_NAMES[ufunc]][1](total[0], x) if total else x]
        return total, total

    return step


def accumulate_array(ufunc: np.ufunc, input: Array, dim: int, reverse: bool) -> Array:
    """Every partial result of a reduction along one dimension. Sums run in double precision."""
    dtype = working = input.dtype
    if dtype in NATIVE_DTYPES:
        return scan(_combining(ufunc), dtype, dim, reverse, input)
    if dtype in dtypes.WIDER or (ufunc is np.add and dtype.char == "F"):
        working = np.promote_types(dtype, np.float64)
    result, order = np.empty(input.shape, dtype), slice(None, None, -1 if reverse else 1)
    slices, results = input.swapaxes(0, dim)[order], result.swapaxes(0, dim)[order]
    if result.strides[dim] < _WIDE * dtype.itemsize or not result.size:
        results[...] = ufunc.accumulate(slices, 0, working)
        return result
    results[0] = total = slices[0].astype(working)
    for each, out in zip(slices[1:], results[1:], strict=True):
        out[...] = ufunc(total, each, out=total)
    return result


@primitive(ALONG_DIMS)
def _cumsum(input: Array, dim: int, reverse: bool) -> Array:
    return accumulate_array(np.add, input, dim, reverse)


@primitive(ALONG_DIMS)
def _cumprod(input: Array, dim: int) -> Array:
    return accumulate_array(np.multiply, input, dim, False)


@operator(METHOD | INPLACE | OUT)
@numpy_keywords
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running total along a dimension. Integers and booleans add up in `int64`."""
    result = _cumsum(*one_dim("cumsum", widened(input, dtype), dim), False)
    return result if input._data.ndim else result[0]


@operator(METHOD | INPLACE | OUT)
@numpy_keywords
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along a dimension. Its derivatives are exact at zeros."""
    result = _cumprod(*one_dim("cumprod", widened(input, dtype), dim))
    return result if input._data.ndim else result[0]


@functools.cache
def _record_keeping(largest: bool) -> Step:
    def step(
        index: Value, record: Sequence[Value] | None, element: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        (new,) = element
        if record is None:
            return [index], [new, index]
        best, place = record
        wins = (new >= best if largest else new <= best) | new.differs(new)
        return [place := wins.select(index, place)], [wins.select(new, best), place]

    return step


def _of_running_extreme(lanes: Array, largest: bool) -> Array:
    """Where the largest or smallest element so far last occurred. NaN counts as both."""
    step = _record_keeping(largest)
    return scan(step, dtypes.int64.numpy, lanes.ndim - 1, False, as_native(lanes))


def _records(name: str, input: Tensor, dim: int, largest: bool) -> Selected:
    check_ordered(name, input)
    source, dim = one_dim(name, input, dim)
    return selected(input, search_lanes(source, dim, _of_running_extreme, (largest,)), dim)


@operator(METHOD | OUT)
@numpy_keywords
def cummax(input: Tensor, dim: int) -> Selected:
    """The largest element so far along a dimension, with its latest index."""
    return _records("cummax", input, dim, True)


@operator(METHOD | OUT)
@numpy_keywords
def cummin(input: Tensor, dim: int) -> Selected:
    """The smallest element so far along a dimension, with its latest index."""
    return _records("cummin", input, dim, False)
