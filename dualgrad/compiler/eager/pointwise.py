"""The kernel of a pointwise function, for any number of elements."""

from __future__ import annotations

from collections.abc import Sequence

from dualgrad.compiler.graph import Node, reachable
from dualgrad.native.elementwise import FUNCTIONS, cast, cost_of
from dualgrad.native.ir import Value, scalar_of
from dualgrad.native.kernel import Kernel, Target


def _is_pointwise(node: Node) -> bool:
    if node.op == "view":  # Only a number, repeated.
        return not node.args[0].shape
    return node.op in ("input", "map", "fill") or (node.op == "array" and not node.shape)


def computed(code: Kernel, node: Node, args: Sequence[Value]) -> Value:
    """The value of a pointwise node that is not an input."""
    kind = scalar_of(node.dtype)
    if not args:
        return code.constant(kind, node.params[0] if node.op == "fill" else node.params[0].item())
    if node.op == "view" or node.params[0] in ("copy", "cast"):
        return cast(args[0], kind)
    return FUNCTIONS[node.params[0]][1](*args, *node.params[1:])


def emit_map(
    inputs: Sequence[Node], outputs: Sequence[Node], checks: Sequence[Node], target: Target
) -> tuple[Kernel, int] | None:
    """A kernel whose buffers are the inputs and the outputs, and the elements in one of its units.

    An input without dimensions is one number for all elements. None if a node is not pointwise.
    """
    nodes = reachable([*outputs, *checks])
    if not all(map(_is_pointwise, nodes)):
        return None
    names = [node.params[0] for node in nodes if node.op == "map"]
    code, work = Kernel(), sum(map(cost_of, names))
    native = min(target.lanes(scalar_of(node.dtype)) for node in nodes)
    # Several registers at once hide the latency of a chain of dependent instructions.
    lanes = native * (1 if work > 120 else 4 if work >= 20 else 2)
    code.cycles = (work + 2 * len(inputs) + 2 * len(outputs)) * lanes / native / 2
    buffers = [code.table.word(i, "ptr") for i in range(len(inputs) + len(outputs))]
    sources = dict(zip(inputs, buffers, strict=False))

    def compute(node: Node, values: dict[Node, Value], at: Value | int) -> Value:
        kind, args = scalar_of(node.dtype), [values[arg] for arg in node.args]
        if node.op == "input":
            return sources[node].at(kind, at).load(kind, lanes if node.shape else 1)
        return computed(code, node, args)

    numbers: dict[Node, Value] = {}
    for node in nodes:
        if not node.shape:
            numbers[node] = compute(node, numbers, 0)

    def unit(number: Value) -> None:
        values, at = dict(numbers), number * lanes
        for node in nodes:
            if node.shape:
                values[node] = compute(node, values, at)
        for node, buffer in zip(outputs, buffers[len(inputs) :], strict=True):
            buffer.at(scalar_of(node.dtype), at).store(values[node].splat(lanes))

    code.loop(code.start, code.stop, unit)
    code.ret(0)
    return code, lanes
