"""What kind of thing a Python value is, and where it keeps its state."""

from __future__ import annotations

import collections
import enum
import functools
import gc
import re
import threading
import types
import typing
import weakref
from typing import Any

import numpy as np

from dualgrad.compiler.trace.origin import Origin, is_native_type, origin_of
from dualgrad.core.node import Node
from dualgrad.core.shapes import Size
from dualgrad.core.tensor import Tensor

SEQUENCES = (tuple, list, collections.deque)
#: Numbers that a stand-in can take the place of.
NUMBERS = (int, float, np.float32, np.float64, np.int32, np.int64)
LRU_CACHE = type(functools.cache(len))

_PLAIN = (int, float, complex, str, bytes, range, slice, Size, np.generic, np.dtype, re.Pattern)
_CONSTANT: tuple[type, ...] = (
    type(None),
    bool,
    type(...),
    enum.Enum,
    np.ufunc,
    functools.cached_property,
    types.GenericAlias,
    types.UnionType,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.WrapperDescriptorType,
    type(vars(collections.namedtuple("Record", "field"))["field"]),
)
#: Types written in C whose objects keep nothing but their attributes.
_TRANSPARENT = (object, types.SimpleNamespace, threading.local, typing.Generic)


def is_plain(value: Any) -> bool:
    """Whether a value cannot change, and any equal one would do as well."""
    return issubclass(type(value), _PLAIN) and not issubclass(type(value), _CONSTANT)


def is_constant(value: Any) -> bool:
    """Whether the very same object must be there at each call."""
    if isinstance(value, (*_CONSTANT, type, types.ModuleType)) or type(value) is object:
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | type | None)
    if isinstance(value, (Tensor, Node, types.MethodType, functools.partial, *SEQUENCES, dict)):
        return False
    origin = origin_of(value)
    if origin is not Origin.TRUSTED:
        return origin is Origin.ENGINE
    routines = types.FunctionType | types.MethodDescriptorType
    return isinstance(value, routines) or (hasattr(value, "__wrapped__") and not parts_of(value))


def hides_state(kind: type, but: tuple[type, ...] = ()) -> bool:
    """Whether objects of a class keep state in C, as an iterator or a file does."""
    return any(is_native_type(base) and base not in (*_TRANSPARENT, *but) for base in kind.__mro__)


def slots_of(kind: type) -> list[str]:
    """The attributes that a class keeps outside `__dict__`, but for those of every tensor."""
    return [
        name
        for base in kind.__mro__
        if base is not Tensor and not is_native_type(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def attributes_of(value: Any, slots: list[str]) -> dict[str, Any]:
    filled = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **filled}


def members_of(space: Any) -> dict[str, Any]:
    """What a class or a module holds, without Python's own bookkeeping."""
    return {
        name: member
        for name, member in vars(space).items()
        if name.isidentifier() and name != "_abc_impl"
        if not name.startswith("__") or callable(member) or hasattr(member, "__get__")
    }


def parts_of(value: Any) -> list[str]:
    """The source of each thing that a wrapper which cannot change holds, after its name."""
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


def global_named(namespace: dict[str, Any], name: str) -> dict[str, Any]:
    """A global by its name, unless it is missing or a `lazy import` that is yet to happen."""
    value = namespace.get(name)
    is_pending = type(value) is getattr(types, "LazyImportType", None)
    return {name: value} if name in namespace and not is_pending else {}


def cell_contents(cell: types.CellType) -> dict[int, Any]:
    try:
        return {0: cell.cell_contents}
    except ValueError:
        return {}


def wrapped_by(wrapper: Any) -> list[Any]:
    """The callables that a decorator's or a transform's result holds."""
    cells = getattr(wrapper, "__closure__", None) or ()
    held = [inner for cell in cells for inner in cell_contents(cell).values()]
    name = "func" if isinstance(wrapper, functools.cached_property) else "__wrapped__"
    return list(filter(callable, [getattr(wrapper, name, None), *held]))


def code_of(member: Any) -> types.CodeType | None:
    """The first code outside dualgrad's engine that calling a class's member runs, if known."""
    while isinstance(member, staticmethod | classmethod | types.FunctionType):
        if isinstance(member, types.FunctionType) and origin_of(member) is not Origin.ENGINE:
            return member.__code__
        member = getattr(member, "__wrapped__", None)
    return None


def cached_by(cache: Any) -> dict[int, Any]:
    """The keys and results in a `functools.lru_cache`, which shows them only to the collector."""
    held = [x for x in gc.get_referents(cache) if x is not vars(cache)]
    table = next(x for x in reversed(held) if type(x) is dict)
    held += table.values() if cache.cache_info().maxsize is None else ()
    return {id(x): x for x in held if x is not table}


def fingerprint(value: Any) -> Any:
    """Something that is equal for arrays, or containers of plain values, of the same contents."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    items = (*value.keys(), *value.values()) if isinstance(value, dict) else tuple(value)
    return items, tuple(map(type, items))
