"""Rules for matrix products."""

from __future__ import annotations

import math

from dualgrad.compiler.graph import Graph, Node
from dualgrad.compiler.lowering.rules import rule
from dualgrad.core.shapes import as_matrix
from dualgrad.core.types import Shape


def contract(graph: Graph, left: Node, right: Node, batch: int, rows: int) -> Node:
    """[batch, rows, depth] by [batch, depth, columns], given the counts of batch and row dims."""
    outer, depth, columns = left.shape[: batch + rows], left.shape[batch + rows :], right.shape[-1]
    shape = (*outer, columns)
    if left.dtype.kind == "f" and min(math.prod(outer[batch:]), math.prod(depth), columns - 1) > 1:
        return graph.node("contract", [left, right], (batch, rows), shape, left.dtype)
    # Too thin for register tiles. As a sum of products it fuses with its neighbours.
    box, summed = (*left.shape, columns), range(len(outer), len(left.shape))
    left = graph.take_dims(left, box, range(len(left.shape)))
    right = graph.take_dims(right, box, [*range(batch), *summed, len(box) - 1])
    return graph.reshape(graph.reduce("add", graph.map("mul", left, right), summed), shape)


@rule("matmul")
def _matmul(graph: Graph, shape: Shape, input: Node, other: Node) -> Node:
    if len(input.shape) > len(other.shape) == 2:
        rows = graph.reshape(input, as_matrix(input.shape))
        return graph.reshape(contract(graph, rows, other, 0, 1), shape)
    left, right = (graph.expand(x, (*shape[:-2], *x.shape[-2:])) for x in (input, other))
    return contract(graph, left, right, len(shape) - 2, 1)


@rule("matmul_transposed")
def _matmul_transposed(graph: Graph, shape: Shape, input: Node, other: Node) -> Node | None:
    last = len(other.shape) - 1
    return _matmul(graph, shape, input, graph.permute(other, [*range(last - 1), last, last - 1]))
