"""Attributes of a module that are computed from its parameters each time they are read.

The module moves to a subclass that has a property for each. So the value is never stale, and a
forward pass changes no attribute, which lets it compile.
"""

from __future__ import annotations

import functools
from typing import Any, Protocol

from dualgrad.core.tensor import Tensor
from dualgrad.nn.module import Module


class Formula(Protocol):
    """How an attribute is computed. It holds no reference to its module."""

    def read(self, module: Module) -> Tensor: ...
    def write(self, module: Module, value: Tensor) -> None: ...


def formula_of(module: Module, name: str) -> Formula | None:
    """How an attribute is computed, if it is."""
    formulas: dict[str, Formula] = vars(module).get("_formulas", {})
    return formulas.get(name)


def set_formula(module: Module, name: str, formula: Formula | None) -> None:
    """Start to compute an attribute or, with None, stop."""
    formulas = vars(module).pop("_formulas", {}) | {name: formula}
    formulas = {key: value for key, value in formulas.items() if value is not None}
    if formulas:
        module._formulas = formulas
    module.__class__ = _subclass(_plain_class(module), tuple(sorted(formulas)))


def _plain_class(module: Module) -> type:
    """The class that a module had before any of its attributes was computed."""
    return getattr(module, "_plain_class", type(module))


def _property(name: str) -> property:
    return property(
        lambda module: module._formulas[name].read(module),
        lambda module, value: module._formulas[name].write(module, value),
    )


@functools.cache
def _subclass(base: type, names: tuple[str, ...]) -> type[Module]:
    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (base, names), module.__getstate__()

    body = {name: _property(name) for name in names}
    extras = {"__reduce_ex__": reduce, "__module__": base.__module__, "_plain_class": base}
    return type(base.__name__, (base,), body | extras) if names else base


def _blank(base: type, names: tuple[str, ...]) -> Module:
    return object.__new__(_subclass(base, names))
