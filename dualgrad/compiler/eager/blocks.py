"""Compiles a function that treats rows apart, for one block of them. See Note [Eager fusion]."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.eager.matrices import Items, example_sizes
from dualgrad.compiler.eager.pointwise import emit_map
from dualgrad.compiler.emit import runtime
from dualgrad.compiler.graph import Graph, Node, reachable
from dualgrad.compiler.program import Program
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.source import Source
from dualgrad.compiler.trace.tracer import Tracer
from dualgrad.core.codegen import define, function_source, tuple_source
from dualgrad.core.modes import EAGER, using
from dualgrad.core.rows import Fused, Split
from dualgrad.core.storage import address
from dualgrad.core.tensor import wrap
from dualgrad.core.types import Array
from dualgrad.native import jit, products
from dualgrad.native.elementwise import NATIVE_DTYPES
from dualgrad.native.items import over_items
from dualgrad.native.rows import Blocks, Operand, Role, over_rows

#: The blocks' parts of a summed result may take this many elements more than the operands do.
SPARE = 1 << 20
#: A pointwise kernel is called on this many elements at a time.
STRETCH = 1024
#: A call with fewer rows than a block has still pays for a whole one.
MAX_HEIGHT = 128


class Blocked:
    """A function's code for one signature. Without a kernel, it declines every call."""

    def __init__(self, arguments: Sequence[Operand]) -> None:
        self.operands, self.results, self.blocks = [*arguments], 0, Blocks()
        self.kernel: jit.Code | None = None
        #: From the call's numbers to the arguments that follow its arrays, or to a `Miss`.
        self.numbers: Callable[..., Any] = lambda *_: ()

    def function(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """It hands arguments of another signature to `otherwise`."""
        return over_rows(self.kernel, self.operands, self.results, self.blocks, otherwise, self)

    @functools.cached_property
    def alone(self) -> Callable[..., Any]:
        """A function that returns `NotImplemented` for another signature."""
        return self.function(lambda *_: NotImplemented)

    def compile(self, fused: Fused, arrays: Sequence[Array]) -> None:
        """Trace the function on a small example of the arrays."""
        split, source, tracer = fused.split, Source(), Tracer()
        block = self._examples(split, arrays)
        names = [source.fresh() for _ in fused.numbers]
        numbers = [Number(x, n, n, source) for x, n in zip(fused.numbers, names, strict=True)]
        buffers = [tracer.add_input(array) for array in block]
        with using(EAGER.mode(False, False, False)), tracer:
            results = fused.function([*map(wrap, block)], numbers)
        outputs = {i: tracer.value_of(x._data) for i, x in enumerate(results) if x is not None}

        array, used = source.constant(np.array), tracer.numbers
        made = [f"{array}({name}, {source.constant(node.dtype)})" for name, node in used.items()]
        text = function_source("numbers", names, [*source.lines, f"return {tuple_source(made)}"])
        self.numbers = define("numbers", text, source.constants, remember=False)
        self.operands += [Operand(Role.SHARED, node.dtype, ()) for node in used.values()]
        self.results = len(results)
        is_pure = not tracer.obstacle and all(x.value is x.first for x in buffers)
        if (
            is_pure
            and outputs
            and all(x.size and x.dtype in NATIVE_DTYPES for x in outputs.values())
        ):
            inputs = [*(buffer.first for buffer in buffers), *used.values()]
            self._emit(split, tracer.graph, inputs, outputs)

    def _examples(self, split: Split, arrays: Sequence[Array]) -> list[Array]:
        """One block, which is made of their first rows."""
        fitting = min(split.block // math.prod(self.operands[0].shape), MAX_HEIGHT)
        height = 2 if split.is_pointwise else max(fitting, split.height)
        return [_example(*pair, height) for pair in zip(arrays, self.operands, strict=True)]

    def _emit(self, split: Split, *traced: Any) -> None:
        (self._as_map if split.is_pointwise else self._as_program)(split, *traced)

    def _as_map(
        self, split: Split, graph: Graph, inputs: list[Node], outputs: dict[int, Node]
    ) -> None:
        nodes, shaped = [*outputs.values()], {node for node in inputs if node.shape}
        emitted = emit_map(inputs, nodes, graph.effects, jit.host())
        if emitted is None or {x.shape for x in nodes} != {max(x.shape for x in inputs)}:
            return
        code, lanes = emitted
        (self.kernel,) = jit.compile_functions([code], jit.host())
        self.operands += [Operand(Role.RESULT, x.dtype, (), i) for i, x in outputs.items()]
        # A result has the shape of the operands that it depends on. A gradient's may be larger.
        broadcasts = bool(split.linear) or all(shaped <= {*reachable([x])} for x in nodes)
        self.blocks = Blocks(
            lanes,
            STRETCH // lanes,
            math.ceil(code.cycles),
            is_pointwise=True,
            broadcasts=broadcasts,
        )

    def _as_program(
        self, split: Split, graph: Graph, inputs: list[Node], outputs: dict[int, Node]
    ) -> None:
        # The table of operands points into the program and the records, so both are kept.
        program = self._program = Program(graph, dict.fromkeys(inputs), [*outputs.values()], {})
        if not program.calls:
            return
        self.kernel = runtime.in_turn(len(inputs) + len(outputs) + 2)
        self._records = np.array(runtime.records(program.calls), np.int64)
        sums = {i: x for i, x in outputs.items() if i >= self.results - split.sums}
        for i, node in outputs.items():
            role, shape = (Role.PARTS, node.shape) if i in sums else (Role.RESULT, node.shape[1:])
            self.operands.append(Operand(role, node.dtype, shape, i))
        arena = Operand(Role.SCRATCH, np.dtype(np.uint8), (program.arena_size,))
        self.operands += [_constant(program.constants), arena, _constant(self._records)]
        self.blocks = Blocks(inputs[0].shape[0], 1, int(program.cycles))
        if sums:
            self.blocks = self.blocks._replace(zeroed=split.count - split.linear)
        excess = sum(x.size for x in sums.values()) - inputs[0].size - inputs[split.count - 1].size
        if excess > 0:
            self.blocks = self.blocks._replace(most=SPARE // excess + 1)


class Itemised(Blocked):
    """The same for a function of `Matrices`."""

    def function(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        if self.kernel is None:
            return super().function(otherwise)
        return over_items(self.kernel, *self._layout, otherwise)

    def _examples(self, split: Split, arrays: Sequence[Array]) -> list[Array]:
        sizes, pairs = example_sizes(split.cores), zip(arrays, split.cores[:-1], strict=True)
        return [np.ones([*map(sizes.__getitem__, core)], x.dtype) for x, core in pairs]

    def _emit(self, split: Split, *traced: Any) -> None:
        (graph, inputs, outputs), target = traced, jit.host()
        if len(outputs) < self.results:
            return
        with contextlib.suppress(NotImplementedError):
            items = Items(graph, inputs, [*outputs.values()], example_sizes(split.cores), target)
            product, _ = products.kernel_of(items.dtype, target)
            self._layout = product, items.arguments, items.results, items.steps
            (self.kernel,) = jit.compile_functions([items.code], target)


def _constant(array: Array) -> Operand:
    return Operand(Role.CONSTANT, array.dtype, (), address(array))


def _example(array: Array, operand: Operand, height: int) -> Array:
    """A block's worth of an argument, in memory of its own."""
    if operand.role is Role.SHARED:
        return np.array(array, order="C")
    first = array[(0,) * (array.ndim - len(operand.shape))]
    return np.array(np.broadcast_to(first, (height, *operand.shape)), order="C")
