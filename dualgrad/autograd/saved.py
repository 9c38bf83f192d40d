"""Tensors as the tape keeps them. See Note [Saved values]."""

from __future__ import annotations

from typing import Any, TypeAlias

from dualgrad.core.modes import Interpreter, current_mode
from dualgrad.core.node import Node
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.core.types import Array

#: The array, its storage and version, and its history. A plain tuple, because there are many.
Saved: TypeAlias = tuple[Array, Storage, int, Node | None, dict[Interpreter, Any] | None]


class Overwritten(RuntimeError):
    """A saved value has changed. The engine adds the operator's name."""


def save(tensor: Tensor) -> Saved:
    """Remember a tensor as it is now."""
    holder, storage = tensor, tensor._storage or storage_of(tensor)
    if storage.exposed:
        holder = tensor.clone()
        storage = storage_of(holder)
    storage.saved = True
    return holder._data, storage, storage.version, tensor._node, tensor._tags


def load_array(saved: Saved) -> Array:
    """The saved values."""
    array, storage, version, _, _ = saved
    if (storage.version != version or storage.witness is not None) and not storage.holds(version):
        raise Overwritten(
            f"a {array.dtype} tensor of shape {array.shape} that its gradient needs was modified "
            "by an inplace operation after it was used; write to a clone(), or after backward()"
        )
    return array


def load_tensor(saved: Saved) -> Tensor:
    """The saved tensor, with its history in the levels that are active."""
    tensor = wrap(load_array(saved))
    _, tensor._storage, _, tensor._node, tags = saved
    if tags is not None:
        active = current_mode().interpreter.levels
        tensor._tags = {level: value for level, value in tags.items() if level in active} or None
    return tensor
