"""A graph made runnable: native segments, with NumPy kernels between them where needed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.emit import runtime
from dualgrad.compiler.emit.loops import emit_loop
from dualgrad.compiler.emit.products import emit_product
from dualgrad.compiler.graph import Graph, Layout, Node, layout_of
from dualgrad.compiler.plan.memory import aligned_bytes, plan
from dualgrad.compiler.plan.steps import External, Loop, Product, Step
from dualgrad.core import dtypes
from dualgrad.core.types import Array, Shape
from dualgrad.native import jit
from dualgrad.native.kernel import Kernel, Target

Stage = Callable[..., int]


class Program:
    """`run(*inputs, *outputs, constants, arena)` fills the outputs, and returns a status.

    If that is not 0, the program has changed nothing. Each concurrent call needs an arena of its
    own: take one from `arenas` or `new_arena`, and put it back.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[Node, runtime.Expected | None],
        outputs: Sequence[Node],
        writes: dict[Node, Node],
    ) -> None:
        steps, places, self.constants, self.arena_size = plan(graph, list(inputs), outputs, writes)
        self.arenas: list[Array] = []
        target = jit.host()
        kernels = _kernels(steps, target)
        everything = list({kernel: None for step in steps for kernel, _ in kernels[step]})
        self._code = jit.compile_functions(everything, target)
        code = dict(zip(everything, self._code, strict=True))

        stages: list[Stage] = []
        checks = [expected for expected in inputs.values() if expected]
        for is_native, run in itertools.groupby(
            [None, *steps], lambda x: not isinstance(x, External)
        ):
            if is_native:
                calls = [
                    runtime.Call(
                        code[kernel],
                        kernel.units,
                        [places[x] for x in buffers],
                        int(kernel.cycles),
                    )
                    for step in run
                    for kernel, buffers in (kernels[step] if step else ())
                ]
                stages.append(runtime.builtin([] if stages else checks, calls))
            else:
                stages += [_numpy_stage(step, places) for step in run if isinstance(step, External)]
        self.run: Stage = stages[0] if len(stages) == 1 else _in_turn(stages)
        #: All its kernels, if nothing runs in NumPy.
        self.calls = calls if len(stages) == 1 else None
        self.cycles = sum(kernel.cycles for step in steps for kernel, _ in kernels[step])
        self.summary = list(_summary(steps, self.arena_size))

    def new_arena(self) -> Array:
        return aligned_bytes(self.arena_size)


def _kernels(steps: Sequence[Step], target: Target) -> dict[Step, list[tuple[Kernel, list[Node]]]]:
    """Each step's kernels, with their buffers. Steps that differ only in those share them."""
    found = {}
    emitted: dict[Hashable, list[tuple[Kernel, list[int]]]] = {}
    for step in steps:
        numbers: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
        outline = step.outline(numbers.__getitem__)
        if outline not in emitted:
            emitted[outline] = [(k, [numbers[x] for x in k.buffers]) for k in _emit(step, target)]
        buffers = list(numbers)
        found[step] = [(kernel, [buffers[i] for i in used]) for kernel, used in emitted[outline]]
    return found


def _emit(step: Step, target: Target) -> list[Kernel]:
    if isinstance(step, Product):
        return emit_product(step, target)
    return emit_loop(step, target) if isinstance(step, Loop) else []


def _in_turn(stages: Sequence[Stage]) -> Stage:
    def run(*arguments: Array) -> int:
        for stage in stages:
            if status := stage(*arguments):
                return status
        return 0

    return run


def _window(
    layout: Layout, shape: Shape, places: dict[Node, tuple[int, int]]
) -> Callable[..., Array]:
    """A function that finds a window among a program's arguments."""
    dtype = layout.root.dtype
    if 0 in shape:
        return lambda _: np.empty(shape, dtype)
    position, start = places[layout.root]
    offset, strides = layout.offset * dtype.itemsize, [s * dtype.itemsize for s in layout.strides]
    is_strided = layout.root.op == "input"

    def find(arguments: Sequence[Array]) -> Array:
        memory = arguments[position]
        if not is_strided or memory.flags.c_contiguous:
            return np.ndarray(shape, dtype, memory, start + offset, strides)
        corner = dtypes.as_strided(memory, [2], [offset])[1:]
        return dtypes.as_strided(corner, shape, strides)

    return find


def _numpy_stage(step: External, places: dict[Node, tuple[int, int]]) -> Stage:
    node = step.node
    operands = [
        _window(x, arg.shape, places) for x, arg in zip(step.operands, node.args, strict=True)
    ]
    results = {i: _window(layout_of(x), x.shape, places) for i, x in step.results.items()}
    op, params = node.op, node.params

    def stage(*arguments: Array) -> int:
        arrays = [find(arguments) for find in operands]
        # Copies and fills of dtypes that have no native code come here too.
        data = params[0].run(arrays, params[1]) if op == "external" else (*arrays, *params)[0]
        for position, find in results.items():
            find(arguments)[...] = data[position] if isinstance(data, tuple) else data
        return 0

    return stage


def _summary(steps: Sequence[Step], arena_size: int) -> Iterator[str]:
    in_numpy = sum(isinstance(step, External) for step in steps)
    yield f"{len(steps) - in_numpy} native kernels, {in_numpy} in NumPy, {arena_size}-byte arena"
    for step in steps:
        kind, what = step.described()
        yield f"  {kind:8}{', '.join(f'{x.dtype}{list(x.shape)}' for x in step.writes)} = {what}"
