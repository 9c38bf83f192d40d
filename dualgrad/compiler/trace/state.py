"""Finds the Python state that a traced function can see, and writes guards for it.

Starting from the function and its arguments, it follows containers, closures, and those attributes
and globals whose names occur in code that runs. Each place is copied when it is first reached,
before the function can have changed it, so that side effects show afterwards. Guards go by
structure and not identity, so one trace serves any tensors of the same layout.
"""

from __future__ import annotations

import collections
import enum
import functools
import keyword
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.origin import Origin, origin_of, users_line
from dualgrad.compiler.trace.source import Source, same
from dualgrad.compiler.trace.tracer import Buffer, Tracer
from dualgrad.core.aliasing import refresh
from dualgrad.core.dispatch import check_levels
from dualgrad.core.modes import EAGER, current_mode, using
from dualgrad.core.node import Node
from dualgrad.core.shapes import Size
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor, storage_of

MAX_GUARDS = 50_000
_PLAIN = (int, float, complex, str, bytes, range, slice, frozenset, Size, np.generic, np.dtype)
_CONSTANT: tuple[type, ...] = (
    type(None),
    bool,
    type(...),
    enum.Enum,
    np.ufunc,
    types.GenericAlias,
    types.UnionType,
)
_CONSTANT += (types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType)
_SEQUENCES = (tuple, list, collections.deque)
#: A longer container of plain values is compared as a whole.
_LONG = 32


@dataclass(eq=False)
class Holder:
    """Anything with named places in it: an object, a dict, a list, a cell, a module's globals."""

    #: From a key to the source of its place, which can be assigned to.
    place: Callable[[Any], str]
    label: Callable[[Any], str]
    contents: Callable[[], dict[Any, Any]]
    before: dict[Any, Any] = field(init=False)
    #: The source that reads a place, where there is a faster one than `place`.
    read: Callable[[Any], str] | None = None
    #: Whether a new key is a way to set something up once, as it is not in a list.
    may_grow: bool = True

    def __post_init__(self) -> None:
        self.before = self.contents()


@dataclass(eq=False)
class Seen:
    """A tensor that was there before the call."""

    tensor: Tensor
    name: str
    label: str
    array: Any
    storage: Storage
    node: Node | None
    buffer: Buffer
    #: Whether it was reached only as another's `grad`, and so matters only if it is used.
    only_grad: bool


@dataclass
class NumberHistory:
    """The numbers that earlier traces of a function met, by label."""

    last: dict[str, Any] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)

    def varies(self, label: str, value: Any) -> bool:
        if not same(self.last.setdefault(label, value), value):
            self.varying.add(label)
        return label in self.varying


