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

from dualgrad.compiler.graph import Node, reachable
from dualgrad.compiler.native import runtime
from dualgrad.compiler.native.elementwise import FAILED
from dualgrad.compiler.program import Program
from dualgrad.compiler.trace.history import History
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.source import Miss
from dualgrad.compiler.trace.state import Seen, State
from dualgrad.core import dtypes, shapes
from dualgrad.core import node as tape
from dualgrad.core.aliasing import refresh
from dualgrad.core.codegen import define, function_source, tuple_source
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array

Variant = Callable[[Any, Any, Any], Any]

#: Misses after which the call is to run eagerly, and not to be traced again.
RUN_EAGERLY = Miss("it cannot be compiled")
OVERLAPPING = Miss("a write to, or a gradient of, a tensor that shares memory with another")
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


class Replay:
    """Collects what a call must return and assign. `finish` compiles it."""

    def __init__(self, state: State) -> None:
        self.state, self.source, self.tracer = state, state.source, state.tracer
        self.outputs: list[Node] = []
        self.lines: list[str] = []
        self._made: dict[int, str] = {}
        self._with_history: dict[str, tape.Node] = {}

    def _output(self, array: Array) -> str:
        self.outputs.append(self.tracer.value_of(array))
        return f"out{len(self.outputs) - 1}"

    def expression(self, value: Any) -> str:
        """The source of a value like this one, made from the call's inputs and outputs."""
        kind, source = type(value), self.source
        if kind is Number:
            return str(value.name)
        if id(value) in self.state.names:
            if id(value) in self.state.tensors:
                self.state.tensors[id(value)].only_grad = False
            return self.state.names[id(value)]
        if isinstance(value, Tensor):
            return self._tensor(value)
        if value is None or isinstance(
            value, str | int | float | complex | shapes.Size | dtypes.dtype
        ):
            return source.constant(value)
        if isinstance(value, tuple | list):
            items = tuple_source(map(self.expression, value))
            return (
                items
                if kind is tuple
                else f"{source.constant(getattr(kind, '_make', kind))}({items})"
            )
        if kind is dict or kind.__name__ == "OrderedDict":
            pairs = (f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items())
            return f"{source.constant(kind)}({{{', '.join(pairs)}}})"
        self.tracer.untraceable(f"returning a {kind.__name__}")
        return "None"

    def _tensor(self, tensor: Tensor) -> str:
        if id(tensor) not in self._made:
            name = self._made[id(tensor)] = self.source.fresh()
            arguments = f"{self._output(tensor._data)}, {self.source.constant(type(tensor))}"
            self.lines.append(f"{name} = {self.source.constant(wrap)}({arguments})")
            node = refresh(tensor)._node
            if isinstance(node, tape.Leaf) or (node and node.hooks) or vars(tensor):
                self.tracer.untraceable(
                    "returning a new leaf, or a tensor with hooks or attributes"
                )
            elif node is not None:
                self._with_history[name] = node
        return self._made[id(tensor)]

    def assign(self, place: str, value: Any) -> None:
        self.lines.append(f"{place} = {self.expression(value)}")

    def move(self, seen: Seen) -> None:
        """Repeat an assignment to a tensor's `data`."""
        name, seen.only_grad = seen.name, False
        data = self._output(seen.tensor._data)
        self.lines.append(f"{name}._data, {name}._storage, {name}._view = {data}, None, None")

    def _attach_history(self) -> None:
        seen = list(self.state.tensors.values())
        inputs = {each.node: each for each in seen if each.node is not None}
        history = History(self.tracer, list(self._with_history.values()), list(inputs))
        by_array = {id(each.array): each for each in seen}
        saved = {}
        for array in history.arrays:
            if id(array) in by_array:
                saved[id(array)], by_array[id(array)].only_grad = by_array[id(array)].name, False
            elif id(array) not in saved:
                saved[id(array)] = self.source.fresh()
                line = f"{saved[id(array)]} = {self.source.constant(wrap)}({self._output(array)})"
                self.lines.append(line)
        nodes = tuple_source(f"{each.name}._node" for each in inputs.values())
        tensors = tuple_source(saved[id(array)] for array in history.arrays)
        history.arrays.clear()
        targets = tuple_source(f"{name}._node" for name in self._with_history)
        self.lines.append(f"{targets} = {self.source.constant(history)}({nodes}, {tensors})")

    def _guard_tensor(self, seen: Seen) -> None:
        source, name = self.source, seen.name
        source.lines.append(f"if {name}._view is not None: {source.constant(refresh)}({name})")
        is_leaf = f"type({name}._node) is {source.constant(tape.Leaf)}"
        if seen.node is None:
            differs = f"{name}._node is not None"
        elif isinstance(seen.node, tape.Leaf):
            differs = f"not {is_leaf}" + f" or {name}._node.hooks" * self.tracer.went_backward
        else:
            differs = f"{name}._node is None or {is_leaf}"
        source.miss_if(f"{differs} or {name}._tags", f"the history of {seen.label} changed")

    def finish(self, result: Any) -> tuple[Variant, Program] | None:
        """None if something turned up that cannot be replayed."""
        source, tracer = self.source, self.tracer
        returned = self.expression(result)
        if self._with_history and not tracer.obstacle:
            self._attach_history()
        if tracer.obstacle:
            return None
        buffers = self.state.buffers.values()
        writes = {x.first: x.value for x in buffers if x.value is not x.first}
        used = {*reachable([*self.outputs, *writes.values(), *tracer.graph.effects]), *writes}

        inputs: dict[Node, runtime.Expected] = {}
        names: dict[Node, str] = {}
        statuses: list[Any] = [None, RUN_EAGERLY, OVERLAPPING]
        assert (statuses[FAILED], statuses[runtime.OVERLAP]) == (RUN_EAGERLY, OVERLAPPING)
        afterwards = []
        for seen in self.state.tensors.values():
            node, name = seen.buffer.first, seen.name
            if seen.only_grad and node not in used:
                continue
            self._guard_tensor(seen)
            use = runtime.WRITTEN * (node in writes) | runtime.DIFFERENTIATED * bool(seen.node)
            if node in inputs:
                source.miss_if(f"{name}._data is not {names[node]}", f"{seen.label} moved")
                use |= inputs[node].use
            else:
                names[node] = f"{name}._data"
                statuses.append(Miss(f"{seen.label} is not {_described(seen.array)} any more"))
            inputs[node] = runtime.Expected.like(seen.array, use)
            if node in writes:
                afterwards.append(f"if (s := {name}._storage) and s.saved: s.written()")
        for name, node in tracer.numbers.items():
            inputs[node] = runtime.Expected(node.dtype, (), (), 0)
            names[node] = source.variable(f"{source.constant(np.array)}({name})")
            statuses.append(Miss("a number grew out of range"))

        program = Program(tracer.graph, inputs, self.outputs, writes)
        empty, arenas = source.constant(np.empty), source.constant(program.arenas)
        outputs = [f"out{i}" for i in range(len(self.outputs))]
        arguments = ", ".join([*names.values(), *outputs, source.constant(program.constants)])
        body = [
            *(
                f"out{i} = {empty}({x.shape}, {source.constant(x.dtype)})"
                for i, x in enumerate(self.outputs)
            ),
            f"try: arena = {arenas}.pop()",
            f"except IndexError: arena = {source.constant(program)}.new_arena()",
            f"status = {source.constant(program.run)}({arguments}, arena)",
            f"{arenas}.append(arena)",
            f"if status: return {source.constant(statuses)}[status]",
            *afterwards,
            *self.lines,
            f"return {returned}",
        ]
        return _function(self.state, body), program


def _described(array: Array) -> str:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return f"{array.dtype}{list(array.shape)} with strides {strides}"
