"""The compiler's graph: a dozen kinds of pure node, simplified as they are made.

input     an argument; params: its strides in elements
fill      one value everywhere
array     constant data
iota      0, 1, 2, ...
map       an elementwise function; params: its name, then its own
view      element i is the argument's element `offsets + matrix @ i`
reshape   a reshape that merges dimensions, which no view can express
cat       the arguments side by side along a dimension
update    the first argument, with the second written at a flat offset and strides
reduce    params: "add", "maximum" or "minimum", and the dimensions, which stay with size 1
gather    as `take_along`
scatter   as `put_along` or, with "add", as `add_along`
contract  [batch, rows, depth] by [batch, depth, columns]; params: how many batch and row dims
external  a primitive that runs its NumPy kernel
result    one of the several results of an external
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualgrad.core import shapes
from dualgrad.core.types import Array, Shape

Matrix = tuple[tuple[int, ...], ...]
#: The kinds of node that never have a buffer of their own.
WINDOWS = ("view", "reshape")
LARGE_REDUCTION = 1 << 15
MAX_PARTS = 32
#: Further numbers are read from memory, so that a loop which uses its counter shares one kernel.
MAX_LITERALS = 48


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One immutable array."""

    op: str
    args: tuple[Node, ...]
    params: tuple[Any, ...]
    shape: Shape
    dtype: np.dtype[Any]
    #: Its place in the order of making, which is a topological one.
    number: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_fill(self, value: float) -> bool:
        return self.op == "fill" and repr(self.params[0]) in (repr(value), repr(float(value)))


def frozen(value: Any) -> Any:
    """A key that tells apart parameters which Python calls equal, such as 0.0 and -0.0."""
    if isinstance(value, tuple | list):
        return tuple(map(frozen, value))
    if type(value) is int or isinstance(value, str):
        return value
    return repr(value) if isinstance(value, float | complex | slice | bool) else (id(value), None)


