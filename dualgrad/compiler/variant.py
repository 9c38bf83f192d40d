"""Turns a finished trace into a Python function that checks the guards and replays the call.

def variant(mode, args, kwargs):
    ...guards, each of which returns a `Miss`...
    ...allocate the outputs, and run the program...
    ...repeat the assignments that the traced call made, and build its result...
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.compiler.emit import runtime
from dualgrad.compiler.graph import Node, reachable
from dualgrad.compiler.program import Program
from dualgrad.compiler.trace.places import Seen
from dualgrad.compiler.trace.source import Miss, any_same
from dualgrad.compiler.trace.state import State
from dualgrad.core import node as tape
from dualgrad.core.aliasing import refresh
from dualgrad.core.codegen import define, function_source
from dualgrad.core.tensor import offset_of, wrap
from dualgrad.core.types import Array
from dualgrad.native.elementwise import FAILED

Variant = Callable[[Any, Any, Any], Any]

#: Misses after which the call is to run eagerly, and not to be traced again.
RUN_EAGERLY = Miss("it cannot be compiled")
OVERLAPPING = Miss("a write to, or a gradient of, a tensor that shares memory with another")
_TIED = Miss("two of its tensors are now the same one")
_CHANGED = Miss("the structure of its arguments or state changed")


def _function(state: State, body: list[str]) -> Variant:
    source = state.source
    guards = [f"    {line}" for line in source.lines]
    lines = ["try:", *guards, "except Exception:", f"    return {source.constant(_CHANGED)}", *body]
    text = function_source("variant", ("mode", "args", "kwargs"), lines)
    return define("variant", text, dict(source.constants), remember=False)


def eager_variant(state: State) -> Variant:
    """Recognises calls like a traced one that could not be compiled."""
    return _function(state, [f"return {state.source.constant(RUN_EAGERLY)}"])


def _guard_tensor(state: State, seen: Seen) -> None:
    source, name = state.source, seen.name
    source.lines.append(f"if {name}._view is not None: {source.constant(refresh)}({name})")
    is_leaf = f"type({name}._node) is {source.constant(tape.Leaf)}"
    if seen.node is None:
        differs = f"{name}._node is not None"
    elif isinstance(seen.node, tape.Leaf):
        differs = f"not {is_leaf}" + f" or {name}._node.hooks" * state.tracer.went_backward
    else:
        differs = f"{name}._node is None or {is_leaf}"
    source.miss_if(f"{differs} or {name}._tags", f"the history of {seen.label} changed")
    if state.tracer.read_offsets:
        moved = f"{source.constant(offset_of)}({name}) != {offset_of(wrap(seen.array))}"
        source.miss_if(moved, f"{seen.label} starts elsewhere in its memory")


def compiled_variant(
    state: State, results: list[Node], ending: list[str]
) -> tuple[Variant, Program]:
    """A variant that computes the results, as `out0` and so on, and then runs the given lines."""
    source, tracer = state.source, state.tracer
    buffers = state.buffers.values()
    writes = {x.first: x.value for x in buffers if x.value is not x.first}
    used = {*reachable([*results, *writes.values(), *tracer.graph.effects]), *writes}

    inputs: dict[Node, runtime.Expected] = {}
    names: dict[Node, str] = {}
    statuses: list[Any] = [None, RUN_EAGERLY, OVERLAPPING]
    assert (statuses[FAILED], statuses[runtime.OVERLAP]) == (RUN_EAGERLY, OVERLAPPING)
    afterwards = []
    for seen in state.tensors.values():
        node, name = seen.buffer.first, seen.name
        if seen.only_grad and node not in used:
            continue
        _guard_tensor(state, seen)
        use = runtime.WRITTEN * (node in writes) | runtime.DIFFERENTIATED * bool(seen.node)
        if node in inputs:
            source.miss_if(f"{name}._data is not {names[node]}", f"{seen.label} moved")
            use |= inputs[node].use
        else:
            names[node] = f"{name}._data"
            statuses.append(Miss(f"{seen.label} is not {_described(seen.array)} any more"))
        inputs[node] = runtime.Expected.like(seen.array, use)
        if node in writes:
            # The part of `Storage.written` that anything depends on, without the cost of a call.
            afterwards.append(f"if s := {name}._storage: s.version += 1")
    # Tensors that have become one need a new trace. Only those that overlap cannot be compiled.
    tied = f"status == {runtime.OVERLAP} and {any_same(list(names.values()))}"
    for name, node in tracer.numbers.items():
        inputs[node] = runtime.Expected(node.dtype, (), (), 0)
        names[node] = source.variable(f"{source.constant(np.array)}({name})")
        statuses.append(Miss("a number grew out of range"))

    program = Program(tracer.graph, inputs, results, writes)
    empty, arenas = source.constant(np.empty), source.constant(program.arenas)
    outputs = [f"out{i}" for i in range(len(results))]
    arguments = ", ".join([*names.values(), *outputs, source.constant(program.constants)])
    body = [
        *(
            f"out{i} = {empty}({x.shape}, {source.constant(x.dtype)})"
            for i, x in enumerate(results)
        ),
        f"try: arena = {arenas}.pop()",
        f"except IndexError: arena = {source.constant(program)}.new_arena()",
        f"try: status = {source.constant(program.run)}({arguments}, arena)",
        # The function may catch what a NumPy kernel raises, so it has to see the error itself.
        f"except Exception: status = {FAILED}",
        f"{arenas}.append(arena)",
        "if status:",
        f"    return {source.constant(_TIED)} if {tied} else {source.constant(statuses)}[status]",
        *afterwards,
        *ending,
    ]
    return _function(state, body), program


def _described(array: Array) -> str:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return f"{array.dtype}{list(array.shape)} with strides {strides}"
