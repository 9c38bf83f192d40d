"""Reverse mode as a level: a tape of its own, beside the ordinary one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from dualgrad.autograd.engine import Backward
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import Interpreter, current_mode, set_mode
from dualgrad.core.node import Leaf, Node
from dualgrad.core.primitive import Params, Primitive, results_of
from dualgrad.core.tensor import Tensor, tag, tag_of, twin


class Tape(Interpreter):
    """Records what is computed from the tensors that it watches, even under an outer `no_grad`."""

    name = "func.grad or func.vjp"
    records = True

    def __enter__(self) -> Self:
        self._grad_outside = current_mode().grad
        super().__enter__()
        set_mode(self.mode(True, False, current_mode().beneath))
        return self

    def __exit__(self, *error: object) -> None:
        set_mode(current_mode().with_grad(self._grad_outside))
        super().__exit__(*error)

    def grad_below(self, grad: bool) -> bool:
        return grad and self._grad_outside

    def watch(self, tensor: Tensor) -> Tensor:
        """The tensor as a leaf of this tape."""
        leaf = twin(refresh(tensor))
        tag(leaf, self, Leaf(leaf))
        return leaf

    def node_of(self, tensor: Tensor) -> Node | None:
        """Where a tensor is on this tape. Ask while the level is active."""
        node: Node | None = tag_of(refresh(tensor), self)
        return node

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        result = primitive.bind(operands, params)
        if grad and primitive.differentiable:
            edges = tuple([tag_of(operand, self) for operand in operands])
            if any(edges):
                nodes = primitive.rule.nodes(edges, operands, params, result)
                for each, node in zip(results_of(result), nodes, strict=True):
                    if node is not None:
                        tag(each, self, node)
        return result


def pull_back(
    outputs: Sequence[Node | None],
    cotangents: Sequence[Tensor | None],
    inputs: Sequence[Node | None],
    retain_graph: bool = False,
) -> list[Tensor | None]:
    """The gradients at the leaves of a finished `Tape`; None where none arrives."""
    roots, seeds = [], []
    for node, seed in zip(outputs, cotangents, strict=True):
        if node is not None and seed is not None:
            roots.append(node)
            seeds.append(seed)
    found = Backward(None, retain_graph, ordinary=False).run(roots, seeds)
    return [found.get(node) if node else None for node in inputs]
