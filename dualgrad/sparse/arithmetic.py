"""Pointwise operators that leave a sparse tensor's zeros zero, and writes."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import broadcast
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand, Scalar
from dualgrad.functional import activations
from dualgrad.ops.forms import Function, NotDense
from dualgrad.ops.pointwise import arithmetic
from dualgrad.ops.promotion import as_operand
from dualgrad.ops.shape.joining import cat
from dualgrad.sparse.creation import empty_coo
from dualgrad.sparse.tensor import (
    Sparse,
    as_index,
    as_sparse,
    coalesced,
    entries,
    in_layout,
    like,
    looked_up,
    matched,
    picked,
    promotable,
)

_KEEP_ZERO = """abs angle asin asinh atan atanh ceil conj conj_physical deg2rad erf erfinv expm1
    floor frac isinf isnan isneginf isposinf log1p nan_to_num neg rad2deg relu round sgn sign
    signbit sin sinh sqrt square tan tanh trunc"""


@Sparse._override(_KEEP_ZERO, activations.relu)
def _keeping_zero(function: Function, input: Sparse, *args: Any, **kwargs: Any) -> Tensor:
    distinct = coalesced(input)
    if function is activations.relu and any((*args, *kwargs.values())):  # That is `inplace`.
        return input.relu_()
    return distinct._holding(function(distinct._stored, *args, **kwargs))


@Sparse._override("pow")
def _pow(function: Function, input: Operand, exponent: Operand) -> Tensor:
    if not (isinstance(input, Sparse) and isinstance(exponent, int | float) and exponent > 0):
        raise NotImplementedError(
            "pow: only a positive number as the exponent keeps a sparse tensor's zeros; "
            "call to_dense() first"
        )
    return _keeping_zero(function, input, exponent)


def _is_number(value: Operand) -> bool:
    return not isinstance(value, Tensor) or not (value.ndim or isinstance(value, Sparse))


@Sparse._override("div true_divide floor_divide")
def _divide(function: Function, input: Operand, other: Operand, **options: Any) -> Tensor:
    if not (isinstance(input, Sparse) and _is_number(as_operand("div", other))):
        raise NotImplementedError(
            "div: a sparse tensor can be divided only by a number; multiply by a reciprocal, or "
            "call to_dense() first"
        )
    return _keeping_zero(function, input, other, **options)


def _check_shapes(name: str, input: Tensor, other: Tensor) -> None:
    if input.shape != other.shape:
        raise RuntimeError(
            f"{name}: a sparse tensor is not broadcast, got shapes {tuple(input.shape)} and "
            f"{tuple(other.shape)}; call to_dense() first"
        )


@Sparse._override("mul")
def _mul(_: Function, input: Any, other: Any) -> Tensor:
    input, other = (input, other) if isinstance(input, Sparse) else (other, input)
    input = promotable(input)
    if _is_number(other := as_operand("mul", other)):
        return as_sparse("mul", input)._holding(input._stored * other)
    assert isinstance(other, Tensor)
    places, values = entries(input)
    if isinstance(other, Sparse):
        _check_shapes("mul", input, other)
        positions, theirs = matched(places, other)
        both = np.flatnonzero(positions >= 0)
        product = picked(values, both) * picked(theirs, positions[both])
        return like(input, places[:, both], product, input.shape)
    if broadcast("mul", input.shape, other.shape) != input.shape:
        _check_shapes("mul", input, other)
    product = values * looked_up(other, places, input.shape)
    return as_sparse("mul", input)._holding(product.reshape(input._stored.shape))


def _signed(function: Function, other: Any, alpha: Scalar) -> Any:
    factor = -alpha if "sub" in function.__name__ else alpha
    return other if factor == 1 else other * factor


@Sparse._override("add sub", arithmetic._add, arithmetic._sub)
def _add(function: Function, input: Any, other: Any, *, alpha: Scalar = 1) -> Tensor:
    sparse = [x for x in (input, other) if isinstance(x, Sparse)]
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        raise NotDense(sparse[0], "adding a number")
    other = _signed(function, other, alpha)
    if len(sparse) == 1:  # The sum is as dense as the other operand.
        total: Tensor = input.to_dense() + other.to_dense()
        _check_shapes("add", total, other if input is sparse[0] else input)
        return total
    input, other = as_sparse("add", input), as_sparse("add", other)
    _check_shapes("add", input, other)
    if input.dtype is not other.dtype:
        input, other = promotable(input), promotable(other)
    if input._index is other._index:
        return as_sparse("add", input)._holding(input._stored + other._stored)
    if input.dense_dim() != other.dense_dim():
        raise RuntimeError(
            f"add: sparse operands need the same number of dense dimensions, got "
            f"{input.dense_dim()} and {other.dense_dim()}"
        )
    (ours, first), (theirs, second) = entries(input), entries(other)
    return like(input, np.hstack([ours, theirs]), cat([first, second]), input.shape)


@Sparse._override("add_ sub_")
def _add_in_place(function: Function, input: Tensor, other: Any, *, alpha: Scalar = 1) -> Tensor:
    """Touches only the listed elements of a dense target."""
    name = f"{function.__name__.strip('_')}_"
    if not isinstance(other, Sparse):
        raise NotDense(input, f"{name} of a dense operand")
    _check_shapes(name, input, other)
    change = _signed(function, other, alpha)
    if not dtypes.can_cast(change.dtype, input.dtype):
        raise RuntimeError(f"{name}: a tensor of {input.dtype} cannot hold {change.dtype}")
    if isinstance(input, Sparse):
        return input.copy_(input + change)
    places, values = entries(change.to(input.dtype))
    if len(places) == 1:
        return input.index_add_(0, as_index(places[0]), values)
    if not len(places):
        return input.add_(values.sum(0))
    return input.index_put_(tuple(map(as_index, places)), values, accumulate=True)


@Sparse._override("copy_")
def _copy(_: Function, input: Sparse, src: Tensor, non_blocking: bool = False) -> Tensor:
    source = as_sparse("copy_", src, input.layout)
    if source._index is not input._index:
        return input._become("copy_", source)
    input._stored.copy_(source._stored)
    return input


@Sparse._override("zeros_like empty_like")
def _zeros_like(function: Function, input: Sparse, **options: Any) -> Tensor:
    form = options.pop("layout", None) or input.layout
    if form is not input.layout:
        model = input._stored.new_zeros(()).expand(input.shape)
        result: Tensor = function(model, layout=form, **options)
        return result
    empty = empty_coo(input.shape, input._listed_dims, options.get("dtype") or input.dtype)
    return in_layout(empty, form, input._block).requires_grad_(options.get("requires_grad", False))


@Sparse._override("zero_")
def _zero(function: Function, input: Sparse) -> Tensor:
    return input._become("zero_", as_sparse("zero_", _zeros_like(function, input)))
