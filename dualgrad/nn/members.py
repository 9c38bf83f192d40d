"""How a module keeps its parameters, buffers and children.

Note [Members]
A member is an ordinary instance attribute, so that reading it is fast and a compiled step can
guard it. It is also listed in one of three dicts, `_parameters`, `_buffers` and `_modules`, which
give members their kind and order. Those dicts write through to the attributes, so the two agree
whichever of them a program changes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from dualgrad.core.tensor import Tensor
from dualgrad.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from dualgrad.nn.module import Module

T = TypeVar("T")
_KINDS = ("_parameters", "_buffers", "_modules")


class Members(dict[str, T]):
    """A dict whose items are attributes of its owner too. See Note [Members]."""

    __slots__ = ("_owner",)

    def __init__(self, owner: object) -> None:
        self._owner = weakref.ref(owner)  # A model is freed without the cycle collector.

    def _attributes(self) -> dict[str, Any]:
        return getattr(self._owner(), "__dict__", {})

    def __setitem__(self, name: str, value: T) -> None:
        super().__setitem__(name, value)
        self._attributes()[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes().pop(name, None)

    if not TYPE_CHECKING:  # Those of `dict` would bypass the two methods above.
        update, setdefault = MutableMapping.update, MutableMapping.setdefault
        popitem, clear = MutableMapping.popitem, MutableMapping.clear

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._attributes().pop(name, None)
        return super().pop(name, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Holder:
    """The part of `Module` that registers members and walks the tree of them."""

    _parameters: Members[Any]
    _buffers: Members[Any]
    _modules: Members[Any]
    #: The buffers that `state_dict` leaves out.
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update({kind: Members(self) for kind in _KINDS})
        self._non_persistent_buffers_set = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for kind in _KINDS:
            setattr(self, kind, state[kind])
        self._non_persistent_buffers_set = set(self._non_persistent_buffers_set)

    # Registering

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained. A `persistent` one is part of `state_dict`."""
        self._register("_buffers", name, tensor, Tensor)
        hidden = self._non_persistent_buffers_set
        (hidden.discard if persistent else hidden.add)(name)

    def add_module(self, name: str, module: Holder | None) -> None:
        """Add a child, or reserve its name with None."""
        self._register("_modules", name, module, Holder)

    register_module = add_module

    def _members(self, kind: str, name: str) -> Members[Any]:
        members: Members[Any] | None = vars(self).get(kind)
        if members is None:
            raise AttributeError(
                f"{type(self).__name__}: call super().__init__() before assigning {name!r}"
            )
        return members

    def _register(self, kind: str, name: str, value: object, expected: type) -> None:
        members, owner = self._members(kind, name), type(self).__name__
        if not isinstance(name, str):
            raise TypeError(f"{owner}: a member's name must be a string, got {name!r}")
        if not name or "." in name:
            raise KeyError(f"{owner}: a member's name cannot be empty or hold '.', got {name!r}")
        if name not in members and (name in vars(self) or hasattr(type(self), name)):
            raise KeyError(f"{owner} already has an attribute {name!r}; choose another name")
        if value is not None and not _is_a(value, expected):
            wanted = "Module" if expected is Holder else expected.__name__
            raise TypeError(
                f"{owner}: {name!r} must be a {wanted} or None, got {type(value).__name__}"
            )
        members[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if name in _KINDS:
            items = dict(value)
            if isinstance(attributes.get(name), Members) and attributes[name]._owner() is self:
                attributes[name].clear()
            attributes[name] = Members(self)
            attributes[name].update(items)
        elif isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
        elif isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self._assign("_parameters", name, value, Parameter)
        elif _is_a(value, Holder) or name in attributes.get("_modules", ()):
            self._assign("_modules", name, value, Holder)
        elif isinstance(value, Buffer) or name in attributes.get("_buffers", ()):
            self._assign("_buffers", name, value, Tensor)
            if isinstance(value, Buffer):
                self.register_buffer(name, value, value.persistent)
        else:
            super().__setattr__(name, value)

    def _assign(self, kind: str, name: str, value: object, expected: type) -> None:
        """Unlike registering, assigning replaces an attribute of any kind."""
        members = self._members(kind, name)
        if name not in members:
            if name in vars(self):
                delattr(self, name)
            if name and "." not in name:
                members[name] = None  # It may shadow a default on the class.
        self._register(kind, name, value, expected)

    def __delattr__(self, name: str) -> None:
        for members in (self._parameters, self._buffers, self._modules):
            if name in members:
                del members[name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    # Walking

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted names."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, cast("Module", self)
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(None, "", remove_duplicate))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, each once, with their names."""
        return self._named(lambda module: module._modules, "", False, True)

    def children(self) -> Iterator[Module]:
        """The modules directly below this one, each once."""
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes under its first name."""
        return self._named(lambda module: module._parameters, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names. A tied one comes under its first name."""
        return self._named(lambda module: module._buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _named(
        self, members: Callable[[Holder], Members[Any]], prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, once) if recurse else [(prefix, self)]:
            for name, member in members(module).items():
                if member is not None and not (once and id(member) in seen):
                    seen.add(id(member))
                    yield _join(path, name), member

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Finding

    def get_submodule(self, target: str) -> Module:
        """The module with a dotted name. The empty name is this module."""
        return cast("Module", self._find(target, "module", Holder) if target else self)

    def set_submodule(self, target: str, module: Holder, strict: bool = False) -> None:
        """Put a module under a dotted name, which must exist already if `strict`."""
        if not target or not _is_a(module, Holder):
            raise ValueError(
                f"set_submodule: needs a name and a Module, got {target!r}, {module!r}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name."""
        return self._find(target, "parameter", Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name."""
        path, _, name = target.rpartition(".")
        buffers: dict[str, Tensor] = self.get_submodule(path)._buffers
        if name not in buffers:
            raise AttributeError(f"{type(self).__name__} has no buffer {target!r}")
        return buffers[name]

    def _find(self, target: str, what: str, expected: type[T]) -> T:
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name, None)
        if not _is_a(found, expected):
            raise AttributeError(f"{type(self).__name__} has no {what} {target!r}")
        return cast("T", found)


def _is_a(value: object, expected: type) -> bool:
    if expected is Holder:  # A compiled module is no Holder, but has the attributes of one.
        return isinstance(value, Holder) or isinstance(getattr(value, "_modules", None), Members)
    return isinstance(value, expected)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