class State:
    def __init__(self, tracer: Tracer, history: NumberHistory) -> None:
        self.tracer, self.history, self.source = tracer, history, Source()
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
        self._mentioned: set[str] = set()
        self._everything = False
        self._by_name: dict[str, list[Holder]] = collections.defaultdict(list)
        self._by_code: dict[types.CodeType, list[Callable[[], None]]] = collections.defaultdict(
            list
        )
        self._ran: set[types.CodeType] = set()
        self._globals: set[tuple[int, str]] = set()
        self._stand_ins: list[tuple[Holder, Any, Any]] = []

    # What running code brings into reach

    def code_runs(self, code: types.CodeType, attributes: Iterable[str], everything: bool) -> None:
        self._everything |= everything
        self._mentioned.update(attributes)
        self._ran.add(code)
        for action in self._by_code.pop(code, ()):
            action()
        for name in list(self._by_name) if self._everything else attributes:
            for holder in self._by_name.pop(name, ()):
                self._follow(holder, name)

    def uses_global(self, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._globals:
            self._globals.add((id(namespace), name))
            holder = self._holder(
                lambda key: f"{self.source.constant(namespace)}[{self.source.constant(key)}]",
                str,
                lambda: {name: namespace[name]} if name in namespace else {},
            )
            if holder.before:
                self._follow(holder, name)

    def line_of(self, label: str) -> str:
        """Where the user's code uses what a label names."""
        known = [name for name in re.findall(r"\w+", label) if name in self.lines]
        return self.lines[known[-1]] if known else users_line(sys._getframe())

    def refuse(self, what: str, label: str) -> None:
        self.tracer.obstacle = self.tracer.obstacle or (what, self.line_of(label))

    # Places

    def _holder(self, *args: Any, **kwargs: Any) -> Holder:
        self.holders.append(Holder(*args, **kwargs))
        return self.holders[-1]

    def _follow(self, holder: Holder, key: Any, source: str | None = None) -> None:
        value = holder.before[key]
        stand_in = self.visit(
            value, source or (holder.read or holder.place)(key), holder.label(key)
        )
        if stand_in is not value and holder.contents().get(key) is value:
            self.assign(holder, key, stand_in)
            self._stand_ins.append((holder, key, stand_in))
        elif stand_in is not value:
            self.refuse(f"changing {holder.label(key)}", holder.label(key))

    def assign(self, holder: Holder, key: Any, value: Any) -> None:
        statement = f"{holder.place(key)} = value"
        exec(statement, {**self.source.constants, **self.objects, "value": value})

    def remove_stand_ins(self) -> None:
        for holder, key, stand_in in self._stand_ins:
            if holder.contents().get(key) is stand_in:
                self.assign(holder, key, holder.before[key])

    def release(self) -> None:
        """Let go of the user's objects now: the holders and this object refer to each other."""
        vars(self.tracer).clear()
        vars(self).clear()

    # Values

    def visit(self, value: Any, expression: str, label: str) -> Any:
        """Guard a value, and return what the function should see in its place."""
        source, kind = self.source, type(value)
        if len(source.lines) > MAX_GUARDS:
            self.refuse(f"{label}, which holds too many values to check at each call,", label)
            return value
        if issubclass(kind, _PLAIN) and not issubclass(kind, _CONSTANT):
            return self._plain(value, source.variable(expression), label)
        if id(value) in self.names:
            source.miss_if(f"{expression} is not {self.names[id(value)]}", f"{label} was replaced")
            if id(value) in self.tensors:
                self.tensors[id(value)].only_grad = False
            return value
        if _is_constant(value):
            source.miss_if(f"{expression} is not {source.constant(value)}", f"{label} changed")
            self._inside_constant(value, label)
            return value
        name = source.variable(expression)
        if kind is types.FunctionType:
            self._function(value, name, label)
            return value
        source.miss_if(f"type({name}) is not {source.constant(kind)}", f"{label} changed type")
        if issubclass(kind, tuple):
            return self._tuple(value, name, label)
        self.names[id(value)], self.objects[name] = name, value
        if isinstance(value, Tensor):
            self._tensor(value, name, label)
        elif isinstance(value, np.ndarray | set | bytearray):
            self._by_content(value, name, label)
        elif isinstance(value, (*_SEQUENCES, dict)):
            self._container(value, name, label)
        elif parts := _parts_of(value):
            for part in parts:
                inner = value() if part == "()" else getattr(value, part[1:])
                self._pin(self.visit(inner, name + part, label))
        elif not (hasattr(value, "__dict__") or hasattr(kind, "__slots__")):
            self.refuse(f"{label}, a {kind.__name__} whose state cannot be guarded,", label)
        if kind is not types.MethodType:
            self._attributes(value, name, label)
        return value

    def _pin(self, value: Any) -> None:
        """Stand-ins cannot be put where nothing can be assigned."""
        if type(value) is Number:
            value.pinned()
        for item in value if type(value) is not Number and isinstance(value, tuple) else ():
            self._pin(item)

    def _plain(self, value: Any, name: str, label: str) -> Any:
        source = self.source
        if type(value) in (int, float, np.float64) and self.history.varies(label, value):
            condition = f"type({name}) is not {source.constant(type(value))}"
            source.miss_if(condition, f"{label} changed type")
            return Number(value, name, label, source)
        old = source.constant(value)
        condition = f"{name} is not {old} and not {source.constant(same)}({name}, {old})"
        source.miss_if(condition, f"{label} changed")
        return value

    def _unpack(self, values: Iterable[Any], expression: str) -> list[str]:
        names = [self.source.fresh() for _ in values]
        self.source.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def _tuple(self, value: tuple[Any, ...], name: str, label: str) -> Any:
        names = self._unpack(value, name)
        items = [self.visit(x, names[i], f"{label}[{i}]") for i, x in enumerate(value)]
        unchanged = all(a is b for a, b in zip(items, value, strict=True))
        return value if unchanged else getattr(value, "_make", type(value))(items)

    def _container(self, value: Any, name: str, label: str) -> None:
        source, is_dict = self.source, isinstance(value, dict)
        holder = self._holder(
            lambda key: f"{name}[{self.names.get(id(key)) or source.constant(key)}]",
            lambda key: f"{label}[{'...' if isinstance(key, Tensor) else repr(key)}]",
            (lambda: dict(value.items())) if is_dict else (lambda: dict(enumerate(value))),
            may_grow=is_dict,
        )
        keys, items = list(holder.before), list(holder.before.values())
        if len(items) > _LONG and all(type(x) in (int, float, str, bool) for x in (*keys, *items)):
            self._by_content(value, name, label)
            return
        if is_dict and all(type(key) is str for key in keys):
            source.miss_if(f"[*{name}] != {source.constant(keys)}", f"the keys of {label} changed")
        elif is_dict:
            for key, key_name in zip(keys, self._unpack(keys, name), strict=True):
                self._pin(self.visit(key, key_name, f"a key of {label}"))
        names = self._unpack(items, f"{name}.values()" if is_dict else name)
        for key, item_name in zip(keys, names, strict=True):
            self._follow(holder, key, item_name)

    def _by_content(self, value: Any, name: str, label: str) -> None:
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            self.refuse(f"{label}, an array of objects,", label)
        before = _fingerprint(value)
        condition = (
            f"{self.source.constant(_fingerprint)}({name}) != {self.source.constant(before)}"
        )
        self.source.miss_if(condition, f"the contents of {label} changed")
        self.contents.append((label, lambda: bool(_fingerprint(value) == before)))

    def _tensor(self, tensor: Tensor, name: str, label: str) -> None:
        self._input(tensor, name, label, only_grad=False)
        grad, place, label = tensor._grad, f"{name}._grad", f"{label}.grad"
        self._holder(lambda _: place, lambda _: label, lambda: {"grad": tensor._grad})
        if grad is None or id(grad) in self.names:
            self.visit(grad, place, label)
        else:
            name = self.names[id(grad)] = self.source.variable(place)
            self.objects[name] = grad
            self.source.miss_if(f"{name} is None", f"{label} changed")
            self._input(grad, name, label, only_grad=True)

    def _input(self, tensor: Tensor, name: str, label: str, only_grad: bool) -> None:
        """Its own guards are written at the end, when its use is known."""
        with using(EAGER.mode(True, False, False)):
            check_levels(refresh(tensor), current_mode())
        array = tensor._data
        if id(array) not in self.buffers:
            if self.tracer.knows(array):
                self.refuse(f"storing a tensor in {label}", label)
            self.buffers[id(array)] = self.tracer.add_input(array)
        buffer = self.buffers[id(array)]
        self.tensors[id(tensor)] = Seen(
            tensor, name, label, array, storage_of(tensor), tensor._node, buffer, only_grad
        )

    def _attributes(self, value: Any, name: str, label: str) -> None:
        kind, source = type(value), self.source
        slots = [s for base in kind.__mro__ if base is not Tensor for s in _slots_of(base)]
        if hasattr(value, "__dict__") and not (isinstance(value, Tensor) and not vars(value)):
            condition = f"len({name}.__dict__) != {len(vars(value))}"
            source.miss_if(condition, f"{label} gained or lost an attribute")

        def place(key: str) -> str:
            return f"{name}.{key}" if key in slots else f"{name}.__dict__[{source.constant(key)}]"

        def read(key: str) -> str:
            direct = key.isidentifier() and key.isascii() and not keyword.iskeyword(key)
            return (
                f"{name}.{key}"
                if direct and not hasattr(getattr(kind, key, 0), "__set__")
                else place(key)
            )

        def contents() -> dict[str, Any]:
            filled = {key: getattr(value, key) for key in slots if hasattr(value, key)}
            return {**getattr(value, "__dict__", {}), **filled}

        self._by_mention(self._holder(place, lambda key: f"{label}.{key}", contents, read=read))
        self._inside_constant(kind, kind.__name__)

    def _by_mention(self, holder: Holder) -> None:
        for key in holder.before:
            if key in self._mentioned or (self._everything and not str(key).startswith("__")):
                self._follow(holder, key)
            elif not str(key).startswith("__"):
                self._by_name[key].append(holder)

    def _inside_constant(self, value: Any, label: str) -> None:
        """Follow what a class, a module or one of dualgrad's wrappers holds."""
        source = self.source
        if origin_of(value) is Origin.ENGINE and not isinstance(value, type | types.ModuleType):
            cells = getattr(value, "__closure__", None) or ()
            for inner in (
                getattr(value, "__wrapped__", None),
                *[cell.cell_contents for cell in cells],
            ):
                if callable(inner) and origin_of(inner) is not Origin.ENGINE:
                    self.visit(inner, source.constant(inner), label)
                elif callable(inner):
                    self._inside_constant(inner, label)
        spaces = (
            value.__mro__
            if isinstance(value, type)
            else [value] * isinstance(value, types.ModuleType)
        )
        for space in spaces:
            if origin_of(space) is Origin.USER and id(space) not in self.names:
                self._namespace(space, label)

    def _namespace(self, space: Any, label: str) -> None:
        name = self.names[id(space)] = self.source.constant(space)

        def contents() -> dict[str, Any]:
            pairs = vars(space).items()
            return {k: v for k, v in pairs if k.isidentifier() and not _is_bookkeeping(k, v)}

        holder = self._holder(
            lambda key: f"{name}.{key}",
            lambda key: f"{label}.{key}",
            contents,
            read=lambda key: f"{name}.__dict__[{self.source.constant(key)}]",
        )
        self._by_mention(holder)
        for key, member in holder.before.items():  # Python calls these without their being named.
            if key.startswith("__") or isinstance(space, type):
                inner = getattr(member, "__func__", member)
                if isinstance(inner, types.FunctionType):
                    self._when_running(inner.__code__, functools.partial(self._follow, holder, key))

    def _when_running(self, code: types.CodeType, action: Callable[[], None]) -> None:
        if code in self._ran:
            action()
        else:
            self._by_code[code].append(action)

    def _function(self, function: types.FunctionType, name: str, label: str) -> None:
        """A function may be made anew for each call, so it is known by its code."""
        source, code = self.source, function.__code__
        self.names[id(function)], self.objects[name] = name, function
        source.miss_if(f"{name}.__code__ is not {source.constant(code)}", f"{label} was replaced")

        def follow() -> None:
            for i, (key, cell) in enumerate(
                zip(code.co_freevars, function.__closure__ or (), strict=True)
            ):
                holder = self._holder(
                    lambda _, i=i: f"{name}.__closure__[{i}].cell_contents",
                    lambda _, key=key: key,
                    functools.partial(_cell_contents, cell),
                )
                if holder.before:
                    self._follow(holder, 0)
            for field_name in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, field_name):
                    self._pin(self.visit(defaults, f"{name}.{field_name}", f"a default of {label}"))

        self._when_running(code, follow)
        if vars(function):
            self._attributes(function, name, label)


