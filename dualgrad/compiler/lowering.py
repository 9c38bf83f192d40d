"""Primitives as nodes of the graph. One that has no rule here runs its NumPy kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.graph import WINDOWS, Graph, Matrix, Node, layout_of, squeezed
from dualgrad.compiler.native.elementwise import CHECKS, NATIVE_DTYPES, is_native
from dualgrad.core import shapes
from dualgrad.core.aliasing import Chain
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive
from dualgrad.core.storage import address
from dualgrad.core.types import Array, Shape
from dualgrad.ops.families import Pointwise, View

#: Constant results up to this size are kept from the trace instead of being computed again.
FOLD_LIMIT = 1 << 14

# A rule gets the graph, the result's shape, the operands and the parameters. None declines.
Rule = Callable[..., Node | None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def lower(
    graph: Graph, primitive: Primitive, args: Sequence[Node], params: Params, result: Any
) -> list[Node]:
    """The nodes for one call, given the arrays that it returned while it was traced."""
    if primitive.multiple:
        call = _external(graph, primitive, args, params, result[0])
        return [graph.node("result", [call], (i,), x.shape, x.dtype) for i, x in enumerate(result)]
    node = None if primitive.family.has_effect else _folded(graph, primitive, args, result)
    return [node or lower_like(graph, primitive, params, args, result)]


def lower_like(
    graph: Graph, primitive: Primitive, params: Params, args: Sequence[Node], like: Array | Node
) -> Node:
    """The node for a call whose result has the shape and dtype of `like`."""
    has_elements = like.size and (all(arg.size for arg in args) or primitive.variadic)
    node = _native(graph, primitive, args, params, like) if has_elements else None
    node = node or _external(graph, primitive, args, params, like)
    assert (node.shape, node.dtype) == (like.shape, like.dtype), primitive
    return node


def written(graph: Graph, base: Node, values: Node, chain: Chain) -> Node:
    """`base` after `values` were written into the view that `chain` takes of it."""
    if not values.size:
        return base
    if all(step.name == "reshape" for step, _ in chain):
        return graph.reshape(values, base.shape)
    return lower_like(graph, PRIMITIVES["view_scatter"], (chain,), [base, values], base)


def _external(
    graph: Graph, primitive: Primitive, args: Sequence[Node], params: Params, like: Array | Node
) -> Node:
    effect = primitive.family.has_effect
    node = graph.node("external", args, (primitive, params), like.shape, like.dtype, unique=effect)
    if effect:
        graph.effects.append(node)
    return node


def _folded(graph: Graph, primitive: Primitive, args: Sequence[Node], result: Array) -> Node | None:
    if not result.size:
        return graph.fill(0, result.shape, result.dtype)
    if primitive.name == "iota" or not all(map(_is_constant, args)):
        return None
    uniform = all(arg.op == "fill" for arg in args) and isinstance(primitive.family, Pointwise)
    if uniform or primitive.name == "full" or result.size == 1:
        return graph.fill(result.flat[0].item(), result.shape, result.dtype)
    # A view or a loop over an index costs less than loading its result would.
    cheap = primitive.family.aliases or any(arg.op == "iota" for arg in args)
    if primitive.name == "constant" or (result.size <= FOLD_LIMIT and not cheap):
        return graph.node("array", (), (result.copy(),), result.shape, result.dtype)
    return None


def _is_constant(node: Node) -> bool:
    while node.op in WINDOWS:
        node = node.args[0]
    return node.op in ("fill", "array", "iota")


def _native(
    graph: Graph, primitive: Primitive, args: Sequence[Node], params: Params, result: Array | Node
) -> Node | None:
    if primitive.name == "clone":
        return args[0]
    if isinstance(primitive.family, View):
        same = args[0].dtype == result.dtype
        return viewed(graph, args[0], ((primitive, params),)) if same else None
    if not all(x.dtype in NATIVE_DTYPES for x in (*args, result)):
        return None
    if primitive.name in RULES:
        operands = (args,) if primitive.variadic else args
        return RULES[primitive.name](graph, result.shape, *operands, *params)
    if isinstance(primitive.family, Pointwise) and is_native(primitive.name, args[-1].dtype):
        node = graph.map(primitive.name, *args, params=params, dtype=result.dtype)
        if primitive.name in CHECKS:
            graph.effects.append(node)
        return node
    return None


def _affine_map(view: Primitive, shape: Shape, params: Params) -> tuple[Shape, list[int], Matrix]:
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
            node = graph.view(node, *_affine_map(step, node.shape, params))
    return node


@rule("iota")
def _iota(graph: Graph, shape: Shape, size: int) -> Node:
    return graph.node("iota", (), (), shape, np.dtype(np.int64))


def _reduction(name: str) -> Rule:
    def reduce(graph: Graph, shape: Shape, input: Node, dims: Any, keepdim: bool) -> Node:
        return graph.reshape(graph.reduce(name, input, dims), shape)

    return reduce


RULES.update(sum=_reduction("add"), amax=_reduction("maximum"), amin=_reduction("minimum"))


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
    part, starts, matrix = _affine_map(subscript, shape, (key,))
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
    if any(getattr(step.family, "inverse", None) and step.name != "reshape" for step, _ in chain):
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


@rule("matmul")
def matmul(graph: Graph, shape: Shape, input: Node, other: Node) -> Node:
    *batch, rows, columns = shape
    depth, count = input.shape[-1], len(batch)
    left = graph.expand(input, (*batch, rows, depth))
    right = graph.expand(other, (*batch, depth, columns))
    if input.dtype.kind == "f" and rows > 1 and columns > 2 and depth > 1:
        return graph.node("contract", [left, right], (count, 1), shape, input.dtype)
    # Too thin for register tiles. As a sum of products it fuses with its neighbours.
    box = (*batch, rows, depth, columns)
    left = graph.take_dims(left, box, range(count + 2))
    right = graph.take_dims(right, box, [*range(count), count + 1, count + 2])
    return graph.reshape(graph.reduce("add", graph.map("mul", left, right), [count + 1]), shape)


@rule("matmul_transposed")
def _matmul_transposed(graph: Graph, shape: Shape, input: Node, other: Node) -> Node | None:
    last = len(other.shape) - 1
    return matmul(graph, shape, input, graph.permute(other, [*range(last - 1), last, last - 1]))
