"""Gives each buffer a place: in an argument, among the constants, or in the arena."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualgrad.compiler.graph import Graph, Node, contiguous_strides, layout_of
from dualgrad.compiler.plan.fusion import copy_loop, schedule
from dualgrad.compiler.plan.steps import External, Loop, Step
from dualgrad.core.types import Array
from dualgrad.native.elementwise import NATIVE_DTYPES

ALIGNMENT = 64


class Plan(NamedTuple):
    """The arguments of a program are its inputs, its outputs, its constants and its arena."""

    steps: list[Step]
    #: For each buffer, the argument that it lies in and its offset in bytes.
    places: dict[Node, tuple[int, int]]
    constants: Array
    arena_size: int


def is_dense(node: Node) -> bool:
    """Whether a node is all of its root's buffer, in order."""
    layout = layout_of(node)
    steps = zip(layout.strides, contiguous_strides(node.shape), node.shape, strict=True)
    return layout.root.size == node.size and all(a == b or n == 1 for a, b, n in steps)


def plan(
    graph: Graph, inputs: Sequence[Node], outputs: Sequence[Node], writes: dict[Node, Node]
) -> Plan:
    """How to compute the outputs, and the final value of each input that is written."""
    claimed: set[Node] = set()

    def own_buffer(node: Node) -> Node:
        root = layout_of(node).root
        if root in claimed or root.op in ("input", "array") or not is_dense(node):
            root = graph.copy(node)
        claimed.add(root)
        return root

    finals = {target: own_buffer(value) for target, value in writes.items() if target.size}
    results = {len(inputs) + i: own_buffer(node) for i, node in enumerate(outputs) if node.size}
    steps = schedule([*finals.values(), *results.values(), *graph.effects])
    home = _take_over_bases(steps, claimed)
    places = {node: (i, 0) for i, node in enumerate(inputs)}
    places |= {home(node): (position, 0) for position, node in results.items()}

    safe = _safe_in_place(steps, home)
    for target, final in finals.items():
        if is_dense(target) and safe(target, final):
            places[home(final)] = places[target]
        else:
            steps.append(_write_back(graph, final, target))

    buffers = list(dict.fromkeys(x for step in steps for x in (*step.reads, *step.writes)))
    first_free = len(inputs) + len(outputs)
    constants = _pack([x for x in buffers if x.op == "array"], places, first_free)
    arena_size = _allocate(steps, home, places, first_free + 1)
    places |= {buffer: places[home(buffer)] for buffer in buffers}
    needed = [
        step
        for step in steps
        if not (
            isinstance(step, Loop) and step.copies and places[step.copies] == places[step.writes[0]]
        )
    ]
    return Plan(needed, places, constants, arena_size)


def _write_back(graph: Graph, final: Node, target: Node) -> Step:
    source = graph.reshape(final, target.shape)
    if target.dtype in NATIVE_DTYPES:
        return copy_loop(source, layout_of(target), {final: False})
    return External(
        {final: False}, [target], False, graph.copy(source), [layout_of(source)], {0: target}
    )


class _Homes(dict[Node, Node]):
    """Maps a buffer to the first of those that share its place."""

    def __call__(self, node: Node) -> Node:
        return self.get(node, node)


def _take_over_bases(steps: Sequence[Step], kept: set[Node]) -> _Homes:
    """Let an update work in its base's buffer if nothing reads that afterwards."""
    last_read = {buffer: step for step in steps for buffer in step.reads}
    home = _Homes()
    for step in steps:
        base = step.copies if isinstance(step, Loop) else None
        if (
            base
            and last_read[base] is step
            and base not in kept
            and base.op not in ("input", "array")
        ):
            home[step.writes[0]] = home(base)
    return home


def _safe_in_place(steps: Sequence[Step], home: _Homes) -> Callable[[Node, Node], bool]:
    """A test of whether an input's final value can be computed right in the input's memory."""
    last_read = {buffer: i for i, step in enumerate(steps) for buffer in step.reads}
    first_write = {home(x): i for i, step in reversed(list(enumerate(steps))) for x in step.writes}
    last_failure = max([i for i, step in enumerate(steps) if step.may_fail], default=-1)

    def safe(target: Node, final: Node) -> bool:
        start, read = first_write[home(final)], last_read.get(target, -1)
        step = steps[start]
        elementwise = (
            isinstance(step, Loop) and not step.nests[0].reduced and step.reads.get(target)
        )
        return start > last_failure and (read < start or (read == start and bool(elementwise)))

    return safe


def _rounded(node: Node) -> int:
    return -(-node.size * node.dtype.itemsize // ALIGNMENT) * ALIGNMENT


def aligned_bytes(size: int) -> Array:
    """Zeroed memory that starts on a cache line."""
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


def _pack(arrays: list[Node], places: dict[Node, tuple[int, int]], argument: int) -> Array:
    memory, offset = aligned_bytes(sum(map(_rounded, arrays))), 0
    for node in arrays:
        np.ndarray(node.shape, node.dtype, memory, offset)[...] = node.params[0]
        places[node], offset = (argument, offset), offset + _rounded(node)
    return memory


def _allocate(
    steps: Sequence[Step], home: _Homes, places: dict[Node, tuple[int, int]], argument: int
) -> int:
    """Place the remaining buffers in the arena, each in the tightest gap, and return its size."""
    last_use = {home(x): i for i, step in enumerate(steps) for x in (*step.reads, *step.writes)}
    dying: dict[int, list[Node]] = defaultdict(list)
    gaps: list[tuple[int, int]] = []  # Start and end, sorted.
    top = peak = 0
    for i, step in enumerate(steps):
        for buffer in map(home, step.writes):
            if buffer in places:
                continue
            size = _rounded(buffer)
            fitting = [
                (end - start, j) for j, (start, end) in enumerate(gaps) if end - start >= size
            ]
            if fitting:
                j = min(fitting)[1]
                start, end = gaps[j]
                gaps[j : j + 1] = [(start + size, end)] if start + size < end else []
            else:
                start, top = top, top + size
                peak = max(peak, top)
            places[buffer] = (argument, start)
            dying[last_use[buffer]].append(buffer)
        for buffer in dying.pop(i, ()):
            start, end = places[buffer][1], places[buffer][1] + _rounded(buffer)
            j = bisect.bisect(gaps, (start, end))
            if j < len(gaps) and gaps[j][0] == end:
                end = gaps.pop(j)[1]
            if j and gaps[j - 1][1] == start:
                j, start = j - 1, gaps.pop(j - 1)[0]
            if end == top:
                top = start
            elif start < end:
                gaps.insert(j, (start, end))
    return peak
