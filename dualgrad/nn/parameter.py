"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.creation.factories import empty

__all__ = ["Buffer", "Parameter"]


class _Registered(Tensor):
    """A new leaf on another tensor's memory."""

    def __init__(self, data: Tensor | None, requires_grad: bool) -> None:
        data = empty(0) if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(
                f"{type(self).__name__}: expected a tensor, got {type(data).__name__}; "
                "convert it with dualgrad.tensor()"
            )
        data = data.detach()
        self._data, self._storage, self._tags = data._data, storage_of(data), data._tags
        self._node = self._view = self._grad = None
        self.requires_grad_(requires_grad)


class Parameter(_Registered):
    """A tensor that a module trains. It shares the memory of `data`, but not its history."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(_Registered):
    """A module's tensor that is not trained. A `persistent` one is part of `state_dict`."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        super().__init__(data, isinstance(data, Tensor) and data.requires_grad)
        self.persistent = persistent
