"""The reverse engine: walks a tape from its newest node to its oldest."""

from __future__ import annotations

import contextvars
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush, heapreplace
from typing import Any

import numpy as np

from dualgrad.autograd.buffer import Buffer, dense
from dualgrad.autograd.rule import Edges, Operation, Output
from dualgrad.autograd.saved import Overwritten, load_array, load_tensor
from dualgrad.core import dtypes, shapes
from dualgrad.core.modes import quiet
from dualgrad.core.node import Hooks, Node
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array, DType, Shape
from dualgrad.native.copies import copied
from dualgrad.ops.reduction.kernels import reduce_array

_ORDER = operator.attrgetter("order")
_ADD: Any = PRIMITIVES["add"].fused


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

    on_arrays = False
    add: Callable[[Any, Any], Any] = staticmethod(operator.add)

    def __init__(
        self, targets: Collection[Node] | None, retain_graph: bool, ordinary: bool = True
    ) -> None:
        self.targets, self.retain_graph, self.ordinary = targets, retain_graph, ordinary

    def run(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> dict[Node, Tensor]:
        """The gradients that reach the targets, or else the leaves and the tensors that retain.

        Each has memory of its own. Nothing is stored, so an error changes no tensor's `grad`.
        """
        targets, on_arrays, frees = self.targets, self.on_arrays, not self.retain_graph
        add, needed = self.add, None if targets is None else _leading_to(targets, roots)
        needs: Edges = tuple(roots)
        grads: Sequence[Any] = [*map(self.enter, seeds)]
        found: dict[Node, Tensor] = {}
        #: The gradient so far of each node that has one. Those that are not leaves wait their turn
        #: in a heap, which one that has just been reached skips if it is the next anyway.
        pending: dict[Node, Any] = {}
        heap: list[tuple[int, Node]] = []
        while True:
            position, node = -1, None
            for edge in needs:
                position += 1
                if edge is None or (grad := grads[position]) is None:
                    continue
                if on_arrays and (grad.shape != edge.shape or grad.dtype is not edge.dtype):
                    grad = _fit_array(grad, edge)
                if edge in pending:
                    pending[edge] = add(pending[edge], grad)
                    continue
                pending[edge] = grad
                if not edge.edges:
                    continue
                if node is None:
                    node = edge
                else:
                    heappush(heap, (edge.order, edge))
            if node is None:
                if not heap:
                    break
                node = heappop(heap)[1]
            elif heap and heap[0][0] < node.order:
                node = heapreplace(heap, (node.order, node))[1]
            grad, needs = pending.pop(node), node.edges
            if node.hooks is not None or (targets is not None and node in targets):
                grad = self._arrive(node, grad, found)
            if needed is not None and not needed.issuperset(needs):
                needs = tuple([edge if edge in needed else None for edge in needs])
                needs = needs if any(needs) else ()
            if type(node) is Operation and needs:
                rule, saved = node.rule, node.saved
                if saved is None:
                    raise RuntimeError(
                        f"{node.name()}: cannot go backward through this graph a second time, as "
                        "the first pass freed its saved values; give the first retain_graph=True"
                    )
                try:
                    if on_arrays and (vjp := rule.vjp_arrays) is not None:
                        if type(grad) is Buffer and not rule.takes_buffer:
                            grad = grad.dense()
                        grads = vjp(needs, grad, saved, load_array)
                    else:
                        grads = self.vjp(node, needs, grad)
                except Overwritten as error:
                    raise RuntimeError(f"{node.name()}: {error}") from None
                if frees and rule.saves_tensors:
                    node.saved = node.call = None
            elif type(node) is Output and needs:
                # The gradients of several results gather in a dict, by position.
                call, needs = node.edges[0], ()
                assert call is not None
                if call not in pending:
                    pending[call] = {}
                    heappush(heap, (call.order, call))
                parts, place = pending[call], node.position
                parts[place] = add(parts[place], grad) if place in parts else grad
        for leaf in sorted(pending, key=_ORDER):
            if leaf.hooks is not None:
                self._arrive(leaf, pending.pop(leaf), found)
            elif targets is None or leaf in targets:
                found[leaf] = self.leave(pending.pop(leaf), True)
        return found

    def _arrive(self, node: Node, grad: Any, found: dict[Node, Tensor]) -> Any:
        """Show a complete gradient to the node's hooks, and keep it if it is wanted."""
        hooks, is_leaf = node.hooks, not node.edges
        if hooks is not None and hooks.on_gradient:
            grad = self.enter(self.outside(_run_hooks, node, hooks, self.leave(grad)))
        is_kept = is_leaf or (hooks and hooks.retained_by)
        if is_kept if self.targets is None else node in self.targets:
            found[node] = self.leave(grad, is_leaf)
        return grad

    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        """One step by the formulas on tensors."""
        if type(grad) is dict:
            grad = tuple(map(grad.get, range(len(node.outputs))))
        saved: Any = node.saved
        if saved[0] is not None and self.ordinary:
            saved = node.saved_with_history()
        grads, position = [*node.rule.vjp(needs, grad, saved, load_tensor)], -1
        for edge in needs:
            position += 1
            if edge is None:
                grads[position] = None
            elif (g := grads[position]) is not None and (
                g._data.shape != edge.shape or g._data.dtype is not edge.dtype
            ):
                grads[position] = fit(g, edge.shape, dtypes.FROM_NUMPY[edge.dtype])
        return grads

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

    on_arrays = True

    def run(self, roots: Sequence[Node], seeds: Sequence[Tensor]) -> dict[Node, Tensor]:
        self._context = contextvars.copy_context()
        self._given_away: set[int] = set()
        return quiet().run(Backward.run, self, roots, seeds)

    @staticmethod
    def add(total: Any, grad: Any) -> Any:
        if type(total) is not np.ndarray or (result := _ADD.run(total, grad)) is None:
            return total + grad
        return result

    def outside(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._context.run(function, *args)

    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        several = type(grad) is dict
        tensors = {i: wrap(dense(g)) for i, g in grad.items()} if several else wrap(dense(grad))
        found = self.outside(super().vjp, node, needs, tensors)
        return [g if g is None else self.enter(g) for g in found]

    def enter(self, grad: Tensor) -> Any:
        return grad._data.view()  # A view never passes for a fresh array.

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        """One leaf can take over an array that the pass has made."""
        array = grad if type(grad) is np.ndarray else dense(grad)
        is_fresh = last and array.base is None and id(array) not in self._given_away
        if not (is_fresh and array.flags.c_contiguous):
            return wrap(copied(array))
        self._given_away.add(id(array))
        return wrap(array)


_broadcast_dims = functools.lru_cache(256)(shapes.broadcast_dims)


def _fit_array(grad: Array, edge: Node) -> Array:
    """`fit`, on arrays."""
    if grad.shape != edge.shape:
        dims, wider = _broadcast_dims(edge.shape, grad.shape), dtypes.WIDER.get(grad.dtype)
        keepdim = grad.ndim == len(edge.shape)
        grad = reduce_array(np.add, grad if wider is None else grad.astype(wider), dims, keepdim)
        grad = grad if grad.shape == edge.shape else grad.reshape(edge.shape)
    if grad.dtype is edge.dtype:
        return grad
    return (grad if edge.dtype.kind == "c" else dtypes.real_part(grad)).astype(edge.dtype)


def _leading_to(targets: Collection[Node], roots: Sequence[Node]) -> set[Node | None] | None:
    """The targets, and the nodes between the roots and them. None if that is every node."""
    oldest, seen, strays = max(map(_ORDER, targets)), set(roots), False
    reached = [*seen]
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
    for node in sorted(reached, key=_ORDER, reverse=True):
        if not needed.isdisjoint(node.edges):
            needed.add(node)
    needed.add(None)  # So that a node whose edges are all needed or absent is left as it is.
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