def _cell_contents(cell: types.CellType) -> dict[int, Any]:
    try:
        return {0: cell.cell_contents}
    except ValueError:
        return {}


def _is_bookkeeping(key: str, value: Any) -> bool:
    return key.startswith("__") and not callable(value)


def _slots_of(kind: type) -> list[str]:
    is_own = origin_of(kind) is Origin.USER
    return [
        k for k, v in vars(kind).items() if is_own and isinstance(v, types.MemberDescriptorType)
    ]


def _fingerprint(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    items = [*value.keys(), *value.values()] if isinstance(value, dict) else list(value)
    return items, list(map(type, items))


def _parts_of(value: Any) -> list[str]:
    """What a wrapper that cannot change holds."""
    if isinstance(value, types.MethodType):
        return [".__func__", ".__self__"]
    if isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
        return [".__name__", ".__self__"]
    if isinstance(value, functools.partial):
        return [".func", ".args", ".keywords"]
    if isinstance(value, staticmethod | classmethod):
        return [".__func__"]
    if isinstance(value, property):
        return [".fget", ".fset"]
    return ["()"] if isinstance(value, weakref.ref) else []


def _is_constant(value: Any) -> bool:
    """Whether the very same object must be there at each call."""
    if isinstance(value, (*_CONSTANT, type, types.ModuleType)) or type(value) is object:
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | type | None)
    if isinstance(value, (Tensor, Node, types.MethodType, functools.partial, *_SEQUENCES, dict)):
        return False
    origin = origin_of(value)
    is_routine = isinstance(value, types.FunctionType | types.MethodDescriptorType) or hasattr(
        value, "__wrapped__"
    )
    return origin is Origin.ENGINE or (origin is Origin.TRUSTED and is_routine)
