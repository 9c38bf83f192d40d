"""Declaring primitives and operators, and deriving each operator's other forms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from types import FunctionType
from typing import Any, TypeVar, overload

from dualgrad.core.dispatch import entry_point
from dualgrad.core.methods import TensorMethods
from dualgrad.core.primitive import PRIMITIVES, Family, Primitive
from dualgrad.core.rows import Rows
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import forms

F = TypeVar("F", bound=Callable[..., Any])


class primitive:
    """Turn a kernel on arrays into a function on tensors. See `Primitive.from_kernel`."""

    def __init__(
        self, family: Family, *, differentiable: bool = True, rows: Rows | None = None
    ) -> None:
        self.family, self.differentiable, self.rows = family, differentiable, rows

    @overload
    def __call__(self, kernel: Callable[..., Array]) -> Callable[..., Tensor]: ...
    @overload
    def __call__(
        self, kernel: Callable[..., tuple[Array, ...]]
    ) -> Callable[..., tuple[Tensor, ...]]: ...
    def __call__(self, kernel: Any) -> Any:
        made = Primitive.from_kernel(kernel, self.family, self.differentiable)
        made.rows = self.rows
        function = entry_point(made)
        # `help` and the stubs show the kernel's signature, with tensors in place of arrays.
        shown = FunctionType(kernel.__code__, kernel.__globals__, kernel.__name__)
        shown.__annotations__ = {
            name: kind.replace("Array", "Tensor" if name == "return" else self.family.operand_type)
            for name, kind in kernel.__annotations__.items()
        }
        return functools.update_wrapper(function, shown)


def unchecked(name: str) -> Callable[..., Tensor]:
    """The primitive behind the operator of this name, for a caller whose arguments are in order."""
    return PRIMITIVES[name].call


class Form(Flag):
    """The ways to call an operator `f`, besides `dualgrad.f(x)`."""

    PLAIN = 0
    METHOD = auto()  # x.f()
    INPLACE = auto()  # x.f_() and dualgrad.f_(x)
    OUT = auto()  # dualgrad.f(x, out=y)
    COPY = auto()  # dualgrad.f_copy(x), for a view
    FOREACH = auto()  # dualgrad._foreach_f([x, y]), and its in-place form


METHOD, INPLACE, OUT, COPY, FOREACH = Form
ELEMENTWISE = METHOD | INPLACE | OUT


@dataclass(frozen=True)
class Export:
    """One public path, such as `abs_`, `Tensor.abs` or `linalg.det`."""

    value: Any
    #: The function that defines it.
    source: Callable[..., Any]
    #: How it was derived from that.
    form: Form = Form.PLAIN


EXPORTS: dict[str, Export] = {}


def operator(
    form: Form = Form.PLAIN, names: str | None = None, symbol: str | None = None
) -> Callable[[F], F]:
    """Publish a function in the given forms. The function itself is returned unchanged.

    `names` lists its paths if it has others than its own name. `special.expit` is a function in
    that namespace only, and `Tensor.view` a method only. `symbol="add"` makes `__add__`,
    `__radd__` and `__iadd__`.
    """

    def register(function: F) -> F:
        for path in (function.__name__ if names is None else names).split():
            _publish_forms(path, function, form)
        if symbol:
            _publish_symbols(symbol, function, form)
        return function

    return register


def attribute(name: str, setter: Callable[[Tensor, Any], Any] | None = None) -> Callable[[F], F]:
    """Publish a function of one tensor as a property."""

    def register(function: F) -> F:
        _publish(f"Tensor.{name}", Export(property(function, setter), function))
        return function

    return register


def namespace(prefix: str) -> dict[str, Any]:
    """Everything published under a prefix such as `linalg`; the top level's is empty."""
    split = ((*path.rpartition(".")[::2], export) for path, export in EXPORTS.items())
    return {name: export.value for space, name, export in split if space == prefix}


def _publish(path: str, export: Export) -> None:
    if EXPORTS.setdefault(path, export) is not export:
        raise ValueError(f"there is already an operator named {path!r}")
    if path.startswith("Tensor."):
        setattr(TensorMethods, path.removeprefix("Tensor."), export.value)


def _publish_forms(path: str, function: Callable[..., Any], form: Form) -> None:
    space, _, name = path.rpartition(".")
    if space != "Tensor":
        public = forms.with_out(name, function) if OUT in form else forms.checked(name, function)
        _publish(path, Export(public, function, form & OUT))
    if space not in ("", "Tensor"):
        return
    if space or METHOD in form:
        _publish(f"Tensor.{name}", Export(function, function))
    if INPLACE in form:
        in_place = Export(forms.in_place(f"{name}_", function), function, INPLACE)
        _publish(f"Tensor.{name}_", in_place)
        if not space:
            _publish(f"{name}_", in_place)
    if COPY in form:
        _publish(f"{name}_copy", Export(forms.copying(f"{name}_copy", function), function, COPY))
    if FOREACH in form and name == function.__name__:
        for suffix, kind in (("", FOREACH), ("_", FOREACH | INPLACE)):
            each = forms.in_place(f"{name}_", function) if suffix else function
            path = f"_foreach_{name}{suffix}"
            _publish(path, Export(forms.for_each(path, each, not suffix), function, kind))


def _publish_symbols(symbol: str, function: Callable[..., Any], form: Form) -> None:
    if symbol in ("neg", "pos", "abs", "invert"):
        _publish(f"Tensor.__{symbol}__", Export(function, function))
        return
    variants = {"": forms.symbol(function)}
    if symbol not in ("eq", "ne", "lt", "le", "gt", "ge"):
        variants["r"] = forms.symbol(function, reflected=True)
        if INPLACE in form:
            variants["i"] = forms.in_place(f"{function.__name__.lstrip('_')}_", function)
    for prefix, variant in variants.items():
        _publish(f"Tensor.__{prefix}{symbol}__", Export(variant, forms.symbol_signature))
