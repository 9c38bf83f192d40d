"""From a call of a primitive to nodes: a constant, native code, or else its NumPy kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualgrad.compiler.graph import WINDOWS, Graph, Node
from dualgrad.compiler.lowering.rules import RULES
from dualgrad.compiler.lowering.views import viewed
from dualgrad.core.aliasing import Chain
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive
from dualgrad.core.types import Array
from dualgrad.native.elementwise import CHECKS, NATIVE_DTYPES, is_native
from dualgrad.ops.families import Pointwise, View

#: Constant results up to this size are kept from the trace instead of being computed again.
FOLD_LIMIT = 1 << 14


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
        return graph.constant(result.copy())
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
    if isinstance(primitive.family, Pointwise) and is_native(
        primitive.name, args[-1].dtype, params
    ):
        node = graph.map(primitive.name, *args, params=params, dtype=result.dtype)
        if primitive.name in CHECKS:
            graph.effects.append(node)
        return node
    return None
