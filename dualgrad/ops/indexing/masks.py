"""Finding, reading and writing the elements that a mask picks."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand
from dualgrad.ops import promotion
from dualgrad.ops.families import DYNAMIC
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator, primitive


@primitive(DYNAMIC, differentiable=False)
def _nonzero(input: Array, flatten: bool) -> Array:
    flat = (input if input.dtype == bool else input != 0).ravel().nonzero()[0]
    if flatten:
        return flat
    result = np.empty((len(flat), input.ndim), np.int64)
    for dim in range(input.ndim - 1, 0, -1):  # Several times faster than NumPy's search by dims.
        rest = flat // (input.shape[dim] or 1)
        result[:, dim], flat = flat - rest * input.shape[dim], rest
    result[:, :1] = flat[:, None]
    return result


@operator(METHOD | OUT)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a tensor for each dim."""
    return argwhere(input if input.ndim else input[None]).unbind(1) if as_tuple else argwhere(input)


@operator(METHOD)
def argwhere(input: Tensor) -> Tensor:
    """The indices of the elements that are not zero, a row for each."""
    return _nonzero(input, False)


def true_places(mask: Tensor) -> Tensor:
    """Where a mask holds, in the flat order."""
    return _nonzero(mask, True)


def as_fill(name: str, value: Operand, dtype: DType) -> Tensor:
    """A number or a 0-d tensor, in a dtype that can hold it."""
    value = promotion.as_operand(name, value)
    if isinstance(value, Tensor):
        if value._data.ndim:
            raise RuntimeError(
                f"{name}: the value must be a number or a 0-d tensor, got shape {value._data.shape}"
            )
        fits = dtype.is_complex or not value.is_complex()
    elif isinstance(value, complex):
        fits = dtype.is_complex or not value.imag
        value = value if dtype.is_complex else value.real
    elif dtype.category is dtypes.Category.INTEGER:
        limits = dtypes.iinfo(dtype)
        fits = (limits.min or -limits.max) <= value <= limits.max
    else:
        fits = True
    if not fits:
        raise RuntimeError(f"{name}: {dtype} cannot hold the value; convert the tensor first")
    return promotion.convert(value, dtype)


def _check_mask(name: str, mask: Tensor) -> None:
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{name}: the mask must be boolean, got {mask.dtype}; use .bool()")


def _broadcast_mask(name: str, input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    _check_mask(name, mask)
    if input._data.shape == mask._data.shape:
        return input, mask
    shape = shapes.broadcast(name, input.shape, mask.shape)
    return input.expand(shape), mask.expand(shape)


@operator(METHOD | INPLACE)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with one value wherever the mask holds."""
    _check_mask("masked_fill", mask)
    if mask._data.shape != input._data.shape:
        shapes.broadcast("masked_fill", input._data.shape, mask._data.shape)
    return where(mask, as_fill("masked_fill", value, input.dtype), input)


@operator(METHOD | OUT)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the mask holds, as a vector."""
    input, mask = _broadcast_mask("masked_select", input, mask)
    return take_along(flattened(input), true_places(mask), 0)


def _turns(lanes: Array, supply: int) -> Array:
    """How many places the mask picks before each, and 0 where it picks none."""
    counts = lanes.cumsum(-1)
    if np.count_nonzero(counts[..., -1:] > supply):
        raise RuntimeError(
            f"masked_scatter: the mask picks {counts.max()} elements, and the source has only "
            f"{supply}"
        )
    return counts * lanes - lanes


@operator(METHOD | INPLACE)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in turn, wherever the mask holds."""
    promotion.same_dtype("masked_scatter", input, source)
    input, mask = _broadcast_mask("masked_scatter", input, mask)
    supply = source.numel()
    index = search_lanes(flattened(mask), 0, _turns, (supply,))
    if not supply:
        return where(mask, source.sum(dtype=source.dtype), input)
    return where(mask, take_along(flattened(source), index, 0).reshape(input._data.shape), input)
