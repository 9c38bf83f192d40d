"""Writes the source that builds a call's result, and repeats its assignments, from the outputs."""

from __future__ import annotations

import collections
import enum
from typing import Any

from dualgrad.compiler.graph import Node
from dualgrad.compiler.trace import maths, values
from dualgrad.compiler.trace.history import History
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.origin import Origin, is_native_type, origin_of
from dualgrad.compiler.trace.places import Seen
from dualgrad.compiler.trace.state import State
from dualgrad.core import devices, dtypes
from dualgrad.core import node as tape
from dualgrad.core.aliasing import Chain, base_of, refresh, replay
from dualgrad.core.codegen import tuple_source
from dualgrad.core.modes import current_mode, using
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.core.types import Array
from dualgrad.ops.compound import Compound

_FIXED = (type(None), bool, enum.Enum, dtypes.dtype, devices.device)
_MAPPINGS = (collections.OrderedDict, dict)


class Results:
    """Collects what a call must return and assign, and the `outputs` that this takes."""

    def __init__(self, state: State) -> None:
        self.state, self.source, self.tracer = state, state.source, state.tracer
        self.outputs: list[Node] = []
        #: Lines that need the inputs as they were, those that change them, and the last ones.
        self._first: list[str] = []
        self._lines: list[str] = []
        self._last: list[str] = []
        self._made: dict[int, str] = {}
        #: The first tensor that was put on each output, by the `id` of the traced array.
        self._owners: dict[int, str] = {}
        self._with_history: dict[str, tape.Node] = {}
        #: The names of the tensors that the call made require grad.
        self._leaves: dict[tape.Node, str] = {}
        self._by_buffer = collections.defaultdict(list)
        for seen in state.tensors.values():
            self._by_buffer[seen.buffer].append(seen)

    def lines(self, returned: str) -> list[str]:
        """All that a variant does once its program has run."""
        history = self._history() if self._with_history and not self.tracer.obstacle else []
        return [*self._first, *self._lines, *history, *self._last, f"return {returned}"]

    def assign(self, place: str, value: Any) -> None:
        self._lines.append(f"{place} = {self.expression(value)}")

    def move(self, seen: Seen) -> None:
        """Repeat an assignment to a tensor's `data`."""
        name, seen.only_grad = seen.name, False
        data, storage = self._memory(seen.tensor._data, name)
        self._lines.append(f"{name}._data, {name}._storage, {name}._view = {data}, {storage}, None")

    def switch_grad(self, seen: Seen) -> None:
        """Repeat a change of a leaf's `requires_grad`."""
        name, seen.only_grad = seen.name, False
        if seen.tensor._node is None:
            self._last.append(f"{name}.requires_grad_(False)")
        else:
            self._leaves[seen.tensor._node] = name
            self._first.insert(0, f"{name}.requires_grad_()")
            hooks = f"hasattr({name}, '_leaf') and {name}._leaf.hooks"
            self.source.miss_if(hooks, f"{seen.label} has hooks")

    def expression(self, value: Any) -> str:
        """The source of a value like this one, made from the call's inputs and outputs."""
        value = maths.original_of(value)
        kind, source = type(value), self.source
        if kind is Number:
            return str(value.name) if value.source is source else source.constant(value.value)
        if id(value) in self.state.names:
            if id(value) in self.state.tensors:
                self.state.tensors[id(value)].only_grad = False
            return self.state.names[id(value)]
        if values.is_plain(value) or isinstance(value, _FIXED):
            return source.constant(value)
        if values.is_constant(value) and source.knows(value):
            return source.constant(value)
        if isinstance(value, tuple) and not getattr(value, "__dict__", None):
            items = tuple_source(map(self.expression, value))
            make = getattr(kind, "_make", kind)
            return items if kind is tuple else f"{source.constant(make)}({items})"
        if id(value) not in self._made:
            name = self._made[id(value)] = source.fresh()
            (self._tensor if isinstance(value, Tensor) else self._object)(value, name)
        return self._made[id(value)]

    def _items(self, pairs: dict[Any, Any]) -> str:
        items = (f"{self.expression(key)}: {self.expression(x)}" for key, x in pairs.items())
        return f"{{{', '.join(items)}}}"

    def _object(self, value: Any, name: str) -> None:
        """Make it empty first, since what it holds may refer back to it."""
        kind, constant, lines = type(value), self.source.constant, self._lines
        is_opaque = values.hides_state(kind, but=(list, *_MAPPINGS)) or hasattr(kind, "__del__")
        if is_opaque or origin_of(value) is Origin.ENGINE or kind is object:
            self.tracer.untraceable(f"returning or storing a {kind.__name__}")
            return
        if kind in (list, dict):
            lines.append(f"{name} = {kind()}")
            items = self._items(value) if kind is dict else self.expression(tuple(value))
            lines.append(f"{name} {'|=' if kind is dict else '+='} {items}")
            return
        base = next((x for x in (list, *_MAPPINGS) if isinstance(value, x)), None)
        native = next(x for x in kind.__mro__ if is_native_type(x) and "__new__" in vars(x))
        lines.append(f"{name} = {constant(native.__new__)}({constant(kind)})")
        if base is list:
            items = self.expression(tuple(value))
            lines.append(f"list.extend({name}, {items})")
        elif base is not None:
            for key, item in value.items():
                pair = f"{self.expression(key)}, {self.expression(item)}"
                lines.append(f"{constant(base)}.__setitem__({name}, {pair})")
        self._attributes(value, name)

    def _attributes(self, value: Any, name: str) -> None:
        slots = values.slots_of(type(value))
        attributes = values.attributes_of(value, slots)
        for key in attributes.keys() & slots:
            pair = f"{self.source.constant(key)}, {self.expression(attributes.pop(key))}"
            self._lines.append(f"object.__setattr__({name}, {pair})")
        if attributes:
            items = self._items(attributes)
            self._lines.append(f"{name}.__dict__.update({items})")

    def _output(self, array: Array) -> str:
        self.outputs.append(self.tracer.value_of(array))
        return f"out{len(self.outputs) - 1}"

    def _memory(self, array: Array, name: str) -> tuple[str, str]:
        """The array and the storage for a tensor, shared with an input or a result as traced."""
        buffer, chain = self.tracer.source_of(array)
        if inputs := self._by_buffer.get(buffer):
            owner = self._view(inputs[0], chain, False, ".detach()")
        elif (owner := self._owners.setdefault(id(array), name)) == name:
            return self._output(array), "None"
        return f"{owner}._data", f"{self.source.constant(storage_of)}({owner})"

    def _view(self, seen: Seen, chain: Chain, grad: bool, suffix: str = "") -> str:
        name, seen.only_grad, constant = self.source.fresh(), False, self.source.constant
        view = f"{constant(_viewed)}({seen.name}, {constant(chain)}, {grad})"
        self._first.append(f"{name} = {view}{suffix}")
        return name

    def _true_view(self, tensor: Tensor) -> str | None:
        """A view of an input is taken again, which also gives it its history."""
        buffer, chain = self.tracer.source_of(tensor._data)
        for seen in self._by_buffer.get(buffer, ()) if chain and tensor._view else ():
            if base_of(tensor) is base_of(seen.tensor) and (seen.tensor._node or not tensor._node):
                return self._view(seen, chain, bool(tensor._node or not seen.tensor._node))
        return None

    def _tensor(self, tensor: Tensor, name: str) -> None:
        if isinstance(tensor, Compound):
            self.tracer.untraceable(f"a {tensor._kind} tensor")
            return
        constant, node = self.source.constant, refresh(tensor)._node
        if node and node.hooks:
            self.tracer.untraceable("returning or storing a tensor with hooks")
        if type(tensor) is Tensor and (view := self._true_view(tensor)):
            self._lines.append(f"{name} = {view}")
        else:
            data, storage = self._memory(tensor._data, name)
            self._lines.append(f"{name} = {constant(wrap)}({data}, {constant(type(tensor))})")
            if storage != "None":
                self._lines.append(f"{name}._storage = {storage}")
            if isinstance(node, tape.Leaf) and node.tensor() is tensor:
                self._leaves[node] = name
                self._lines.append(f"{name}.requires_grad_()")
            elif node is not None:
                self._with_history[name] = node
        if tensor._grad is not None:
            self.assign(f"{name}._grad", tensor._grad)
        self._attributes(tensor, name)

    def _history(self) -> list[str]:
        seen, constant = list(self.state.tensors.values()), self.source.constant
        inputs = {each.node: each.name for each in seen if each.node is not None} | self._leaves
        history = History(self.tracer, list(self._with_history.values()), list(inputs))
        by_array = {id(each.array): each for each in seen}
        saved: dict[int, str] = {}
        for array in history.arrays:
            owner = by_array.get(id(array))
            if owner and owner.tensor._data is array:
                saved[id(array)], owner.only_grad = owner.name, False
            elif id(array) not in saved:
                saved[id(array)] = self.source.fresh()
                self._lines.append(f"{saved[id(array)]} = {constant(wrap)}({self._output(array)})")
        nodes = tuple_source(f"{name}._node" for name in inputs.values())
        tensors = tuple_source(saved[id(array)] for array in history.arrays)
        history.arrays.clear()
        targets = tuple_source(f"{name}._node" for name in self._with_history)
        return [f"{targets} = {constant(history)}({nodes}, {tensors})"]


def _viewed(tensor: Tensor, chain: Chain, grad: bool) -> Tensor:
    with using(current_mode().with_grad(grad)):
        return replay(tensor, chain)
