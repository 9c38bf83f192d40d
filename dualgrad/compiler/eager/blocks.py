"""Compiles a function that treats rows apart for a block of them. See Note [Eager fusion]."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.eager.pointwise import emit_map
from dualgrad.compiler.emit import runtime
from dualgrad.compiler.graph import Graph, Node, reachable
from dualgrad.compiler.program import Program
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.source import Miss, Source
from dualgrad.compiler.trace.tracer import Tracer
from dualgrad.core.codegen import define, function_source, tuple_source
from dualgrad.core.modes import EAGER, quiet, using
from dualgrad.core.rows import Fused, Split
from dualgrad.core.tensor import wrap
from dualgrad.core.types import Array
from dualgrad.native import jit
from dualgrad.native.elementwise import NATIVE_DTYPES
from dualgrad.native.rows import Blocks, Operand, Role, over_rows

#: How many programs one signature may have, if it branches on a number or needs its value.
MAX_PROGRAMS = 4
#: How many signatures of one function are told apart in native code, which tries each in turn.
MAX_CHAINED = 12
#: The blocks' parts of a summed result may take this many elements more than the operands do.
SPARE = 1 << 20
#: A pointwise kernel is called on this many elements at a time.
STRETCH = 1024
_UNLIMITED = 1 << 62
_NO_BLOCKS = Blocks(1, 1, 0, 0, False, False, 0)


class _Compiled:
    """A function's kernel for one signature. That is None if it cannot be all native."""

    def __init__(
        self, fused: Fused, arguments: Sequence[Operand], arrays: Sequence[Array], height: int
    ) -> None:
        source, tracer, self.split = Source(), Tracer(), fused.split
        names = [source.fresh() for _ in fused.numbers]
        numbers = [Number(x, n, n, source) for x, n in zip(fused.numbers, names, strict=True)]
        buffers = [tracer.add_input(array) for array in arrays]
        with using(EAGER.mode(False, False, False)), tracer:
            results = fused.function([wrap(array) for array in arrays], numbers)
        found = {i: tracer.value_of(x._data) for i, x in enumerate(results) if x is not None}
        outputs, self.positions, self.results = [*found.values()], [*found], len(results)

        body = [*source.lines, f"return {tuple_source(tracer.numbers)}"]
        #: From the call's numbers to the kernel's, or to a `Miss`.
        self.numbers = define(
            "numbers", function_source("numbers", names, body), source.constants, remember=False
        )
        self.arguments, self.dtypes = arguments, [x.dtype for x in tracer.numbers.values()]
        self.kernel: jit.Code | None = None
        self.others: list[Operand] = []
        self.blocks = _NO_BLOCKS
        if tracer.obstacle or any(buffer.value is not buffer.first for buffer in buffers):
            return
        inputs = [*(buffer.first for buffer in buffers), *tracer.numbers.values()]
        if not outputs or any(node.dtype not in NATIVE_DTYPES for node in outputs):
            return
        if self.split.dims is None:
            self._as_map(tracer.graph, inputs, outputs)
        elif all(node.size for node in outputs):
            self._as_program(tracer.graph, inputs, outputs, height)

    def _as_map(self, graph: Graph, inputs: list[Node], outputs: list[Node]) -> None:
        shaped = {node for node in inputs if node.shape}
        emitted = emit_map(inputs, outputs, graph.effects, jit.host())
        if emitted is None or {x.shape for x in outputs} != {max(x.shape for x in inputs)}:
            return
        code, lanes = emitted
        (self.kernel,) = jit.compile_functions([code], jit.host())
        self.others = [
            Operand(Role.RESULT, x.dtype, (), i)
            for i, x in zip(self.positions, outputs, strict=True)
        ]
        # A result has the shape of the operands that it depends on. A gradient's may be larger.
        is_value, cycles = not self.split.linear, math.ceil(code.cycles)
        broadcasts = not is_value or all(shaped <= {*reachable([x])} for x in outputs)
        self.blocks = Blocks(
            lanes, STRETCH // lanes, cycles, _UNLIMITED, broadcasts, True, _UNLIMITED
        )

    def _as_program(
        self, graph: Graph, inputs: list[Node], outputs: list[Node], height: int
    ) -> None:
        program = self.program = Program(graph, dict.fromkeys(inputs), outputs, {})
        if not program.calls:
            return
        placed, cut = [*zip(self.positions, outputs, strict=True)], self.results - self.split.sums
        sums = [node for i, node in placed if i >= cut]
        self.kernel = runtime.in_turn(len(inputs) + len(outputs) + 2)
        self.records = np.array(runtime.records(program.calls), np.int64)
        self.others = [
            *(Operand(Role.RESULT, node.dtype, node.shape[1:], i) for i, node in placed if i < cut),
            *(Operand(Role.PARTS, node.dtype, node.shape, i) for i, node in placed if i >= cut),
            _constant(program.constants),
            Operand(Role.SCRATCH, np.dtype(np.uint8), (program.arena_size,)),
            _constant(self.records),
        ]
        linear = self.split.count - self.split.linear
        excess = (
            sum(node.size for node in sums) - inputs[0].size - inputs[self.split.count - 1].size
        )
        most = SPARE // excess + 1 if excess > 0 else _UNLIMITED
        self.blocks = Blocks(
            height, 1, int(program.cycles), most, False, False, linear if sums else _UNLIMITED
        )

    def bound(self, numbers: Sequence[Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
        constants = [*map(np.array, numbers, self.dtypes)]
        operands = [*self.arguments, *map(_constant, constants), *self.others]
        return over_rows(
            self.kernel, operands, self.results, self.blocks, otherwise, (self, constants)
        )


def _constant(array: Array) -> Operand:
    return Operand(Role.CONSTANT, array.dtype, (), array.ctypes.data)


@functools.lru_cache(1024)
def _programs(*signature: Any) -> list[_Compiled]:
    return []


def _declined(*_: Array) -> None:
    return None


def _arguments(split: Split, arrays: Sequence[Array]) -> list[Operand] | None:
    """What the arrays have in common with all others that one kernel can take."""
    if split.dims is None:
        return [Operand(Role.ROWS if x.ndim else Role.SHARED, x.dtype, ()) for x in arrays]
    lead, rows, shared = arrays[0].ndim - split.dims, arrays[: split.count], arrays[split.count :]
    if lead < 1 or any(x.shape[:lead] != arrays[0].shape[:lead] for x in rows):
        return None
    operands = [Operand(Role.ROWS, x.dtype, x.shape[lead:]) for x in rows]
    return operands + [Operand(Role.SHARED, x.dtype, x.shape) for x in shared]


def _example(array: Array, operand: Operand, height: int) -> Array:
    """A block's worth of an argument, in memory of its own."""
    if operand.role is Role.SHARED:
        return np.array(array, order="C")
    first = array[(0,) * (array.ndim - len(operand.shape))]
    return np.array(np.broadcast_to(first, (height, *operand.shape)), order="C")


def specialise(fused: Fused, *arrays: Array) -> Any:
    """`fused.run`, for arrays that it has no code for yet."""
    if not all(type(x) is np.ndarray and x.size for x in arrays):
        return None
    if (arguments := _arguments(fused.split, arrays)) is None:
        return None
    if (known := fused.known.get(signature := tuple(arguments))) is not None:
        return known(*arrays)
    if all(x.dtype in NATIVE_DTYPES for x in arrays):
        bind = _kernel_for(fused, signature, arrays)
    else:
        bind = functools.partial(over_rows, None, signature, 0, _NO_BLOCKS)
    if bind is None:
        return None
    known = bind(_declined)
    if len(fused.known) < MAX_CHAINED:
        fused.known[signature], fused.run = known, bind(fused.run)
    return known(*arrays)


def _kernel_for(
    fused: Fused, arguments: tuple[Operand, ...], arrays: Sequence[Array]
) -> functools.partial[Any] | None:
    programs = _programs(fused.key, fused.split, arguments)
    for compiled in programs:
        if type(numbers := compiled.numbers(*fused.numbers)) is not Miss:
            return functools.partial(compiled.bound, numbers)
    if len(programs) >= MAX_PROGRAMS:
        return None
    size = math.prod(arguments[0].shape)
    height = 2 if fused.split.dims is None else fused.split.block // size or 1
    example = [_example(*pair, height) for pair in zip(arrays, arguments, strict=True)]
    try:
        compiled = quiet().run(_Compiled, fused, arguments, example, height)  # In no one's context.
    except (RuntimeError, ValueError, IndexError):
        return None  # The plain way raises it again, with the real shapes in its message.
    programs.append(compiled)
    return functools.partial(compiled.bound, compiled.numbers(*fused.numbers))
