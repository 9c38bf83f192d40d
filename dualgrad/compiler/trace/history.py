"""Gives a compiled call's results the tape that an eager call would have recorded.

The tape of the traced call is the template. The program also outputs what that tape saved, and each
call makes a copy of the nodes around those arrays.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from dualgrad.autograd.call import Call
from dualgrad.autograd.rule import Operation, Output, Rule
from dualgrad.autograd.saved import save
from dualgrad.compiler.trace.tracer import Tracer
from dualgrad.core.node import Node, next_order
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array


class _Saved(NamedTuple):
    #: Its position among the tensors that a call supplies, and its node's among the nodes.
    tensor: int
    node: int | None


class _Template(NamedTuple):
    #: None for an `Output`.
    rule: Rule | None
    edges: list[int | None]
    #: None if it has been freed; an `Output`'s position.
    saved: Any
    shape: Any
    dtype: Any
    #: How many results a primitive with several has.
    results: int = 0


#: Stands for an `Output` that nothing uses, which the engine makes again if it needs it.
_DEAD: Any = weakref.ref(set())


def _is_saved(value: Any) -> bool:
    return type(value) is tuple and len(value) == 5 and type(value[1]) is Storage


def _saved_in(value: Any) -> list[Any]:
    if _is_saved(value):
        return [value]
    return [x for item in value for x in _saved_in(item)] if type(value) is tuple else []


def _is_spent(node: Node) -> bool:
    """Whether going backward through a node can only raise."""
    if not isinstance(node, Operation):
        return False
    return node.saved is None or not all(x[1].holds(x[2]) for x in _saved_in(node.saved))


class History:
    """`history(nodes of the inputs, saved tensors)` makes the nodes of the results."""

    def __init__(self, tracer: Tracer, roots: Sequence[Node], inputs: Sequence[Node]) -> None:
        outside = {node: i for i, node in enumerate(inputs)}
        edges: dict[Node, Sequence[Node | None]] = {}
        stack = [root for root in roots if root not in outside]
        while stack:
            node = stack.pop()
            if node not in edges:
                # What lies behind a spent node cannot be reached, so it need not be copied.
                edges[node] = _inputs_behind(node, outside) if _is_spent(node) else node.edges
                stack += [edge for edge in edges[node] if edge and edge not in outside]
        nodes = sorted(edges, key=lambda node: -node.order)
        self._numbers = outside | {node: len(inputs) + i for i, node in enumerate(nodes)}
        #: The arrays that each call has to supply as tensors.
        self.arrays: list[Array] = []
        self.templates = [self._template(tracer, node, edges[node]) for node in nodes]
        self.roots = [self._numbers[root] for root in roots]
        del self._numbers

    def _template(self, tracer: Tracer, node: Node, edges: Sequence[Node | None]) -> _Template:
        numbers = [self._numbers[edge] if edge else None for edge in edges]
        if tracer.is_older(node):
            tracer.untraceable("a result with a history that cannot be guarded")
        if not isinstance(node, Operation):
            return _Template(None, numbers, getattr(node, "position", None), node.shape, node.dtype)
        spent = _is_spent(node)
        if isinstance(node.rule.primitive, Call) and not spent:
            tracer.untraceable("a result that a custom Function will have to differentiate")
        saved = None if spent else self._with_places(node.saved)
        results = len(node.outputs) if node.rule.primitive.multiple else 0
        return _Template(node.rule, numbers, saved, node.shape, node.dtype, results)

    def _with_places(self, value: Any) -> Any:
        if _is_saved(value):
            self.arrays.append(value[0])
            return _Saved(len(self.arrays) - 1, self._numbers.get(value[3]))
        return tuple(map(self._with_places, value)) if _saved_in(value) else value

    def __call__(self, inputs: Sequence[Node], tensors: Sequence[Tensor]) -> list[Node]:
        nodes = list(inputs)
        for rule, numbers, saved, shape, dtype, results in self.templates:
            edges = tuple([None if number is None else nodes[number] for number in numbers])
            saved = _filled(saved, tensors, nodes)
            node = Operation(rule, edges, saved) if rule else _plain_node(edges, saved)
            node.shape, node.dtype = shape, dtype
            if results and isinstance(node, Operation):
                node.outputs = [_DEAD] * results
            nodes.append(node)
        return [nodes[root] for root in self.roots]


def _filled(value: Any, tensors: Sequence[Tensor], nodes: list[Node]) -> Any:
    if type(value) is _Saved:
        node = None if value.node is None else nodes[value.node]
        return (*save(tensors[value.tensor])[:3], node, None)
    return tuple([_filled(x, tensors, nodes) for x in value]) if type(value) is tuple else value


def _plain_node(edges: Any, position: int | None) -> Node:
    """An `Output`, or a leaf that the function made and that nobody can ask for a gradient."""
    node = object.__new__(Node if position is None else Output)
    node.edges, node.order, node.hooks = edges, next_order(), None
    if isinstance(node, Output) and position is not None:
        node.position, edges[0].outputs[position] = position, weakref.ref(node)
    return node


def _inputs_behind(node: Node, inputs: dict[Node, int]) -> list[Node | None]:
    seen, stack = {node}, [node]
    while stack:
        fresh = {edge for edge in stack.pop().edges if edge} - seen
        seen |= fresh
        stack += fresh - inputs.keys()
    return [each for each in inputs if each in seen]
