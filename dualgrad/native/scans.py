"""A scan along one dimension, for eager mode.

Each step waits for the one before, so several lanes advance together, as one vector.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native import arrays, jit, threads
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value, scalar_of
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.reductions import extents

#: The lanes in a unit, and how many of them go together unless they are neighbours in memory.
_UNIT, _APART = 32, 8
_KERNEL, _DIM, _REVERSE = range(3)
_LANES, _LENGTH, _AFTER, _BACKWARDS, _ARRAYS = range(5)

#: `step(index, state, *elements)` gives the result's element and the next state. The first state
#: is None. An element is a list: of one value, or of the two parts of a complex number.
Step = Callable[..., tuple[Sequence[Value], Sequence[Value]]]
_Dtypes = tuple[np.dtype[Any], ...]


def scan(step: Step, dtype: np.dtype[Any], dim: int, reverse: bool, *operands: Array) -> Array:
    """A result of the given dtype, and of the shape that the operands have."""
    result, dense, kinds = np.empty(operands[0].shape, dtype), [], [dtype]
    for operand in operands:
        assert operand.shape == result.shape
        dense.append(np.ascontiguousarray(operand))
        kinds.append(operand.dtype)
    if result.size:
        _scanning(step, dim, reverse, *kinds)(result, *dense)
    return result


@lru_cache(256)
def _scanning(step: Step, dim: int, reverse: bool, *kinds: np.dtype[Any]) -> Callable[..., None]:
    threads.start_workers()
    return arrays.builtin(_entry, [_kernel(step, kinds, jit.host()).address, dim, reverse])


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    job, dim = code.scratch("i64", code.count + _ARRAYS), code.table.word(_DIM)
    before, length, after = extents(code.argument(0), dim, dim + 1)
    for word, value in enumerate((before * after, length, after, code.table.word(_REVERSE))):
        job.set_word(word, value)
    code.loop(0, code.count, lambda i: job.set_word(i + _ARRAYS, code.argument(i).data()))
    units = (before * after).parts(_UNIT)
    code.run(code.table.word(_KERNEL, "ptr"), job, units, before * length * after)
    code.ret(code.none())
    return code


@cache
def _kernel(step: Step, kinds: _Dtypes, target: Target) -> jit.Code:
    """The first of its arrays is the result."""
    code = Kernel()
    count, length, after, backwards = map(code.table.word, (_LANES, _LENGTH, _AFTER, _BACKWARDS))
    scalars = [scalar_of(np.empty(0, kind).real.dtype) for kind in kinds]
    parts = [2 if kind.kind == "c" else 1 for kind in kinds]
    starts = [code.table.word(_ARRAYS + n, "ptr") for n in range(len(kinds))]

    def advance(first: Value, runs: int, width: int) -> None:
        """Scan the lanes from `first` on, in `runs` of `width` neighbours each."""
        lanes = [first + run for run in range(runs)]
        origins = [lane // after * length * after + lane % after for lane in lanes]

        def places(n: int, part: int, index: Value) -> list[Value]:
            row = starts[n].at(scalars[n], index * after * parts[n] + part)
            return [row.at(scalars[n], origin * parts[n]) for origin in origins]

        def read(n: int, part: int, index: Value) -> Value:
            return code.vector([place.load(scalars[n], width) for place in places(n, part, index)])

        def move(i: Value, *state: Value) -> Sequence[Value]:
            index = (backwards > 0).select(length - 1 - i, i)
            given = [[read(n, p, index) for p in range(parts[n])] for n in range(1, len(kinds))]
            element, following = step(index.splat(runs * width), state or None, *given)
            for part, value in enumerate(element):
                rounded = cast(value, scalars[0])
                for run, place in enumerate(places(0, part, index)):
                    place.store(rounded.lane(run) if runs > 1 else rounded)
            return following

        code.each(1, length, move, move(code.constant("i64", 0)))

    def unit(number: Value) -> None:
        first = number * _UNIT
        left = (count - first).intrinsic("smin", _UNIT)
        if max(parts) == 1:
            with code.when(are_neighbours := first % after + _UNIT <= after):
                advance(first, 1, _UNIT)
            left = are_neighbours.select(0, left)
        code.each(0, left // _APART, lambda i: advance(first + i * _APART, _APART, 1))
        code.each(left - left % _APART, left, lambda i: advance(first + i, 1, 1))

    code.loop(code.start, code.stop, unit)
    code.ret(0)
    return jit.compile_functions([code], target)[0]
