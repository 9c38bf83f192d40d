"""Operators that change a tensor's shape or memory in place, and none of its values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.core.aliasing import adopt_history, refresh
from dualgrad.core.modes import current_mode, using
from dualgrad.core.node import Leaf
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor, twin
from dualgrad.core.types import Dims, MemoryFormat, Shape
from dualgrad.ops import promotion
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.registry import METHOD, operator
from dualgrad.ops.shape import views
from dualgrad.ops.shape.conversion import PRESERVE
from dualgrad.ops.shape.strided import as_strided, dense_strides, memory_of, memory_order


def _become(name: str, input: Tensor, take_view: Callable[[Tensor], Tensor]) -> Tensor:
    """Turn a tensor into a view of its former self."""
    mode = current_mode()
    mode.ground.untraceable(f"{name}()")
    if isinstance(refresh(input)._node, Leaf):
        if mode.grad:
            raise RuntimeError(
                f"{name}: this is a leaf that requires grad, whose gradient has its present "
                f"shape; use {name[:-1]}(), or call it under no_grad()"
            )
        grad, input.data = input._grad, take_view(input.detach())
        input._grad = None if grad is None or name == "as_strided_" else take_view(grad)
        return input
    former = twin(input)
    former._view = input._view
    with using(mode.interpreter.mode(True, False, mode.beneath)):  # The history stays whole.
        view = take_view(former)
    input._data, input._storage, input._view = view._data, view._storage, view._view
    adopt_history(input, view)
    return input


def _in_place(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _become(name, input, lambda former: function(former, *args, **kwargs))

    call.__doc__ = f"{function.__doc__}\n\nThe tensor itself becomes that view."
    return call


for _name in ("squeeze", "unsqueeze", "t", "transpose", "swapaxes"):
    _paths = f"Tensor.{_name}_" + (" Tensor.swapdims_" if _name == "transpose" else "")
    operator(names=_paths)(_in_place(f"{_name}_", getattr(views, _name)))
operator(METHOD, names="as_strided_")(_in_place("as_strided_", as_strided))


def _resize(name: str, input: Tensor, shape: Shape, order: Sequence[int] | None) -> Tensor:
    if shape == input._data.shape and order is None:
        return input
    if input.requires_grad:
        raise RuntimeError(f"{name}: this tensor requires grad; use reshape(), or detach() it")
    strides, count = dense_strides(shape, order or range(len(shape))), math.prod(shape)
    rest = memory_of(name, input)[input.storage_offset() :]
    if count <= len(rest):
        return _become(name, input, lambda former: as_strided(former, shape, strides))
    grown = zeros(count, dtype=input.dtype)
    grown[: len(rest)] = rest
    input.data = as_strided(grown, shape, strides)
    return input


@operator(names="Tensor.resize_")
def resize_(
    input: Tensor, *sizes: Dims, size: Dims | None = None, memory_format: MemoryFormat | None = None
) -> Tensor:
    """Read the memory densely in another shape. If it is too short, move, and add zeros."""
    shape = as_shape("resize_", sizes if size is None else size)
    return _resize("resize_", input, shape, memory_format and memory_format.order(len(shape)))


@operator(METHOD)
def resize_as_(
    input: Tensor, the_template: Tensor, *, memory_format: MemoryFormat | None = None
) -> Tensor:
    """`resize_` to the shape of another tensor."""
    if memory_format is PRESERVE:
        return _resize("resize_as_", input, the_template._data.shape, memory_order(the_template))
    return resize_(input, the_template._data.shape, memory_format=memory_format)


@operator(names="Tensor.set_")
def set_(
    input: Tensor,
    source: Tensor | None = None,
    storage_offset: int = 0,
    size: Dims | None = None,
    stride: Dims | None = None,
) -> Tensor:
    """Share the memory of `source`, in its layout or a given one. Without a source, be empty."""
    source = zeros(0, dtype=input.dtype) if source is None else source
    promotion.same_dtype("set_", input, source)
    current_mode().ground.untraceable("set_()")
    if any(x._tags or (x.requires_grad and current_mode().grad) for x in (input, source)):
        raise RuntimeError("set_: it has no derivative; use copy_(), or call it under no_grad()")
    if size is not None:
        shape = as_shape("set_", size)
        stride = stride or dense_strides(shape, range(len(shape)))
        source = as_strided(source, shape, stride, source.storage_offset() + storage_offset)
    input.data = source
    return input
