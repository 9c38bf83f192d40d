"""From a call of a marked operator to its fused function. See Note [Eager fusion]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualgrad.compiler.eager.gradients import apply, is_uniform, run
from dualgrad.core.aliasing import refresh
from dualgrad.core.dtypes import get_default_dtype
from dualgrad.core.primitive import Params, Primitive, results_of
from dualgrad.core.rows import Fused, Matrices, Rows, Split
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType

_TENSOR, _NUMBER = object(), object()


def run_primitive(primitive: Primitive, rows: Rows, *args: Any) -> Array | None:
    """The kernel of a primitive that has rows."""
    size = len(primitive.operands)
    arrays, dims = args[:size], rows.dims(*args)
    if dims is None or any(x.dtype is not args[0].dtype or x.dtype.kind != "f" for x in arrays):
        return None
    result: Array | None = run(_fused_primitive(primitive, rows, dims, args[size:]), *arrays)
    return result


@functools.lru_cache(256)
def _fused_primitive(primitive: Primitive, rows: Rows, dims: int, params: Params) -> Fused:
    def function(tensors: list[Tensor], _: object) -> list[Tensor]:
        return [primitive.call(*tensors, *params)]

    split = Split(dims, rows.count, rows.block, rows.height, rows.summed, rows.summed)
    return Fused(primitive.name, function, split, (primitive, params))


def call_formula(fused: Fused, tensors: Sequence[Tensor]) -> Tensor | None:
    """A pointwise formula as one operator on the tape, or None for the plain way."""
    result: Tensor | None = apply(fused, tensors) if is_uniform(tensors) else None
    return result


@dataclass(frozen=True)
class _Use:
    """A call of a composite, less its tensors and numbers, for which its template has marks."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]
    template: tuple[Any, ...]

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Sequence[Tensor]:
        sources = {_TENSOR: iter(tensors), _NUMBER: iter(numbers)}
        values = [next(sources[x]) if x in sources else x for x in self.template]
        split = len(values) - len(self.keywords)
        named = dict(zip(self.keywords, values[split:], strict=True))
        return results_of(self.function(*values[:split], **named))


def call_composite(
    function: Callable[..., Any], rows: Rows | Matrices | None, args: Params, kwargs: dict[str, Any]
) -> Any:
    """One native call forward and one backward, or None for the plain way."""
    dims: int | str | None = None
    if rows is not None and not args:  # Keywords may come in any order.
        return None
    if type(rows) is Matrices:
        if (dims := rows.cores(*args, **kwargs)) is None:
            return None
    elif type(rows) is Rows:
        first = args[0]._data
        suits = getattr(first, "size", 0) >= rows.least and first.dtype.kind == "f"
        if not suits or (dims := rows.dims(*args, **kwargs)) is None or dims >= first.ndim:
            return None
    tensors: list[Tensor] = []
    numbers: list[str | int] = []
    template = []
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if isinstance(value, Tensor):
            if (value if value._view is None else refresh(value))._tags:
                return None
            tensors.append(value)
            value = _TENSOR
        elif kind is int:
            if rows is None and abs(value) < 2**31:
                numbers.append(value)
                value = _NUMBER
        elif kind is float or isinstance(value, np.floating):
            numbers.append(float(value).hex())  # As a key, this tells the two zeros apart.
            value = _NUMBER
        template.append(tuple(value) if kind is list else value)
    if not tensors:
        return None
    try:
        fused = _fused_composite(
            function, rows, dims, get_default_dtype(), tuple(kwargs), tuple(numbers), *template
        )
    except TypeError:  # An argument that cannot be hashed.
        return None
    return apply(fused, tensors)


@functools.lru_cache(1024, typed=True)
def _fused_composite(
    function: Callable[..., Any],
    rows: Rows | Matrices | None,
    dims: Any,
    default: DType,
    keywords: tuple[str, ...],
    numbers: tuple[str | int, ...],
    *template: Any,
) -> Fused:
    if type(rows) is Rows:
        split = Split(dims, rows.count, rows.block, rows.height)
    else:
        split = Split(cores=tuple(dims.split()) if rows else ())
    use = _Use(function, keywords, template)
    values = [float.fromhex(x) if isinstance(x, str) else x for x in numbers]
    key = (use, default, *map(type, (*template, *values)))
    return Fused(function.__name__.lstrip("_"), use, split, key, values)
