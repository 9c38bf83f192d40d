"""The vertices of the tape."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dualgrad.core.types import Shape

if TYPE_CHECKING:
    from dualgrad.core.tensor import Tensor

# Counts down, so that a heap yields the newest node first. That is a topological order.
next_order = itertools.count(0, -1).__next__


@dataclass
class Hooks:
    """What users asked to happen when a node's gradient is complete, in the order it happens."""

    on_gradient: dict[int, Callable[[Tensor], Tensor | None]] = field(default_factory=dict)
    retained_by: weakref.ref[Tensor] | None = None
    after_accumulation: dict[int, Callable[[Tensor], None]] = field(default_factory=dict)
    #: Called when the whole pass has accumulated, once however many nodes hold them.
    after_backward: dict[int, Callable[[], None]] = field(default_factory=dict)


class Node:
    """Receives the gradient of one tensor, and has edges to the nodes of what it was made from."""

    __slots__ = ("__weakref__", "dtype", "edges", "hooks", "order", "shape")

    edges: tuple[Node | None, ...]
    order: int
    #: Those of the tensor; the engine brings every gradient to them.
    shape: Shape
    dtype: np.dtype[Any]
    hooks: Hooks | None

    def __init__(self, edges: tuple[Node | None, ...], like: Tensor) -> None:
        self.edges, self.order, self.hooks = edges, next_order(), None
        self.shape, self.dtype = like._data.shape, like._data.dtype

    def name(self) -> str:
        """The operator that this node differentiates."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """The nodes that this one sends gradients to."""
        return tuple((edge, 0) for edge in self.edges)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Leaf(Node):
    """Where the gradient of a tensor that the user made comes to rest."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), tensor)
        self.tensor = weakref.ref(tensor)


class RemovableHandle:
    """Registers a hook in a dict, and takes it out again on `remove()` or after a `with` block."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self.id = hooks, -next_order()
        hooks[self.id] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
