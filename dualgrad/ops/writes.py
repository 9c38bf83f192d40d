"""The one door through which a tensor's values change. See Note [Views and writes]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core import shapes
from dualgrad.core.aliasing import Chain, adopt_history, base_and_chain, base_of, refresh, replay
from dualgrad.core.modes import Ground, Mode, current_mode
from dualgrad.core.node import Leaf
from dualgrad.core.primitive import PRIMITIVES, Family, Params, Primitive
from dualgrad.core.tensor import Tensor, physical, storage_of
from dualgrad.core.types import Array, Operand
from dualgrad.native.copies import copied, copy_into
from dualgrad.ops import promotion
from dualgrad.ops.families import View, all_batched, batch_size
from dualgrad.ops.registry import operator, primitive
from dualgrad.ops.shape.lattice import overlaps_itself


def put_through(array: Array, values: Any, chain: Chain) -> None:
    """Write into the view that `chain` takes of an array."""
    copies = []
    for step, params in chain:
        parent, array = array, step.kernel(array, *params)
        inverse = step.family.inverse if isinstance(step.family, View) else None
        if inverse and not np.may_share_memory(array, parent):
            copies.append((parent, array, inverse))
    copy_into(array, np.asarray(values))
    for parent, copy, inverse in reversed(copies):
        parent[...] = inverse(copy, parent.shape)


def _batched_chain(chain: Chain, size: int) -> Chain:
    steps = []
    for step, params in chain:
        assert isinstance(step.family, View)
        steps.append((step, step.family.shift(size, *params)))
    return tuple(steps)


class _Scattering(Family):
    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        chain = _batched_chain(params[0], batch_size(operands, batched))
        return view_scatter(*all_batched(operands, batched), chain)


@primitive(_Scattering())
def view_scatter(base: Array, values: Array, chain: Chain) -> Array:
    """A copy of `base` in which the view that `chain` takes holds `values`."""
    result = copied(base)
    put_through(result, values, chain)
    return result


class _Assigning(Family):
    has_effect = True

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        if not batched[0]:
            raise RuntimeError(
                "vmap: a batched value cannot be written into a tensor that is not batched; "
                "make the target from a batched tensor, as with x.new_zeros(), or build a new one"
            )
        whole, values = operands
        copy_(replay(whole, _batched_chain(params[0], whole.shape[0])), values)
        return whole


@primitive(_Assigning())
def _assign(base: Array, values: Array, chain: Chain) -> Array:
    """`view_scatter` without the copy. It has the same derivative."""
    put_through(base, values, chain)
    return base


ASSIGN = PRIMITIVES["assign"]


def is_untracked(target: Tensor, sources: Sequence[Tensor]) -> bool:
    """Whether a write concerns neither the tape nor a transform, so that NumPy can just do it."""
    mode = current_mode()
    for tensor in (target if target._view is None else base_of(target), *sources):
        if tensor._view is not None:
            refresh(tensor)
        if tensor._tags is not None or (mode.grad and tensor._node is not None):
            return False
    return mode.eager


def check_writable(target: Tensor) -> None:
    """Refuse memory that a write would damage."""
    array = target._data if type(target._data) is np.ndarray else physical(target)._data
    if not (flags := array.flags).writeable:
        raise RuntimeError("in-place operator: this tensor's memory is read-only; clone() it first")
    if not flags.forc and overlaps_itself(array):
        raise RuntimeError(
            "in-place operator: several elements of this tensor share one memory location, "
            "as after expand() or unfold(); clone() it first"
        )


@operator(names="Tensor.copy_")
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with `src`, which is broadcast and converted to fit."""
    if isinstance(src, Tensor) and src._data.dtype is input._data.dtype:
        values = src
    else:
        values = promotion.convert(promotion.as_operand("copy_", src), input.dtype)
    shape, given = input._data.shape, values._data.shape
    if given and given != shape and shapes.broadcast("copy_", given, shape) != shape:
        raise RuntimeError(f"copy_: values of shape {given} do not fit into shape {shape}")
    check_writable(input)
    if is_untracked(input, (values,)):
        copy_into(input._data, values._data)
    else:
        mode = current_mode()
        base, chain = base_and_chain(input)
        if mode.grad:
            _check_recordable(input, base, values)
        if given != shape:
            values = values.expand(shape)
        _rebind(base, _assign(base, values, chain), mode)
    (input._storage or storage_of(input)).written()
    return input


def _check_recordable(target: Tensor, base: Tensor, values: Tensor) -> None:
    """Refuse a write that the tape could not account for."""
    if any(isinstance(history, Leaf) for history in (base._node, *(base._tags or {}).values())):
        raise RuntimeError(
            f"in-place operator: this is {'' if target is base else 'a view of '}a leaf that "
            "requires grad, whose old value its gradient refers to; write under no_grad(), or to "
            "a clone"
        )
    cut_off = target is not base and target._view is not None and not target._view[3]
    if cut_off and (base.requires_grad or values.requires_grad):
        raise RuntimeError(
            "in-place operator: this view was taken under no_grad(), so it has no history to "
            "extend; take the view and write to it in the same grad mode"
        )


def _rebind(base: Tensor, result: Tensor, mode: Mode) -> None:
    """Give the base its new history in every level that saw the write, and keep it in the rest."""
    tags = dict(base._tags or ())
    while not isinstance(level := mode.interpreter, Ground):
        if (mode.grad or not level.records) and level in (result._tags or ()):
            tags[level] = (result._tags or {})[level]
        mode = mode.below
    result._tags = tags or None
    if not mode.grad or result._node is None:
        result._node = base._node
    if result._tags is not None or result._node is not base._node:
        adopt_history(base, result)
        storage_of(base).epoch += 1
