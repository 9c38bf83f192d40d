"""Finds the Python state that a traced function can see, and writes guards for it.

Starting from the function and its arguments, it follows containers, closures, and those attributes
and globals whose names occur in code that runs. Each place is copied when it is first reached,
before the function can have changed it, so that side effects show afterwards. Guards go by
structure and not identity, so one trace serves any tensors of the same layout.
"""

from __future__ import annotations

import builtins
import collections
import functools
import keyword
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dualgrad.compiler.trace import maths, values
from dualgrad.compiler.trace.bytecode import ATTRIBUTE_FIELD, Habit
from dualgrad.compiler.trace.definitions import Definitions
from dualgrad.compiler.trace.numbers import Number, pin_all
from dualgrad.compiler.trace.origin import Origin, origin_of, users_line
from dualgrad.compiler.trace.places import Holder, Seen, Triggers, ValueHistory
from dualgrad.compiler.trace.source import Source, any_same, same
from dualgrad.compiler.trace.tracer import Buffer, Tracer
from dualgrad.core.aliasing import refresh
from dualgrad.core.dispatch import check_levels
from dualgrad.core.modes import EAGER, current_mode, using
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.compound import Compound

MAX_GUARDS = 50_000
#: Comparing a larger NumPy array at each call would cost more than compiling saves.
MAX_ARRAY_BYTES = 1 << 22
#: A longer container of plain values is compared as a whole.
_LONG = 32


