"""The steps that a program consists of. A buffer is named by the node that it holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualgrad.compiler.graph import Layout, Node, frozen
from dualgrad.core.types import Shape


@dataclass(eq=False, slots=True)
class Scalar:
    """One element's computation, inside a loop nest.

    `op` is an elementwise function, "fill", "index" or "load". An index is `offset + strides @ i`
    for the loop variables i, and a load reads `buffer` there. If it has an argument, that is an
    index from data: it must be below `params[0]`, and counts `params[1]` elements.
    """

    op: str
    dtype: np.dtype[Any]
    args: tuple[Scalar, ...] = ()
    params: tuple[Any, ...] = ()
    buffer: Node | None = None
    offset: int = 0
    strides: tuple[int, ...] = ()


@dataclass
class Store:
    """Put `value` where the load `place` would read. With `combine`, fold it into what is there."""

    place: Scalar
    value: Scalar
    combine: str | None = None


@dataclass
class Nest:
    """Loops over a box. Along the `reduced` variables, stores combine starting from nothing."""

    extents: Shape
    stores: list[Store]
    reduced: tuple[int, ...] = ()

    def scalars(self) -> list[Scalar]:
        """Everything that is computed, with arguments before their users."""
        found: dict[Scalar, None] = {}

        def visit(scalar: Scalar) -> None:
            if scalar not in found:
                for arg in scalar.args:
                    visit(arg)
                found[scalar] = None

        for store in self.stores:
            for scalar in (*store.place.args, store.value):
                visit(scalar)
        return list(found)


@dataclass(eq=False)
class Step:
    #: Each buffer that is read, and whether only at the elements being written.
    reads: dict[Node, bool]
    writes: list[Node]
    #: Whether it may stop the program, which must then have changed nothing.
    may_fail: bool

    def described(self) -> tuple[str, str]:
        """Its kind and its work, for `explain`."""
        raise NotImplementedError

    def outline(self, number: Callable[[Node | None], int]) -> Hashable:
        """All that its native code depends on, with each buffer as its `number`."""
        return None


@dataclass(eq=False)
class Loop(Step):
    """A fused kernel. It has several nests where a `cat` makes its parts differ."""

    nests: list[Nest]
    #: The buffer that it only copies, if so. The copy is dropped if both can share one place.
    copies: Node | None = None

    def described(self) -> tuple[str, str]:
        first = self.nests[0]
        computed = [x for nest in self.nests for x in nest.scalars() if x.args]
        names = ["gather" if x.op == "load" else x.op for x in computed]
        how = "reduce" if first.reduced else "scatter"
        names += [f"{how}-{store.combine}" for store in first.stores if store.combine]
        return "fused", " ".join(dict.fromkeys(names)) or "copy"

    def outline(self, number: Callable[[Node | None], int]) -> Hashable:
        parts: list[Hashable] = []
        for nest in self.nests:
            scalars = [*nest.scalars(), *(store.place for store in nest.stores)]
            at = {scalar: i for i, scalar in enumerate(scalars)}
            parts += [nest.extents, nest.reduced, *[(at[x.value], x.combine) for x in nest.stores]]
            for x in scalars:
                args, place = tuple([at[arg] for arg in x.args]), (x.offset, x.strides)
                parts.append((x.op, x.dtype, args, frozen(x.params), number(x.buffer), place))
        return tuple(parts)


@dataclass(eq=False)
class Product(Step):
    """A `contract` node."""

    left: Layout
    right: Layout

    def described(self) -> tuple[str, str]:
        return "product", " by ".join(str(list(x.shape)) for x in self.writes[0].args)

    def outline(self, number: Callable[[Node | None], int]) -> Hashable:
        (node,) = self.writes
        operands = [(number(x.root), x.offset, x.strides) for x in (self.left, self.right)]
        return *operands, number(node), node.dtype, node.shape, node.params, node.args[0].shape


@dataclass(eq=False)
class External(Step):
    """A NumPy kernel."""

    node: Node
    operands: list[Layout]
    #: The node for each result that is used, by position.
    results: dict[int, Node] = field(default_factory=dict)

    def described(self) -> tuple[str, str]:
        return "numpy", self.node.params[0].name if self.node.op == "external" else "copy"
