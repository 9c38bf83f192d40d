"""The reverse engine: walks a tape from its newest node to its oldest."""

from __future__ import annotations

import contextvars
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from dualgrad.autograd.buffer import Buffer, dense
from dualgrad.autograd.rule import Edges, Operation, Output
from dualgrad.autograd.saved import Overwritten, load_array, load_tensor
from dualgrad.core import dtypes, shapes
from dualgrad.core.modes import quiet
from dualgrad.core.node import Hooks, Node
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array, DType, Shape
from dualgrad.ops.reduction.kernels import reduce_array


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

    #: The node that is being worked on.
    current: Node

    def __init__(
        self, targets: Collection[Node] | None, retain_graph: bool, ordinary: bool = True
    ) -> None:
        self.targets, self.retain_graph, self.ordinary = targets, retain_graph, ordinary

    def run(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        """The gradients that reach the targets, or else the leaves and the tensors that retain.

        Each has memory of its own. Nothing is stored, so an error changes no tensor's `grad`.
        """
        try:
            return self.walk(seeds)
        except Overwritten as error:
            raise RuntimeError(f"{self.current.name()}: {error}") from None

    def walk(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        targets, vjp, frees = self.targets, self.vjp, not self.retain_graph
        needs: Edges = tuple([node for node, _ in seeds])
        needed = None if targets is None else _leading_to(targets, [node for node, _ in seeds])
        grads: Sequence[Any] = [self.enter(seed) for _, seed in seeds]
        pending: dict[Node, Any] = {}
        heap: list[tuple[int, Node]] = []
        found: dict[Node, Tensor] = {}
        while True:
            for position, edge in enumerate(needs):
                if edge is not None and (grad := grads[position]) is not None:
                    if edge not in pending:
                        pending[edge] = grad
                        heappush(heap, (edge.order, edge))
                    elif type(grad) is dict:
                        pending[edge] = _add_by_position(pending[edge], grad)
                    else:
                        pending[edge] = pending[edge] + grad
            if not heap:
                return found
            self.current = node = heappop(heap)[1]
            grad, needs, hooks = pending.pop(node), node.edges, node.hooks
            if hooks is not None and hooks.on_gradient:
                grad = self.enter(self.outside(_run_hooks, node, hooks, self.leave(grad)))
            is_kept = not needs or (hooks and hooks.retained_by)
            if is_kept if targets is None else node in targets:
                found[node] = self.leave(grad, not needs)
            if needed is not None:
                needs = tuple([edge if edge in needed else None for edge in needs])
                needs = needs if any(needs) else ()
            if type(node) is Operation and needs:
                if node.saved is None:
                    raise RuntimeError(
                        f"{node.name()}: cannot go backward through this graph a second time, as "
                        "the first pass freed its saved values; give the first retain_graph=True"
                    )
                grads = vjp(node, needs, grad)
                if frees and node.rule.saves_tensors:
                    node.saved = node.call = None
            elif type(node) is Output:
                grads = ({node.position: grad},)

    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        if isinstance(grad, dict):
            grad = tuple(map(grad.get, range(len(node.outputs))))
        grads = node.rule.vjp(needs, grad, node.saved_with_history(self.ordinary), load_tensor)
        return [
            None if edge is None or g is None else fit(g, edge.shape, dtypes.FROM_NUMPY[edge.dtype])
            for edge, g in zip(needs, grads, strict=True)
        ]

    def outside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call something that may reach the user's code."""
        return function(*args)

    def enter(self, grad: Tensor) -> Any:
        """A user's tensor as this pass holds gradients."""
        return grad

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        """A gradient as a tensor that a user may change. If `last`, the pass is done with it."""
        copy: Tensor = grad.contiguous()
        return copy.clone() if copy is grad else copy


class ArrayBackward(Backward):
    """The same pass on bare arrays, for when neither the tape nor a transform is watching."""

    def run(self, seeds: Sequence[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        self._context = contextvars.copy_context()
        return quiet().run(super().run, seeds)

    def outside(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._context.run(function, *args)

    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        rule = node.rule
        if rule.vjp_arrays is None:
            several = isinstance(grad, dict)
            tensors = {i: wrap(dense(g)) for i, g in grad.items()} if several else wrap(dense(grad))
            found = self.outside(super().vjp, node, needs, tensors)
            return [g if g is None else self.enter(g) for g in found]
        if type(grad) is Buffer and not rule.takes_buffer:
            grad = grad.dense()
        grads = [*rule.vjp_arrays(needs, grad, node.saved, load_array)]
        for position, edge in enumerate(needs):
            if edge is not None and (g := grads[position]) is not None:
                if g.shape != edge.shape:
                    g = grads[position] = _summed(g, edge.shape)
                if g.dtype is not edge.dtype:
                    g = g if edge.dtype.kind == "c" else dtypes.real_part(g)
                    g = grads[position] = g.astype(edge.dtype)
                # A leaf can take over an array that the formula has just made.
                fresh = (
                    not edge.edges and type(g) is np.ndarray and g is not grad and g.base is None
                )
                if fresh and g.flags.c_contiguous:
                    grads[position] = Buffer(g.shape, g)
        return grads

    def enter(self, grad: Tensor) -> Any:
        return grad._data.view()  # A view never passes for a fresh array.

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        if type(grad) is Buffer:
            return wrap(grad.dense() if last else grad.dense().copy())
        return wrap(np.array(grad, order="C"))


_broadcast_dims = functools.lru_cache(256)(shapes.broadcast_dims)


def _summed(grad: Array, shape: Shape) -> Array:
    dims, wider = _broadcast_dims(shape, grad.shape), dtypes.WIDER.get(grad.dtype)
    total = (
        np.add.reduce(grad, dims, wider)
        if wider is not None
        else reduce_array(np.add, grad, dims, False)
    )
    return total if total.shape == shape else total.reshape(shape)


def _add_by_position(total: dict[int, Any], grads: dict[int, Any]) -> dict[int, Any]:
    """Add up the gradients of a primitive's several results."""
    return total | {i: total[i] + grad if i in total else grad for i, grad in grads.items()}


def _leading_to(targets: Collection[Node], roots: list[Node]) -> set[Node | None] | None:
    """The targets, and the nodes between the roots and them. None if that is every node."""
    oldest = max([target.order for target in targets], default=0)
    seen, reached, strays = set(roots), list(dict.fromkeys(roots)), False
    for node in reached:
        if node.order >= oldest or not node.edges:
            strays = strays or node not in targets or bool(node.edges)
            continue
        for edge in node.edges:
            if edge is not None and edge not in seen:
                seen.add(edge)
                reached.append(edge)
    if not strays:
        return None
    needed: set[Node | None] = set(targets)
    for node in sorted(reached, key=operator.attrgetter("order"), reverse=True):
        if not needed.isdisjoint(node.edges):
            needed.add(node)
    return needed


def _run_hooks(node: Node, hooks: Hooks, grad: Tensor) -> Tensor:
    for hook in list(hooks.on_gradient.values()):
        changed = hook(grad)
        if changed is None:
            continue
        if not isinstance(changed, Tensor):
            raise TypeError(f"a hook must return a tensor or None, got {type(changed).__name__}")
        if (changed.shape, changed.dtype.numpy) != (node.shape, node.dtype):
            raise RuntimeError(
                f"a hook returned {changed.dtype} of shape {tuple(changed.shape)} for a gradient "
                f"that is {grad.dtype} of shape {node.shape}; it must keep both"
            )
        grad = changed
    return grad
