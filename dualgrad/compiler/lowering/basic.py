"""Rules for reductions, copies and indexing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.graph import Graph, Node, layout_of, squeezed
from dualgrad.compiler.lowering.rules import RULES, Rule, rule
from dualgrad.compiler.lowering.views import affine_map, viewed
from dualgrad.core import shapes
from dualgrad.core.aliasing import Chain
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.types import Shape

#: The views that change the dtype, which an index map cannot.
_RETYPING = ("reinterpret", "view_as_real", "view_as_complex")


@rule("iota")
def _iota(graph: Graph, shape: Shape, size: int) -> Node:
    return graph.node("iota", (), (), shape, np.dtype(np.int64))


def _reduction(name: str) -> Rule:
    def reduce(graph: Graph, shape: Shape, input: Node, dims: Any, keepdim: bool) -> Node:
        return graph.reshape(graph.reduce(name, input, dims), shape)

    return reduce


RULES.update(sum=_reduction("add"), amax=_reduction("maximum"), amin=_reduction("minimum"))


@rule("count_nonzero")
def _count_nonzero(graph: Graph, shape: Shape, input: Node, dims: Any, keepdim: bool) -> Node:
    flags = graph.map("cast", input, dtype=np.dtype(bool))
    ones = graph.map("cast", flags, dtype=np.dtype(np.int64))
    return graph.reshape(graph.reduce("add", ones, dims), shape)


@rule("nansum")
def _nansum(graph: Graph, shape: Shape, input: Node, dims: Any, keepdim: bool) -> Node:
    counts = graph.map("eq", input, input, dtype=np.dtype(bool))
    terms = graph.map("where", counts, input, graph.fill(0, (), input.dtype))
    return graph.reshape(graph.reduce("add", terms, dims), shape)


def _position(name: str) -> Rule:
    def find(graph: Graph, shape: Shape, input: Node, dim: int, keepdim: bool) -> Node:
        """The least index at which the extreme value, or a NaN, stands."""
        count, flag = input.shape[dim], np.dtype(bool)
        best = graph.map("eq", input, graph.reduce(name, input, [dim]), dtype=flag)
        found = graph.map("bitwise_or", best, graph.map("ne", input, input, dtype=flag))
        index = graph.node("iota", (), (), (count,), np.dtype(np.int32 if count < 2**31 else int))
        everywhere = graph.take_dims(index, input.shape, [dim])
        candidates = graph.map("where", found, everywhere, graph.fill(count, (), index.dtype))
        first = graph.reduce("minimum", candidates, [dim])
        return graph.reshape(graph.map("cast", first, dtype=np.dtype(np.int64)), shape)

    return find


RULES.update(argmax=_position("maximum"), argmin=_position("minimum"))


@rule("cat")
def _cat(graph: Graph, shape: Shape, parts: Sequence[Node], dim: int) -> Node:
    return graph.cat(parts, dim)


@rule("embed")
def _embed(graph: Graph, shape: Shape, input: Node, _: Shape, key: Any) -> Node | None:
    subscript = PRIMITIVES["subscript"]
    part, starts, matrix = affine_map(subscript, shape, (key,))
    sizes = [
        max([n for n, c in zip(part, row, strict=True) if c == 1], default=1) for row in matrix
    ]
    partial = [dim for dim, size in enumerate(sizes) if size != shape[dim]]
    is_slab = len(partial) == 1 and squeezed(tuple(sizes)) == squeezed(part)
    if not is_slab or 4 * input.size < math.prod(shape):
        zeros = graph.fill(0, shape, input.dtype)
        return _view_scatter(graph, shape, zeros, input, ((subscript, (key,)),))
    (dim,) = partial
    margins = (starts[dim], shape[dim] - starts[dim] - sizes[dim])
    before, after = (graph.fill(0, shapes.resized(shape, dim, n), input.dtype) for n in margins)
    return graph.cat([before, graph.reshape(input, tuple(sizes)), after], dim)


@rule("view_scatter")
def _view_scatter(
    graph: Graph, shape: Shape, base: Node, values: Node, chain: Chain
) -> Node | None:
    if any(step.name in _RETYPING for step, _ in chain):
        return None
    whole = graph.node("array", (), (), shape, base.dtype, unique=True)
    window = layout_of(viewed(graph, whole, chain))
    if window.root is not whole:
        return None
    return graph.update(base, values, window.offset, window.strides)


@rule("add")
def _add(graph: Graph, shape: Shape, input: Node, other: Node) -> Node:
    """Adding a small patch in zeros updates just the patch, as the eager engine does."""
    for total, patch in ((input, other), (other, input)):
        if patch.op == "update" and patch.args[0].is_fill(0) and total.shape == patch.shape:
            values, (offset, strides) = patch.args[1], patch.params
            flat = graph.reshape(total, (total.size,))
            part = graph.view(flat, values.shape, [offset], (strides,))
            return graph.update(total, graph.map("add", part, values), offset, strides)
    return graph.map("add", input, other)


@rule("take_along")
def _take_along(graph: Graph, shape: Shape, input: Node, index: Node, dim: int) -> Node:
    whole = graph.expand(input, shapes.resized(shape, dim, input.shape[dim]))
    return graph.node("gather", [whole, graph.expand(index, shape)], (dim,), shape, input.dtype)


def _scatter(combine: str | None) -> Rule:
    def scatter(
        graph: Graph, shape: Shape, input: Node, index: Node, values: Node, dim: int
    ) -> Node:
        picked = shapes.resized(shape, dim, index.shape[dim])
        args = [input, graph.expand(index, picked), graph.expand(values, picked)]
        return graph.node("scatter", args, (combine, dim), shape, input.dtype)

    return scatter


RULES.update(put_along=_scatter(None), add_along=_scatter("add"))


@rule("euclidean_norm")
def _euclidean_norm(graph: Graph, shape: Shape, input: Node, dims: Any, keepdim: bool) -> Node:
    """Dividing by the largest element first keeps the squares in range."""
    info = np.finfo(input.dtype)
    low, high = (graph.fill(float(limit), (), input.dtype) for limit in (info.tiny, info.max))
    largest = graph.reduce("maximum", graph.map("abs", input), dims)
    scale = graph.map("minimum", graph.map("maximum", largest, low), high)
    squares = graph.map("square", graph.map("true_divide", input, scale))
    root = graph.map("sqrt", graph.reduce("add", squares, dims))
    return graph.reshape(graph.map("mul", root, scale), shape)
