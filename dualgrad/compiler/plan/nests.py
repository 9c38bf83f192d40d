"""Writes out what a loop computes at each point, with views resolved to index arithmetic."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any

from dualgrad.compiler.graph import Layout, Node, frozen, layout_of, through
from dualgrad.compiler.plan.steps import Nest, Scalar, Store
from dualgrad.core.types import Shape

#: A constant, followed by a coefficient for each loop variable.
Affine = tuple[int, ...]
Index = tuple[Affine, ...]


class _Cut(Exception):
    """The box reaches across two parts of a `cat`, which meet at this value of this variable."""


class Body:
    """The scalars of one box of a loop. Nodes in `loaded` are read from their buffers."""

    def __init__(self, starts: Sequence[int], extents: Shape, loaded: Container[Node]) -> None:
        self.starts, self.extents, self.loaded = starts, extents, loaded
        self.width = len(extents) + 1
        self._values: dict[Any, Scalar] = {}

    def index(self, shape: Shape) -> Index:
        """The loop variables, as an index into a shape that has the loop's sizes and maybe 1s."""
        variables = iter(range(len(self.extents)))
        return tuple([(0,) * self.width if n == 1 else self._at(next(variables)) for n in shape])

    def _at(self, variable: int) -> Affine:
        moves = [int(v == variable and n != 1) for v, n in enumerate(self.extents)]
        return (self.starts[variable], *moves)

    def _scalar(self, op: str, dtype: Any, args: Any = (), params: Any = (), *place: Any) -> Scalar:
        key = (op, dtype, args, frozen(params), place)
        return self._values.setdefault(key, Scalar(op, dtype, args, params, *place))

    def load(
        self, layout: Layout, index: Index, data: tuple[int, int, Scalar] | None = None
    ) -> Scalar:
        """An element in memory. `data` replaces one index: its dimension, its bound, its value."""
        strides = list(layout.strides)
        args, params = ((data[2],), (data[1], strides[data[0]])) if data else ((), ())
        if data:
            strides[data[0]] = 0
        offset, *steps = through(strides, index, self.width)
        place = (layout.root, layout.offset + offset, tuple(steps))
        return self._scalar("load", layout.root.dtype, args, params, *place)

    def value(self, node: Node, index: Index) -> Scalar:
        """One element of a node."""
        key = (node, index)
        if key not in self._values:
            in_memory = node in self.loaded or node.op == "reshape"
            found = self.load(layout_of(node), index) if in_memory else self._compute(node, index)
            self._values[key] = found
        return self._values[key]

    def _compute(self, node: Node, index: Index) -> Scalar:
        if node.op == "fill":
            return self._scalar("fill", node.dtype, (), node.params)
        if node.op == "iota":
            return self._scalar("index", node.dtype, (), (), None, index[0][0], index[0][1:])
        if node.op == "map":
            args = tuple([self.value(arg, index) for arg in node.args])
            name, *params = node.params
            return (
                args[0] if name == "copy" else self._scalar(name, node.dtype, args, tuple(params))
            )
        if node.op == "view":
            offsets, matrix = node.params
            rows = [through(row, index, self.width) for row in matrix]
            moved = [(row[0] + offset, *row[1:]) for row, offset in zip(rows, offsets, strict=True)]
            return self.value(node.args[0], tuple(moved))
        if node.op == "gather":
            (source, places), (dim,) = node.args, node.params
            data = (dim, source.shape[dim], self.value(places, index))
            return self.load(layout_of(source), index, data)
        return self._part_of_cat(node, index)

    def _part_of_cat(self, node: Node, index: Index) -> Scalar:
        (dim,) = node.params
        bounds = list(itertools.accumulate((part.shape[dim] for part in node.args), initial=0))
        first, *steps = index[dim]
        part = bisect.bisect_right(bounds, first) - 1
        for variable, step in enumerate(steps):
            if step:
                room = bounds[part + 1] - 1 - first if step > 0 else first - bounds[part]
                if (inside := room // abs(step) + 1) < self.extents[variable]:
                    raise _Cut(variable, inside)
        moved = (*index[:dim], (first - bounds[part], *steps), *index[dim + 1 :])
        return self.value(node.args[part], moved)


def nests(
    extents: Shape,
    loaded: Container[Node],
    stores: Callable[[Body], list[Store]],
    reduced: tuple[int, ...] = (),
) -> list[Nest]:
    """Cut a loop into boxes in which no `cat` has to choose, and write out the stores of each."""
    found, boxes = [], [([0] * len(extents), list(extents))]
    while boxes:
        starts, sizes = boxes.pop()
        try:
            found.append(Nest(tuple(sizes), stores(Body(starts, tuple(sizes), loaded)), reduced))
        except _Cut as cut:
            variable, inside = cut.args
            later_starts, later_sizes = starts.copy(), sizes.copy()
            later_starts[variable] += inside
            later_sizes[variable] -= inside
            sizes[variable] = inside
            boxes += [(later_starts, later_sizes), (starts, sizes)]
    return found
