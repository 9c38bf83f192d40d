"""Views as index maps."""

from __future__ import annotations

import numpy as np

from dualgrad.compiler.graph import Graph, Matrix, Node
from dualgrad.core.aliasing import Chain
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.storage import address
from dualgrad.core.types import Shape


def affine_map(view: Primitive, shape: Shape, params: Params) -> tuple[Shape, list[int], Matrix]:
    """Read a view's index map off its kernel, by giving one dimension at a time a stride of 1."""
    memory = np.zeros(max(shape, default=0) + 1, np.int8)
    results = [
        view.kernel(np.ndarray(shape, np.int8, memory, 0, strides), *params)
        for strides in [*np.eye(len(shape), dtype=int).tolist(), [0] * len(shape)]
    ]
    offsets = [address(result) - address(memory) for result in results[:-1]]
    return results[-1].shape, offsets, tuple([result.strides for result in results[:-1]])


def viewed(graph: Graph, node: Node, chain: Chain) -> Node:
    """The view that `chain` takes of a node. Its steps must keep the dtype."""
    for step, params in chain:
        if step.name == "reshape":
            node = graph.reshape(node, *params)
        else:
            node = graph.view(node, *affine_map(step, node.shape, params))
    return node