def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    return tuple([math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


def squeezed(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])


class Graph:
    """Makes nodes. Asking twice for the same one gives the same object."""

    def __init__(self) -> None:
        self._made: dict[Any, Node] = {}
        self._literals: set[bytes] = set()
        #: The nodes that must run even if nothing uses them.
        self.effects: list[Node] = []

    def node(
        self,
        op: str,
        args: Iterable[Node],
        params: tuple[Any, ...],
        shape: Shape,
        dtype: np.dtype[Any],
        unique: bool = False,
    ) -> Node:
        args, number = tuple(args), len(self._made)
        key = number if unique else (op, args, frozen(params), shape, dtype)
        return self._made.setdefault(key, Node(op, args, params, shape, dtype, number))

    def fill(self, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Node:
        return self.node("fill", (), (value,), shape, dtype)

    def constant(self, array: Array) -> Node:
        """An array that will not change."""
        if array.size == 1 and len(self._literals) < MAX_LITERALS:
            self._literals.add(array.tobytes())
        if array.size == 1 and array.tobytes() in self._literals:
            return self.fill(array.item(), array.shape, array.dtype)
        return self.node("array", (), (array,), array.shape, array.dtype)

    def map(self, name: str, *args: Node, params: Any = (), dtype: Any = None) -> Node:
        shape = shapes.broadcast(name, *[arg.shape for arg in args])
        # Only identities that hold for infinities, NaN and signed zeros too.
        if name in ("mul", "true_divide", "sub") and args[1].is_fill(0 if name == "sub" else 1):
            return self.expand(args[0], shape)
        if name == "mul" and args[0].is_fill(1):
            return self.expand(args[1], shape)
        if name == "neg" and args[0].op == "map" and args[0].params[0] == "neg":
            return args[0].args[0]
        expanded = [self.expand(arg, shape) for arg in args]
        return self.node("map", expanded, (name, *params), shape, dtype or args[-1].dtype)

    def copy(self, node: Node, unique: bool = True) -> Node:
        """The same values in a node of their own, which can have a buffer of its own."""
        return self.node("map", [node], ("copy",), node.shape, node.dtype, unique)

    def view(self, node: Node, shape: Shape, offsets: Sequence[int], matrix: Matrix) -> Node:
        if node.op == "fill":
            return self.fill(node.params[0], shape, node.dtype)
        if node.op == "view":
            starts, inner = node.params
            offsets = [start + dot(row, offsets) for start, row in zip(starts, inner, strict=True)]
            matrix = tuple(tuple(through(row, matrix, len(shape))) for row in inner)
            node = node.args[0]
        matrix = tuple(tuple([c * (n != 1) for c, n in zip(r, shape, strict=True)]) for r in matrix)
        if shape == node.shape and not any(offsets) and matrix == _identity(shape):
            return node
        return self.node("view", [node], (tuple(offsets), matrix), shape, node.dtype)

    def take_dims(self, node: Node, shape: Shape, places: Sequence[int]) -> Node:
        """A view whose dimension `places[d]` is the node's dimension `d`. The others repeat."""
        matrix = tuple(
            tuple([int(dim == place and size != 1) for dim in range(len(shape))])
            for place, size in zip(places, node.shape, strict=True)
        )
        return self.view(node, shape, [0] * len(places), matrix)

    def expand(self, node: Node, shape: Shape) -> Node:
        if node.shape == shape:
            return node
        return self.take_dims(node, shape, range(len(shape) - len(node.shape), len(shape)))

    def permute(self, node: Node, order: Sequence[int]) -> Node:
        shape = tuple([node.shape[dim] for dim in order])
        return self.take_dims(node, shape, shapes.inverse_order(order))

    def narrow(self, node: Node, starts: Sequence[int], shape: Shape) -> Node:
        return self.view(node, shape, starts, _identity(shape))

    def reshape(self, node: Node, shape: Shape) -> Node:
        if node.op == "reshape":
            node = node.args[0]
        matrix = _splitting(node.shape, shape)
        if matrix is not None or node.op == "fill":
            return self.view(node, shape, [0] * len(node.shape), matrix or ())
        if _reshaped_strides(node.shape, layout_of(node).strides, shape) is None:
            node = self.copy(node, unique=False)
        return self.node("reshape", [node], (), shape, node.dtype)

    def reduce(self, name: str, node: Node, dims: Iterable[int]) -> Node:
        dims = tuple([dim for dim in dims if node.shape[dim] != 1])
        if not dims:
            return node
        shape, first = shapes.kept(node.shape, dims), dims[0]
        size, is_outermost = node.shape[first], math.prod(node.shape[:first]) == 1
        parts = next((n for n in (8, 6, 4, 10, 2, 9, 3, 5, 7) if size % n == 0 and size > 4 * n), 0)
        if parts and node.size >= LARGE_REDUCTION and (is_outermost or size > 4 * math.prod(shape)):
            # Reducing parts first gives threads something to share, in an order that is fixed.
            split = self.reshape(
                node, (*shape[:first], parts, size // parts, *node.shape[first + 1 :])
            )
            split = self.permute(split, [first, *range(first), *range(first + 1, len(shape) + 1)])
            partial = self._reduced(name, split, [dim + 1 for dim in dims])
            return self.reshape(self._reduced(name, partial, [0]), shape)
        return self._reduced(name, node, dims)

    def _reduced(self, name: str, node: Node, dims: Sequence[int]) -> Node:
        shape, dims = shapes.kept(node.shape, dims), tuple(dims)
        return self.node("reduce", [node], (name, dims), shape, node.dtype)

    def cat(self, parts: Sequence[Node], dim: int) -> Node:
        parts = [part for part in parts if part.size]
        while len(parts) > MAX_PARTS:  # One loop nest for each part would take quadratic time.
            groups = range(0, len(parts), MAX_PARTS)
            parts = [self.cat(parts[start : start + MAX_PARTS], dim) for start in groups]
        shape = shapes.resized(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
        return self.node("cat", parts, (dim,), shape, parts[0].dtype) if parts[1:] else parts[0]

    def update(self, base: Node, values: Node, offset: int, strides: Sequence[int]) -> Node:
        return self.node("update", [base, values], (offset, tuple(strides)), base.shape, base.dtype)


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum([a * b for a, b in zip(left, right, strict=True)])


def through(row: Sequence[int], matrix: Sequence[Sequence[int]], width: int) -> list[int]:
    """`row @ matrix`."""
    result = [0] * width
    for weight, other in zip(row, matrix, strict=True):
        if weight:
            result = [total + weight * entry for total, entry in zip(result, other, strict=True)]
    return result


def _identity(shape: Shape) -> Matrix:
    dims = range(len(shape))
    return tuple(tuple([int(i == j and shape[j] != 1) for j in dims]) for i in dims)


def _splitting(old: Shape, new: Shape) -> Matrix | None:
    """A reshape's matrix, if it only splits dimensions."""
    rows, dim = [], len(new)
    for size in reversed(old):
        row, covered = [0] * len(new), 1
        while covered < size:
            dim -= 1
            row[dim], covered = covered, covered * new[dim]
        if covered != size:
            return None
        rows.append(tuple(row))
    return tuple(reversed(rows))


@dataclass(frozen=True)
class Layout:
    """Where a node's elements lie in the buffer of `root`, in elements."""

    root: Node
    offset: int
    strides: tuple[int, ...]


def layout_of(node: Node) -> Layout:
    """A node as a window on the buffer of what it is a view of, whether or not that has one yet."""
    if node.op not in WINDOWS:
        strides = node.params[0] if node.op == "input" else contiguous_strides(node.shape)
        return Layout(node, 0, strides)
    (arg,) = node.args
    below = layout_of(arg)
    if node.op == "view":
        offsets, matrix = node.params
        strides = through(below.strides, matrix, len(node.shape))
        return Layout(below.root, below.offset + dot(below.strides, offsets), tuple(strides))
    merged = _reshaped_strides(arg.shape, below.strides, node.shape)
    assert merged is not None  # Else `Graph.reshape` would have made a copy.
    return Layout(below.root, below.offset, merged)


def _reshaped_strides(old: Shape, strides: Sequence[int], new: Shape) -> tuple[int, ...] | None:
    """Runs of dimensions that follow each other in memory may be merged and split at will."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(old, strides, strict=True):
        if runs and size != 1 and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size != 1:
            runs.append((size, stride))
    matrix = _splitting(tuple([size for size, _ in runs]), new)
    if matrix is None:
        return None
    return tuple(through([stride for _, stride in runs], matrix, len(new)))


def reachable(roots: Iterable[Node]) -> list[Node]:
    """The nodes that the roots depend on, in the order of their making."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for arg in stack.pop().args:
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=lambda node: node.number)
