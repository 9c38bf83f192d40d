"""The ground of a trace: runs each kernel for real, and adds it to a graph.

So the first call of a compiled function is simply an eager call, whatever happens in it. Arrays are
told apart by identity, and a write gives the buffer behind an array a new node.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualgrad.compiler import lowering
from dualgrad.compiler.graph import Graph, Node
from dualgrad.compiler.trace.numbers import Number, pinned
from dualgrad.compiler.trace.origin import users_line
from dualgrad.compiler.trace.source import Source
from dualgrad.core import node as tape
from dualgrad.core.aliasing import Chain
from dualgrad.core.modes import Ground, unwatched
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.types import Array
from dualgrad.native.elementwise import CHECKS, NATIVE_DTYPES
from dualgrad.ops.families import Random
from dualgrad.ops.writes import ASSIGN

#: Compiling takes time in proportion to the operators, and for more it would take minutes.
MAX_OPERATORS = 100_000


@dataclass(eq=False)
class Buffer:
    """A block of memory."""

    value: Node
    #: The value that it started with.
    first: Node


@dataclass(eq=False)
class _Window:
    """How an array derives from its buffer."""

    buffer: Buffer
    #: The array's node, which is right as long as the buffer's is `of`.
    value: Node
    of: Node
    parent: _Window | None = None
    step: tuple[Primitive, Params] | None = None

    def chain(self) -> Chain:
        window, steps = self, []
        while window.parent is not None and window.step is not None:
            steps.append(window.step)
            window = window.parent
        return tuple(reversed(steps))


class Tracer(Ground):
    def __init__(self, source: Source | None = None) -> None:
        super().__init__()
        #: If given, only stand-ins whose arithmetic it records become inputs.
        self._source, self._operators = source, 0
        self.graph = Graph()
        #: The first thing that could not be traced, and the user's line.
        self.obstacle: tuple[str, str] | None = None
        self._windows: dict[int, tuple[weakref.ref[Array], _Window]] = {}
        #: The input for each varying number that became an operand, by its name in the guards.
        self.numbers: dict[str, Node] = {}
        self.went_backward = self.read_offsets = False
        #: How to undo the writes to inputs and the random draws; None after any other effect.
        self.undo: dict[Any, Callable[[], Any]] | None = {}
        self._inputs: dict[Buffer, Array] = {}
        self._met: set[Primitive] = set()
        self._start = tape.next_order()

    def untraceable(self, what: str) -> None:
        self.obstacle = self.obstacle or (what, users_line(sys._getframe()))

    def reads_offset(self) -> None:
        self.read_offsets = True

    def is_older(self, node: tape.Node) -> bool:
        """Whether a tape node was there before the trace."""
        return node.order > self._start

    def before_backward(
        self, roots: Sequence[tape.Node], targets: Sequence[tape.Node] | None
    ) -> None:
        self.went_backward = True
        if targets is not None and not any(map(self.is_older, targets)):
            return
        stack, seen = list(roots), set(roots)
        while stack:
            node = stack.pop()
            if self.is_older(node) and (node.edges or node.hooks):
                self.untraceable("a backward pass into hooks or history from outside the function")
                return
            stack += (fresh := {edge for edge in node.edges if edge} - seen)
            seen |= fresh

    def add_input(self, array: Array) -> Buffer:
        strides = tuple([stride // array.itemsize for stride in array.strides])
        node = self.graph.node("input", (), (strides,), array.shape, array.dtype, unique=True)
        self._inputs[buffer := self._own(array, node)] = array
        return buffer

    def _own(self, array: Array, value: Node) -> Buffer:
        window = _Window(Buffer(value, value), value, value)
        self._windows[id(array)] = (weakref.ref(array), window)
        return window.buffer

    def knows(self, array: Array) -> bool:
        entry = self._windows.get(id(array))
        return entry is not None and entry[0]() is array

    def _window(self, array: Array) -> _Window:
        if not self.knows(array):
            if array.flags.writeable or array.base is not None:  # Else it is a shared constant.
                self.untraceable("a tensor that was reached in a way that cannot be guarded")
            self._own(array, self.graph.constant(array))
        return self._windows[id(array)][1]

    def source_of(self, array: Array) -> tuple[Buffer, Chain]:
        """The memory that an array lies in, and the views that lead from there to it."""
        window = self._window(array)
        return window.buffer, window.chain()

    def value_of(self, array: Array) -> Node:
        """What an array holds now."""
        window, stale = self._window(array), []
        current = window.buffer.value
        while window.of is not current and window.parent is not None:
            stale.append(window)
            window = window.parent
        value = window.value if window.of is current else current
        for view in reversed(stale):
            assert view.step is not None
            view.value = value = lowering.lower_like(self.graph, *view.step, [value], view.value)
            view.of = current
        return value

    def run(self, primitive: Primitive, arrays: Sequence[Array], params: Params) -> Any:
        number = params[1] if primitive.name == "full" and type(params[1]) is Number else None
        if (
            number is not None
            and self._source in (None, number.source)
            and params[2].numpy in NATIVE_DTYPES
            and not isinstance(number, complex | np.complexfloating)
        ):
            result = primitive.run((), (pinned(params[0]), number.value, params[2]))
            self._own(result, self._number(number, result))
            return result
        params = pinned(params)
        if primitive is ASSIGN and not self.knows(arrays[0]):
            base = arrays[0]
            arrays, params = self._through_input(arrays, params)
            if arrays[0] is not base:
                self.run(primitive, arrays, params)
                return base
        if primitive.family.dynamic_shape:
            self.untraceable(f"{primitive.name}, whose result's shape depends on values,")
        self._operators += 1
        if self._operators > MAX_OPERATORS:
            self.untraceable(f"a call of over {MAX_OPERATORS:,} operators")
        args = [] if self.obstacle else [self.value_of(array) for array in arrays]
        if primitive.family.has_effect and not self.obstacle:
            self._prepare_undo(primitive, arrays, params)
        try:
            if primitive in self._met or primitive.own_table:
                result = primitive.run(arrays, params)
            else:  # It may have a library to load, or a kernel to write.
                self._met.add(primitive)
                result = unwatched(primitive.run, arrays, params)
        except Exception:
            if not primitive.family.aliases:  # Whether it raises may depend on the values.
                self.untraceable(f"catching an error of {primitive.name}")
            raise
        if self.obstacle:
            return result
        if primitive is ASSIGN:
            self._write(self._window(arrays[0]), args[1], params[0])
        elif not (primitive.family.aliases and result is arrays[0]):
            nodes = lowering.lower(self.graph, primitive, args, params, result)
            if primitive.family.aliases and np.may_share_memory(result, arrays[0]):
                parent = self._window(arrays[0])
                view = _Window(
                    parent.buffer, nodes[0], parent.buffer.value, parent, (primitive, params)
                )
                self._windows[id(result)] = (weakref.ref(result), view)
            else:
                for array, node in zip(
                    result if primitive.multiple else [result], nodes, strict=True
                ):
                    self._own(array, node)
        return result

    def _through_input(
        self, arrays: Sequence[Array], params: Params
    ) -> tuple[Sequence[Array], Params]:
        """A write to an input that is a view goes to its base. Find the input on the way there."""
        (view, values), (chain,) = arrays, params
        for count, (step, step_params) in enumerate(chain, 1):
            view = step.kernel(view, *step_params)
            for array in self._inputs.values():
                if (
                    array.shape == view.shape
                    and array.__array_interface__ == view.__array_interface__
                ):
                    return (array, values), (chain[count:],)
        return arrays, params

    def _prepare_undo(self, primitive: Primitive, arrays: Sequence[Array], params: Params) -> None:
        if self.undo is None or primitive.name in CHECKS:
            return
        if primitive is ASSIGN:
            array = self._inputs.get(buffer := self._window(arrays[0]).buffer)
            if array is not None and buffer not in self.undo:
                self.undo[buffer] = functools.partial(np.copyto, array, array.copy())
        elif isinstance(primitive.family, Random):
            bits = params[primitive.params.index("generator")].numpy.bit_generator
            self.undo.setdefault(bits, functools.partial(setattr, bits, "state", bits.state))
        else:
            self.undo = None

    def _number(self, number: Number, like: Array) -> Node:
        if number.name not in self.numbers:
            dtype = np.dtype(np.int64 if isinstance(number, int | np.integer) else np.float64)
            self.numbers[number.name] = self.graph.node("input", (), ((),), (), dtype, True)
        converted = self.graph.map("cast", self.numbers[number.name], dtype=like.dtype)
        return self.graph.expand(converted, like.shape)

    def _write(self, window: _Window, values: Node, chain: Chain) -> None:
        buffer = window.buffer
        buffer.value = lowering.written(self.graph, buffer.value, values, window.chain() + chain)
