"""The way from a call of a primitive to its kernel, through the active interpreters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from dualgrad.core.aliasing import mark_view, refresh
from dualgrad.core.codegen import define, function_source, tuple_source
from dualgrad.core.modes import Mode, current_mode, observer, quiet, reset_mode, set_mode, unwatched
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive
from dualgrad.core.tensor import Tensor, storage_of, wrap


def dispatch(primitive: Primitive, operands: Sequence[Tensor], params: Params) -> Any:
    """Hand a primitive to the current interpreter, which runs it under its parent."""
    mode = current_mode()
    for operand in operands:
        if operand._view is not None:
            refresh(operand)
        if operand._tags is not None and not mode.beneath:
            for level in operand._tags:
                if level not in mode.interpreter.levels:
                    check_levels(operand, mode)
    token = set_mode(mode.below)
    try:
        if (observe := observer.get()) is None:
            result = mode.interpreter.apply(primitive, operands, params, mode.grad)
        else:
            result = observe(mode.interpreter, primitive, operands, params, mode.grad)
    finally:
        reset_mode(token)
    if primitive.family.aliases and primitive.differentiable:
        mark_view(result, operands[0], primitive, params, mode.grad)
    return result


def check_levels(tensor: Tensor, mode: Mode) -> None:
    """Refuse a tensor whose derivative or batch belongs to a transform that is not active."""
    active = mode.interpreter.levels
    for level in tensor._tags or ():
        if level in active:
            continue
        if level.live:
            raise RuntimeError(
                f"this tensor belongs to a {level.name} in another thread or task; "
                "run the whole transform there, or carry it over with contextvars.copy_context()"
            )
        if not level.lenient:
            raise RuntimeError(
                f"this tensor escaped from a {level.name} that has finished; "
                "return it from the function (has_aux=True allows extra results)"
            )
        tensor._tags = {k: v for k, v in (tensor._tags or {}).items() if k is not level} or None


def entry_point(primitive: Primitive) -> Callable[..., Any]:
    """Register a primitive, and make the function that calls it.

    The function writes its own body at first use, so unused primitives cost no import time.
    """
    if taken := _RESERVED.intersection(primitive.operands + primitive.params):
        raise ValueError(
            f"{primitive.name}: generated code uses the name {min(taken)!r}; rename it"
        )
    if (
        not primitive.own_table
        and PRIMITIVES.setdefault(primitive.name, primitive) is not primitive
    ):
        raise ValueError(f"there is already a primitive named {primitive.name!r}")

    def specialise() -> Callable[..., Any]:
        kernel = primitive.kernel if primitive.fused else primitive.eager_kernel
        namespace.update(_NAMES, _kernel=kernel, _fused=primitive.fused, family=primitive.family)
        function.__code__ = define("call", _entry_source(primitive), namespace).__code__
        return function

    namespace = {
        "primitive": primitive,
        "specialise": partial(unwatched, specialise),
        "__name__": __name__,
    }
    function = primitive.call = FunctionType(_first_call.__code__, namespace, primitive.name)
    function.__qualname__ = primitive.name
    return function


def _first_call(*args: Any, **kwargs: Any) -> Any:
    return globals()["specialise"]()(*args, **kwargs)


def _entry_source(primitive: Primitive) -> str:
    """`dispatch` and `Ground.apply`, unrolled for the case that no transform is involved."""
    names, params = primitive.operands, tuple_source(primitive.params)
    parameters = [*names, *primitive.params]
    operands = f"tuple({names[0]})" if primitive.variadic else tuple_source(names)
    general = f"return dispatch(primitive, {operands}, {params})"
    differentiable = bool(names) and primitive.differentiable
    data = ["_arrays"] if primitive.variadic else [f"{name}._data" for name in names]
    arguments = ", ".join([*data, *primitive.params])

    body = [*primitive.family.preamble(primitive), "_mode = current_mode()"]
    body += ["if not _mode.eager:", f"    {general}"]
    if primitive.variadic:
        body += ["_arrays, recording = [], False", f"for _each in {names[0]}:"]
        body += [f"    {line}" for line in _refreshed("_each")]
        body += ["    if _each._tags is not None:", f"        {general}"]
        body += ["    if _each._node is not None: recording = _mode.grad"]
        body += ["    _arrays.append(_each._data)"]
    elif names:
        tracked = " or ".join(f"{name}._node is not None" for name in names)
        tagged = " or ".join(f"{name}._tags is not None" for name in names)
        body += [line for name in names for line in _refreshed(name)]
        body += [f"recording = {f'_mode.grad and ({tracked})' if differentiable else False}"]
        body += [f"if ({tagged}) and (recording or not _mode.beneath):", f"    {general}"]
    if not primitive.family.aliases:
        body += _computed(
            primitive, arguments, data[0] if primitive.variadic else tuple_source(data)
        )
    elif differentiable:
        body += _wrapped(f"_kernel({arguments})")
        body += [f"mark_view(result, {names[0]}, primitive, {params}, _mode.grad)"]
    else:
        body += [*_wrapped(f"_kernel({arguments})"), f"result._storage = storage_of({names[0]})"]
    if differentiable:
        record = f"primitive.rule.record_call(result, {', '.join(parameters)})"
        body += ["if recording:", f"    {record}"]
    return function_source("call", parameters, [*body, "return result"])


def _refreshed(name: str) -> list[str]:
    is_stale = f"{name}._view is not None and {name}._view[2] != {name}._storage.epoch"
    return [f"if {is_stale}:", f"    refresh({name})"]


def _computed(primitive: Primitive, arguments: str, arrays: str) -> list[str]:
    """`result = primitive.evaluate(...)`, for one that makes new arrays."""
    lines = [
        "try:",
        f"    _data = quiet().run(_kernel, {arguments})",
        "except ValueError:",
        f"    primitive.explain({arrays})",
        "    raise",
    ]
    if primitive.multiple:
        return [*lines, "result = tuple(map(wrap, map(asarray, _data)))"]
    lines += ["if type(_data) is not ndarray: _data = asarray(_data)"]
    if primitive.fused:
        lines = [f"if (_data := _fused.run({arguments})) is None:", *(f"    {x}" for x in lines)]
    return [*lines, *_wrapped("_data")]


def _wrapped(array: str) -> list[str]:
    """`result = wrap(array)`, without the call."""
    slots = "result._node = result._tags = result._view = result._storage = result._grad"
    return ["result = new(Tensor)", f"result._data = {array}", f"{slots} = None"]


_NAMES: dict[str, Any] = {
    "Tensor": Tensor,
    "asarray": np.asarray,
    "current_mode": current_mode,
    "dispatch": dispatch,
    "mark_view": mark_view,
    "ndarray": np.ndarray,
    "new": object.__new__,
    "quiet": quiet,
    "refresh": refresh,
    "storage_of": storage_of,
    "wrap": wrap,
}
#: The names in the code that is generated here and from the table.
_RESERVED = {*_NAMES, "primitive", "family", "recording", "result", "grad", "needs"}
_RESERVED |= {"operands", "params", "keep", "saved", "load", "tangents"}
