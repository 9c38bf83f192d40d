"""Runs a function that treats rows apart as one small program on many blocks of rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.native import runtime
from dualgrad.compiler.program import Program
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.source import Miss, Source
from dualgrad.compiler.trace.tracer import Tracer
from dualgrad.core.codegen import define, function_source, tuple_source
from dualgrad.core.modes import EAGER, using
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array

#: How many programs one signature may have, if it branches on a number or needs its value.
MAX_PROGRAMS = 4
#: The blocks' parts of a summed result may take this many elements more than the operands do.
SPARE = 1 << 20

# (tensors, numbers) -> the results that have rows, and those that are sums over the rows.
Function = Callable[[list[Tensor], list[Any]], tuple[list[Tensor], list[Tensor]]]


class _Blocked:
    """A function compiled for one block. `run` is None if it cannot be all native."""

    def __init__(self, function: Function, arrays: list[Array], count: int, numbers: Any) -> None:
        source, tracer = Source(), Tracer()
        names = [source.fresh() for _ in numbers]
        stand_ins = [Number(x, name, name, source) for x, name in zip(numbers, names, strict=True)]
        buffers = [tracer.add_input(array) for array in arrays]
        with using(EAGER.mode(False, False, False)), tracer:
            with_rows, sums = function([wrap(array) for array in arrays], stand_ins)
        outputs = [tracer.value_of(tensor._data) for tensor in (*with_rows, *sums)]
        #: What one block gives. A sum counts as one row.
        self.outputs = [(x._data.shape, x._data.dtype) for x in with_rows]
        self.outputs += [((1, *x._data.shape), x._data.dtype) for x in sums]
        self.sums = len(sums)
        self.sum_size = sum(tensor.numel() for tensor in sums)

        varying = tuple_source(f"{source.constant(np.array)}({name})" for name in tracer.numbers)
        text = function_source("numbers", names, [*source.lines, f"return {varying}"])
        #: From the call's numbers to the program's inputs for them, or to a `Miss`.
        self.numbers = define("numbers", text, source.constants, remember=False)
        self.run: Callable[..., int] | None = None
        if tracer.obstacle or any(buffer.value is not buffer.first for buffer in buffers):
            return
        inputs = [*(buffer.first for buffer in buffers), *tracer.numbers.values()]
        self.program = Program(tracer.graph, dict.fromkeys(inputs), outputs, {})
        if self.program.calls is not None:
            steps = [array.nbytes * (i < count) for i, array in enumerate(arrays)]
            steps += [0] * len(tracer.numbers) + [x.size * x.dtype.itemsize for x in outputs] + [0]
            self.run = runtime.over_blocks(self.program.calls, steps, self.program.arena_size)


@functools.lru_cache(256)
def _programs(*signature: Any) -> list[_Blocked]:
    return []


def run_blocks(
    key: Any,
    function: Function,
    rows: Sequence[Array],
    shared: Sequence[Array],
    numbers: Sequence[float],
    lead: int,
    block: int,
) -> list[Array] | None:
    """The function's results, or None if the plain way has to compute them or raise its error.

    The first `lead` dimensions of `rows` count the rows. `key` stands for the function.
    """
    leading, flat, signature = rows[0].shape[:lead], [], [key, len(rows)]
    total = math.prod(leading)
    for array in rows:
        if array.shape[:lead] != leading:
            return None
        signature += (row := array.shape[lead:], array.dtype)
        flat.append(np.ascontiguousarray(array).reshape(total, *row))
    for array in shared:
        signature += (array.shape, array.dtype)
    height, shared = block * total // rows[0].size or 1, [np.asarray(x, order="C") for x in shared]
    programs = _programs(*signature)
    for blocked in programs:
        if type(inputs := blocked.numbers(*numbers)) is not Miss:
            break
    else:
        if len(programs) >= MAX_PROGRAMS:
            return None
        example = [*(_filled_up(x[:height], height) for x in flat), *map(np.array, shared)]
        try:
            blocked = _Blocked(function, example, len(rows), numbers)
        except (RuntimeError, ValueError, IndexError):
            return None  # The plain way raises it again, with the real shapes in its message.
        programs.append(blocked)
        inputs = blocked.numbers(*numbers)

    (whole, rest), run = divmod(total, height), blocked.run
    if run is None or whole * blocked.sum_size > rows[0].size + rows[-1].size + SPARE:
        return None
    count, split = whole + (rest > 0), len(blocked.outputs) - blocked.sums
    outputs = [np.empty((count * shape[0], *shape[1:]), dtype) for shape, dtype in blocked.outputs]
    constants = blocked.program.constants
    status = run(np.array(whole), *flat, *shared, *inputs, *outputs, constants) if whole else 0
    if rest:
        tails = [_filled_up(x[-rest:], height) for x in flat]
        if blocked.sums:
            tails[-1][rest:] = 0
        ends = [x[len(x) // count * whole :] for x in outputs] if whole else outputs
        status |= run(_ONE, *tails, *shared, *inputs, *ends, constants)
    if status:
        return None
    results = [x[:total].reshape(leading + x.shape[1:]) for x in outputs[:split]]
    return results + [np.asarray(np.add.reduce(x)) for x in outputs[split:]]


def _filled_up(rows: Array, height: int) -> Array:
    """A whole block, in which the last row repeats."""
    return rows.take(_positions(height), 0, None, "clip")


_positions = functools.lru_cache(64)(np.arange)
_ONE = np.array(1)
