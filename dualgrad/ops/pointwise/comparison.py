"""Comparing elements, and choosing between them."""

from __future__ import annotations

from typing import Any, overload

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.ops.families import ORDERED, REAL, Comparison, Pointwise
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, INPLACE, METHOD, OUT, operator, primitive

_equality = primitive(Comparison("biufc", half=True), differentiable=False)
_ordering = primitive(Comparison("biuf", half=True), differentiable=False)


@operator(ELEMENTWISE, symbol="eq")
@_equality
def eq(input: Array, other: Array) -> Array:
    """Where the elements are equal."""
    return np.equal(input, other)


@operator(ELEMENTWISE, names="ne not_equal", symbol="ne")
@_equality
def ne(input: Array, other: Array) -> Array:
    """Where the elements differ."""
    return np.not_equal(input, other)


@operator(ELEMENTWISE, names="lt less", symbol="lt")
@_ordering
def lt(input: Array, other: Array) -> Array:
    """Where `input < other`."""
    return input < other


@operator(ELEMENTWISE, names="le less_equal", symbol="le")
@_ordering
def le(input: Array, other: Array) -> Array:
    """Where `input <= other`."""
    return input <= other


@operator(ELEMENTWISE, names="gt greater", symbol="gt")
def gt(input: Operand, other: Operand) -> Tensor:
    """Where `input > other`."""
    return lt(other, input)


@operator(ELEMENTWISE, names="ge greater_equal", symbol="ge")
def ge(input: Operand, other: Operand) -> Tensor:
    """Where `input >= other`."""
    return le(other, input)


@primitive(Pointwise("biufc", conditions=1, half=True))
def _where(condition: Array, input: Array, other: Array) -> Array:
    return np.where(condition, input, other)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """`input` where the condition holds, and `other` elsewhere."""
    if condition._data.dtype.kind != "b":
        raise RuntimeError(
            f"where: the condition must be boolean, got {condition.dtype}; compare it first"
        )
    return _where(condition, input, other)


@overload
def where_or_indices(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where_or_indices(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@operator(OUT, names="where")
def where_or_indices(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None
) -> Any:
    """`input` where the condition holds, and `other` elsewhere; without them, where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return where(condition, input, other)


@operator(METHOD | OUT | FOREACH)
@primitive(ORDERED)
def maximum(input: Array, other: Array) -> Array:
    """The larger of each pair of elements; NaN if either is NaN."""
    return np.maximum(input, other)


@operator(METHOD | OUT | FOREACH)
@primitive(ORDERED)
def minimum(input: Array, other: Array) -> Array:
    """The smaller of each pair of elements; NaN if either is NaN."""
    return np.minimum(input, other)


@operator(METHOD | INPLACE)
@primitive(REAL)
def relu(input: Array) -> Array:
    """Each element if it is positive, else zero."""
    return np.maximum(input, 0)


@operator(names="Tensor.where")
def where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return where(condition, input, other)
