"""Arithmetic on shapes and dimension numbers. Formulas in the table may call all of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from dualgrad.core.types import Dims, Shape


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    def __repr__(self) -> str:
        return f"dualgrad.Size({list(self)})"


def as_ints(name: str, values: Any) -> tuple[int, ...]:
    """Read integers given as `f(2, 3)` or as `f((2, 3))`, from `*values` or from one argument."""
    try:
        if not isinstance(values, (tuple, list)):
            return (operator.index(values),)
        if len(values) == 1 and isinstance(values[0], (tuple, list)):
            values = values[0]
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name}: expected integers, got {values!r}") from None


def as_shape(name: str, sizes: Any) -> Shape:
    """Read the shape of a new tensor."""
    shape = as_ints(name, sizes)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{name}: sizes cannot be negative, got {shape}")
    return shape


def wrap_dim(name: str, dim: int, ndim: int) -> int:
    """Count a dimension from the front. A 0-d tensor accepts 0 and -1."""
    ndim = ndim or 1
    if not -ndim <= dim < ndim:
        raise IndexError(f"{name}: dim {dim} is out of range; pass one from {-ndim} to {ndim - 1}")
    return operator.index(dim) % ndim


def wrap_dims(name: str, dims: Dims | None, ndim: int) -> tuple[int, ...]:
    """The sorted dimensions to reduce. None and an empty list both mean all of them."""
    if type(dims) is int and ndim:
        return (wrap_dim(name, dims, ndim),)
    given = () if dims is None else as_ints(name, dims)
    if not given:
        return tuple(range(ndim))
    wrapped = sorted([wrap_dim(name, dim, ndim) for dim in given])
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{name}: dims {given} name a dimension twice; list each once")
    return tuple(wrapped) if ndim else ()


def broadcast(name: str, *shapes: Sequence[int]) -> Shape:
    """The shape that all of the given ones broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(str(tuple(s)) for s in shapes)
                raise RuntimeError(
                    f"{name}: shapes {listed} do not broadcast: sizes {result[dim]} and {size} "
                    f"meet at dim {dim}; they must match, or one must be 1"
                )
    return tuple(result)


def broadcast_dims(shape: Shape, to: Shape) -> tuple[int, ...]:
    """The dimensions of `to` along which a tensor of `shape` is repeated."""
    extra = len(to) - len(shape)
    return (*range(extra), *[d for d, size in enumerate(shape, extra) if size != to[d]])


def kept(shape: Shape, dims: Sequence[int]) -> Shape:
    """The shape of a reduction's result that keeps its dimensions."""
    sizes = [*shape]
    for dim in dims:
        sizes[dim] = 1
    return tuple(sizes)


def resized(shape: Sequence[int], dim: int, size: int) -> Shape:
    """A shape with another size along one dimension."""
    return (*shape[:dim], size, *shape[dim + 1 :])


def as_matrix(shape: Shape) -> Shape:
    """A shape with all its dimensions but the last as one."""
    return math.prod(shape[:-1]), shape[-1]


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes the given one."""
    return tuple(map(order.index, range(len(order))))