class State:
    def __init__(self, history: ValueHistory) -> None:
        self.history, self.source = history, Source()
        self.tracer = Tracer(self.source)
        self._may_vary = history.may_vary()
        #: Fired with the `id` of each piece of code that runs, its attributes and its habits.
        self.triggers = Triggers()
        self.holders: list[Holder] = []
        self.tensors: dict[int, Seen] = {}
        self.buffers: dict[int, Buffer] = {}
        #: NumPy arrays and sets, each with its label and a test that it is as it was.
        self.contents: list[tuple[str, Callable[[], bool]]] = []
        #: The name in the guards of each object that was reached, and the objects by name.
        self.names: dict[int, str] = {}
        self.objects: dict[str, Any] = {}
        #: For each name in the user's code, a line that stores it or else one that mentions it.
        self.lines: dict[str, str] = {}
        self._globals: set[tuple[int, str]] = set()
        self.definitions = Definitions(self)
        self.triggers.when([Habit.ASKS_TYPE], self._forbid_stand_ins)

    def line_of(self, label: str) -> str:
        """Where the user's code uses what a label names."""
        known = [name for name in re.findall(r"\w+", label) if name in self.lines]
        return self.lines[known[-1]] if known else users_line(sys._getframe())

    def refuse(self, what: str, label: str) -> None:
        self.tracer.obstacle = self.tracer.obstacle or (what, self.line_of(label))

    def _forbid_stand_ins(self) -> None:
        self.history.forbid_stand_ins()
        if self.source.has_stand_ins:
            self.refuse("type() of a number that may vary", "type")

    def release(self) -> None:
        """Let go of the user's objects now: the holders and this object refer to each other."""
        vars(self.tracer).clear()
        vars(self).clear()

    # Places

    def uses_global(self, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) in self._globals:
            return
        self._globals.add((id(namespace), name))
        space, key = self.source.constant(namespace), self.source.constant(name)
        contents = functools.partial(values.global_named, namespace, name)
        holder = self.holder(lambda _: f"{space}[{key}]", str, contents)
        if holder.before:
            self.follow(holder, name)
        elif name in namespace:
            self.source.miss_if(f"{self.source.constant(contents)}()", f"{name} was imported")
        elif not hasattr(builtins, name):
            self.source.miss_if(f"{key} in {space}", f"{name} was defined")

    def assign(self, holder: Holder, key: Any, value: Any) -> None:
        self._run(f"{holder.place(key)} = value", value=value)

    def replace(self, holder: Holder, key: Any, old: Any, new: Any) -> bool:
        """Assign only if the place still holds `old`, so as to lose no other thread's write.

        Python switches threads at calls and loops, and this statement has neither.
        """
        place = holder.place(key)
        try:
            return bool(
                self._run(f"if done := {place} is old: {place} = new", old=old, new=new)["done"]
            )
        except Exception:  # The place is gone, or its object is frozen.
            return False

    def _run(self, statement: str, **given: Any) -> dict[str, Any]:
        code = compile(statement, "<dualgrad assignment>", "exec")
        known = collections.ChainMap(given, self.objects, self.source.constants)
        exec(code, scope := {name: known[name] for name in code.co_names if name in known})
        return scope

    def holder(self, *args: Any, **kwargs: Any) -> Holder:
        self.holders.append(Holder(*args, **kwargs))
        return self.holders[-1]

    def follow(self, holder: Holder, key: Any, source: str | None = None) -> None:
        value, label = holder.before[key], holder.label(key)
        stand_in = self.visit(value, source or (holder.read or holder.place)(key), label)
        if stand_in is value:
            return
        holder.stand_ins[key] = stand_in  # First, so that an interrupt cannot leave it in place.
        if not self.replace(holder, key, value, stand_in):
            del holder.stand_ins[key]
            pin_all(stand_in)

    def by_mention(self, holder: Holder) -> None:
        is_namespace = holder.kind is not None and issubclass(holder.kind, types.SimpleNamespace)
        habits = [Habit.REFLECTS, Habit.READS_WHOLE] if is_namespace else [Habit.REFLECTS]
        for key in holder.before:
            events = (key,) if str(key).startswith("__") else (key, *habits)
            self.triggers.when(events, functools.partial(self.follow, holder, key))

    def guard_identities(self, assigned_to: set[type | None]) -> None:
        """Where it could matter, check that objects which were distinct still are."""
        compared = Habit.COMPARES_IDENTITY in self.triggers.happened
        groups = collections.defaultdict(list)
        for name, value in self.objects.items():
            kind = type(value)
            is_own = origin_of(kind) is Origin.USER and not isinstance(value, Tensor)
            if (compared or is_own or kind in assigned_to) and kind is not types.MethodType:
                groups[value.__code__ if kind is types.FunctionType else kind].append(name)
        for names in groups.values():
            if len(names) > 1:
                self.source.miss_if(any_same(names), "two of its objects are now the same one")

    # Values

    def visit(self, value: Any, expression: str, label: str) -> Any:
        """Guard a value, and return what the function should see in its place."""
        source, kind = self.source, type(value)
        if len(source.lines) > MAX_GUARDS:
            self.refuse(f"{label}, which holds too many values to check at each call,", label)
            return value
        if kind is Number and value.source is source:  # Its place was reached another way.
            source.miss_if(f"{expression} is not {value.name}", f"{label} was replaced")
            return value
        if values.is_plain(value):
            return self._plain(value, source.variable(expression), label)
        if id(value) in self.names:
            source.miss_if(f"{expression} is not {self.names[id(value)]}", f"{label} was replaced")
            if id(value) in self.tensors:
                self.tensors[id(value)].only_grad = False
            return value
        if values.is_constant(value):
            original = source.constant(maths.original_of(value))
            source.miss_if(f"{expression} is not {original}", f"{label} changed")
            if (stand_in := maths.stand_in_for(value)) is not value and self._may_vary:
                source.has_stand_ins = True
                return stand_in
            self.definitions.enter(value, label)
            return value
        name = source.variable(expression)
        if kind is types.FunctionType:
            self.definitions.function(value, name, label)
            return value
        source.miss_if(f"type({name}) is not {source.constant(kind)}", f"{label} changed type")
        self.definitions.enter(kind, kind.__name__)
        if issubclass(kind, tuple):
            return self._tuple(value, name, label)
        self.names[id(value)], self.objects[name] = name, value
        if isinstance(value, Compound):
            self.refuse(f"{label}, a {value._kind} tensor,", label)
            return value
        if isinstance(value, Tensor):
            self._tensor(value, name, label)
        elif isinstance(value, np.ndarray | bytearray):
            self._by_content(value, name, label)
        elif isinstance(value, (*values.SEQUENCES, dict, set, frozenset)):
            self._container(value, name, label)
        elif parts := values.parts_of(value):
            for part in parts:
                inner = value() if part == "()" else getattr(value, part[1:])
                pin_all(self.visit(inner, name + part, label))
        elif values.hides_state(kind):
            self.refuse(f"{label}, a {kind.__name__} whose state cannot be guarded,", label)
        if kind is not types.MethodType:
            self.attributes(value, name, label)
        return value

    def _plain(self, value: Any, name: str, label: str) -> Any:
        source = self.source
        if type(value) in values.NUMBERS and self.history.varies(label, value):
            condition = f"type({name}) is not {source.constant(type(value))}"
            source.miss_if(condition, f"{label} changed type")
            return Number(value, name, label, source)
        if isinstance(value, str | bytes) and self.history.keeps_changing(label, value):
            self.refuse(f"{label}, a string that keeps changing,", label)
            return value
        if isinstance(value, str) and ATTRIBUTE_FIELD.search(value):
            self.triggers.fire(Habit.REFLECTS)
        old = source.constant(value)
        condition = f"{name} is not {old} and not {source.constant(same)}({name}, {old})"
        source.miss_if(condition, f"{label} changed")
        return value

    def _unpack(self, items: Iterable[Any], expression: str) -> list[str]:
        names = [self.source.fresh() for _ in items]
        self.source.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def _tuple(self, value: tuple[Any, ...], name: str, label: str) -> Any:
        names = self._unpack(value, name)
        items = [self.visit(x, names[i], f"{label}[{i}]") for i, x in enumerate(value)]
        if type(value) is not tuple and (hasattr(value, "__dict__") or not hasattr(value, "_make")):
            pin_all(tuple(items))  # Nobody knows how to make another like it.
            self.objects[name] = value
            self.attributes(value, name, label)
            return value
        unchanged = all(a is b for a, b in zip(items, value, strict=True))
        return value if unchanged else getattr(value, "_make", tuple)(items)

    def _container(self, value: Any, name: str, label: str) -> None:
        source, is_dict = self.source, isinstance(value, dict)
        everything = [*value, *value.values()] if is_dict else value
        if len(value) > _LONG and all(type(x) in (int, float, str, bool) for x in everything):
            self._by_content(value, name, label)
            return
        holder = self.holder(
            lambda key: f"{name}[{self.names.get(id(key)) or source.constant(key)}]",
            lambda key: f"{label}[{'...' if isinstance(key, Tensor) else repr(key)}]",
            (lambda: dict(value.items())) if is_dict else (lambda: dict(enumerate(value))),
            may_grow=is_dict,
            kind=type(value),
        )
        keys = list(holder.before)
        if is_dict and all(type(key) is str for key in keys):
            source.miss_if(f"[*{name}] != {source.constant(keys)}", f"the keys of {label} changed")
        elif is_dict:
            for key, key_name in zip(keys, self._unpack(keys, name), strict=True):
                pin_all(self.visit(key, key_name, f"a key of {label}"))
        names = self._unpack(keys, f"{name}.values()" if is_dict else name)
        for key, item_name in zip(keys, names, strict=True):
            self.follow(holder, key, item_name)

    def _by_content(self, value: Any, name: str, label: str) -> None:
        source, fingerprint = self.source, values.fingerprint
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            self.refuse(f"{label}, an array of objects,", label)
        elif isinstance(value, np.ndarray) and value.nbytes > MAX_ARRAY_BYTES:
            self.refuse(f"{label}, a large NumPy array and not a tensor,", label)
        elif self.history.keeps_changing(label, before := fingerprint(value)):
            self.refuse(f"{label}, which keeps changing and is not a tensor,", label)
        else:
            condition = f"{source.constant(fingerprint)}({name}) != {source.constant(before)}"
            source.miss_if(condition, f"the contents of {label} changed")
            self.contents.append((label, lambda: bool(fingerprint(value) == before)))

    def _tensor(self, tensor: Tensor, name: str, label: str) -> None:
        self._input(tensor, name, label, only_grad=False)
        grad, place, label = tensor._grad, f"{name}._grad", f"{label}.grad"
        self.holder(lambda _: place, lambda _: label, lambda: {"grad": tensor._grad})
        if grad is None or id(grad) in self.names or isinstance(grad, Compound):
            self.visit(grad, place, label)
        else:
            name = self.names[id(grad)] = self.source.variable(place)
            self.objects[name] = grad
            kind = self.source.constant(type(grad))
            self.source.miss_if(f"type({name}) is not {kind}", f"{label} changed")
            self._input(grad, name, label, only_grad=True)

    def _input(self, tensor: Tensor, name: str, label: str, only_grad: bool) -> None:
        """Its own guards are written at the end, when its use is known."""
        try:
            with using(EAGER.mode(True, False, False)):
                check_levels(refresh(tensor), current_mode())
        except RuntimeError:  # If it has no business here, using it raises that again.
            self.refuse(f"{label}, which belongs to a transform,", label)
        array = tensor._data
        if id(array) not in self.buffers:
            if self.tracer.knows(array):
                self.refuse(f"storing a tensor in {label}", label)
            self.buffers[id(array)] = self.tracer.add_input(array)
        as_it_is = (array, storage_of(tensor), tensor._node, tensor._view)
        buffer = self.buffers[id(array)]
        self.tensors[id(tensor)] = Seen(tensor, name, label, *as_it_is, buffer, only_grad)

    def attributes(self, value: Any, name: str, label: str) -> None:
        kind, source, slots = type(value), self.source, values.slots_of(type(value))

        def place(key: str) -> str:
            return f"{name}.{key}" if key in slots else f"{name}.__dict__[{source.constant(key)}]"

        def read(key: str) -> str:
            is_name = key.isidentifier() and key.isascii() and not keyword.iskeyword(key)
            is_direct = is_name and not hasattr(getattr(kind, key, 0), "__set__")
            return f"{name}.{key}" if is_direct else place(key)

        if hasattr(value, "__dict__"):
            is_bare = isinstance(value, Tensor | types.FunctionType) and not vars(value)
            self.count_attributes(value, name, label, only_if_probed=is_bare)
        contents = functools.partial(values.attributes_of, value, slots)
        holder = self.holder(place, lambda key: f"{label}.{key}", contents, read, kind=kind)
        for key in set(slots) - holder.before.keys():
            source.miss_if(f"hasattr({name}, {source.constant(key)})", f"{label}.{key} was set")
        self.by_mention(holder)

    def count_attributes(self, value: Any, name: str, label: str, only_if_probed: bool) -> None:
        condition = f"len({name}.__dict__) != {len(vars(value))}"
        guard = functools.partial(
            self.source.miss_if, condition, f"{label} gained or lost an attribute"
        )
        if only_if_probed:
            self.triggers.when([Habit.PROBES], guard)
        else:
            guard()
