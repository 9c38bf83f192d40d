"""Follows the state that definitions hold: functions, their wrappers, classes and modules."""

from __future__ import annotations

import enum
import functools
import types
from typing import TYPE_CHECKING, Any

from dualgrad.compiler.trace import values
from dualgrad.compiler.trace.bytecode import Habit
from dualgrad.compiler.trace.numbers import pin_all
from dualgrad.compiler.trace.origin import Origin, origin_of

if TYPE_CHECKING:
    from dualgrad.compiler.trace.state import State


class Definitions:
    def __init__(self, state: State) -> None:
        self.state, self.source = state, state.source
        #: The `id` of each piece of code whose closure is guarded, or made during the trace.
        self.closures: set[int] = set()
        self._entered: set[int] = set()

    def enter(self, value: Any, label: str) -> None:
        """Follow what a class, a module or a wrapper around the user's function holds."""
        if id(value) in self._entered:
            return
        self._entered.add(id(value))
        if isinstance(value, type):
            for base in value.__mro__:
                if origin_of(base) is Origin.USER and id(base) not in self.state.names:
                    self._class(base, label)
        elif isinstance(value, types.ModuleType):
            if origin_of(value) is Origin.USER:
                self._module(value, label)
        elif isinstance(value, enum.Enum):
            self.enter(type(value), type(value).__name__)
        else:
            for inner in values.wrapped_by(value):
                self._fixed(inner, label)
            if type(value) is values.LRU_CACHE and origin_of(value.__wrapped__) is Origin.USER:
                self._cache(value, label)

    def _fixed(self, value: Any, label: str) -> None:
        """Follow a value whose place needs no guard."""
        name = self.source.constant(value)
        if values.is_constant(value):
            self.enter(value, label)
        elif not values.is_plain(value):
            pin_all(self.state.visit(value, name, label))

    def _cache(self, cache: Any, label: str) -> None:
        source, label = self.source, f"the cache of {label}"
        holder = self.state.holder(str, lambda _: label, functools.partial(values.cached_by, cache))
        now = f"{source.constant(values.cached_by)}({source.constant(cache)}).keys()"
        source.miss_if(f"not {now} >= {source.constant(set(holder.before))}", f"{label} changed")
        for entry in holder.before.values():
            self._fixed(entry, label)

    def _module(self, module: types.ModuleType, label: str) -> None:
        """Its attributes are its code's globals, and are guarded as those."""
        name, known = self.source.constant(module), set(values.members_of(module))
        self.state.count_attributes(module, name, label, only_if_probed=True)
        self.state.holder(
            lambda key: f"{name}.{key}",
            lambda key: f"{label}.{key}",
            lambda: {key: x for key, x in values.members_of(module).items() if key not in known},
        )
        for key in known:
            guard = functools.partial(self.state.uses_global, vars(module), key)
            self.state.triggers.when((key, Habit.REFLECTS), guard)

    def _class(self, kind: type, label: str) -> None:
        name = self.state.names[id(kind)] = self.source.constant(kind)
        holder = self.state.holder(
            lambda key: f"{name}.{key}",
            lambda key: f"{label}.{key}",
            functools.partial(values.members_of, kind),
            lambda key: f"{name}.__dict__[{self.source.constant(key)}]",
        )
        self.state.count_attributes(kind, name, label, only_if_probed=False)
        self.state.by_mention(holder)
        for key, member in holder.before.items():  # These may be called without being named.
            if code := values.code_of(member):
                self.state.triggers.when(
                    [id(code)], functools.partial(self.state.follow, holder, key)
                )
            elif key.startswith("__") and callable(member):
                self.state.follow(holder, key)

    def function(self, function: types.FunctionType, name: str, label: str) -> None:
        """A function may be made anew for each call, so it is known by its code and globals."""
        source, code = self.source, function.__code__
        self.state.names[id(function)], self.state.objects[name] = name, function
        self.closures.add(id(code))
        differs = f"{name}.__code__ is not {source.constant(code)}"
        if name not in source.constants and origin_of(function) is Origin.USER:
            differs += f" or {name}.__globals__ is not {source.constant(function.__globals__)}"
        source.miss_if(differs, f"{label} was replaced")

        def follow() -> None:
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            for i, (key, cell) in enumerate(cells):
                holder = self.state.holder(
                    lambda _, i=i: f"{name}.__closure__[{i}].cell_contents",
                    lambda _, key=key: key,
                    functools.partial(values.cell_contents, cell),
                )
                if holder.before:
                    self.state.follow(holder, 0)
            for field in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, field):
                    pin_all(self.state.visit(defaults, f"{name}.{field}", f"a default of {label}"))

        self.state.triggers.when([id(code)], follow)
        self.state.attributes(function, name, label)
