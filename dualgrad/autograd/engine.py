"""The reverse engine: walks a tape from its newest node to its oldest."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from dualgrad.autograd.buffer import Buffer
from dualgrad.autograd.rule import Edges, Operation, Output
from dualgrad.autograd.saved import Overwritten, load_array, load_tensor
from dualgrad.core import dtypes, shapes
from dualgrad.core.modes import quiet
from dualgrad.core.node import Hooks, Node
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array, DType, Shape


def fit(grad: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Undo the broadcast and the cast that an operand of this shape and dtype went through."""
    if grad._data.shape != shape:
        grad = grad.sum_to_size(shape)
    return grad if grad._data.dtype is dtype.numpy else grad.to(dtype)


class Backward:
    """One backward pass, whose gradients are tensors, so that the active levels see its steps.

    With `targets`, it runs only the nodes that lead to one of them. `ordinary` is false for the
    tape of a transform.
    """

    def __init__(
        self, targets: Collection[Node] | None, retain_graph: bool, ordinary: bool = True
    ) -> None:
        self.targets, self.retain_graph, self.ordinary = targets, retain_graph, ordinary

    def run(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        """The gradients that reach the targets, or else the leaves and the tensors that retain.

        Each has memory of its own. Nothing is stored, so an error changes no tensor's `grad`.
        """
        targets = self.targets
        needed = None if targets is None else _leading_to(targets, (node for node, _ in seeds))
        pending: dict[Node, Any] = {}
        heap: list[tuple[int, Node]] = []
        found: dict[Node, Tensor] = {}
        needs: Edges = tuple([node for node, _ in seeds])
        grads: Sequence[Any] = [self.enter(seed) for _, seed in seeds]
        while True:
            for edge, grad in zip(needs, grads, strict=True):
                if edge is not None and grad is not None:
                    if edge in pending:
                        pending[edge] = self.add(pending[edge], grad)
                    else:
                        pending[edge] = grad
                        heappush(heap, (edge.order, edge))
            if not heap:
                return found
            node = heappop(heap)[1]
            grad, needs, hooks = pending.pop(node), node.edges, node.hooks
            if hooks is not None and hooks.on_gradient:
                grad = self.enter(_run_hooks(node, hooks, self.leave(grad)))
            if (
                node in targets
                if targets is not None
                else not needs or (hooks and hooks.retained_by)
            ):
                found[node] = self.leave(grad, last=not needs)
            if needed is not None:
                needs = tuple([edge if edge in needed else None for edge in needs])
            if type(node) is Operation and any(needs):
                grads = self.step(node, needs, grad)
            elif type(node) is Output:
                grads = ({node.position: grad},)
            else:
                needs = grads = ()

    def step(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        if node.saved is None:
            raise RuntimeError(
                f"{node.name()}: cannot go backward through this graph a second time, because the "
                "first pass freed its saved values; pass retain_graph=True to the first"
            )
        try:
            grads = self.vjp(node, needs, grad)
        except Overwritten as error:
            raise RuntimeError(f"{node.name()}: {error}") from None
        if node.rule.saves_tensors and not self.retain_graph:
            node.saved = node.call = None
        return grads

    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        if isinstance(grad, dict):
            grad = tuple(map(grad.get, range(len(node.outputs))))
        grads = node.rule.vjp(needs, grad, node.saved_with_history(self.ordinary), load_tensor)
        return [
            None if edge is None or g is None else fit(g, edge.shape, dtypes.FROM_NUMPY[edge.dtype])
            for edge, g in zip(needs, grads, strict=True)
        ]

    def add(self, total: Any, grad: Any) -> Any:
        if isinstance(grad, dict):  # The gradients of several results, by position.
            return total | {i: self.add(total[i], g) if i in total else g for i, g in grad.items()}
        return self.add_values(total, grad)

    def add_values(self, total: Any, grad: Any) -> Any:
        return total + grad

    def enter(self, grad: Tensor) -> Any:
        """A user's tensor as this pass holds gradients."""
        return grad

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        """A gradient as a tensor that a user may change. If `last`, the pass is done with it."""
        copy: Tensor = grad.contiguous()
        return copy.clone() if copy is grad else copy


class ArrayBackward(Backward):
    """The same pass on bare arrays, for when neither the tape nor a transform is watching."""

    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        rule = node.rule
        if rule.vjp_arrays is None:
            several = isinstance(grad, dict)
            tensors = {i: _as_tensor(g) for i, g in grad.items()} if several else _as_tensor(grad)
            return [g if g is None else self.enter(g) for g in super().vjp(node, needs, tensors)]
        if type(grad) is Buffer and not rule.takes_buffer:
            grad = grad.dense()
        return quiet().run(_vjp_on_arrays, node, needs, grad)

    def add_values(self, total: Any, grad: Any) -> Any:
        return quiet().run(operator.add, total, grad)

    def enter(self, grad: Tensor) -> Any:
        return grad._data.view()  # A view never passes for a fresh array.

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        if type(grad) is Buffer:
            return wrap(grad.dense() if last else grad.dense().copy())
        return wrap(np.array(grad, order="C"))


def _as_tensor(grad: Buffer | Array) -> Tensor:
    return wrap(grad.dense() if isinstance(grad, Buffer) else np.asarray(grad))


def _vjp_on_arrays(node: Any, needs: Edges, grad: Any) -> list[Any]:
    grads = [*node.rule.vjp_arrays(needs, grad, node.saved, load_array)]
    for position, edge in enumerate(needs):
        if edge is not None and (g := grads[position]) is not None:
            if g.shape != edge.shape:
                g = np.add.reduce(g, shapes.broadcast_dims(edge.shape, g.shape))
                g = g if g.shape == edge.shape else g.reshape(edge.shape)
            if g.dtype is not edge.dtype:
                g = (g if edge.dtype.kind == "c" else g.real).astype(edge.dtype)
            # A leaf can take over an array that the formula has just made.
            fresh = not edge.edges and type(g) is np.ndarray and g is not grad and g.base is None
            grads[position] = Buffer(g.shape, g) if fresh and g.flags.c_contiguous else g
    return grads


def _leading_to(targets: Collection[Node], roots: Iterable[Node]) -> set[Node | None]:
    """The targets, and the nodes between the roots and them."""
    oldest = max([target.order for target in targets], default=0)
    seen = {root.order: root for root in roots}
    stack = list(seen.values())
    while stack:
        for edge in stack.pop().edges:
            if edge is not None and edge.order < oldest and edge.order not in seen:
                seen[edge.order] = edge
                stack.append(edge)
    needed: set[Node | None] = set(targets)
    for order in sorted(seen, reverse=True):
        if not needed.isdisjoint(seen[order].edges):
            needed.add(seen[order])
    return needed


def _run_hooks(node: Node, hooks: Hooks, grad: Tensor) -> Tensor:
    for hook in list(hooks.on_gradient.values()):
        changed = hook(grad)
        if changed is None:
            continue
        if not isinstance(changed, Tensor):
            raise TypeError(f"a hook must return a tensor or None, got {type(changed).__name__}")
        if (changed._data.shape, changed._data.dtype) != (node.shape, node.dtype):
            raise RuntimeError(
                f"a hook returned {changed.dtype} of shape {changed._data.shape} for a gradient "
                f"that is {grad.dtype} of shape {node.shape}; it must keep both"
            )
        grad = changed
    return grad
