"""Operators as native code in eager mode. See Note [Eager fusion]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualgrad.autograd.buffer import dense
from dualgrad.autograd.rule import Rule
from dualgrad.autograd.tape import Tape, pull_back
from dualgrad.compiler.blocks import specialise
from dualgrad.compiler.native.any_product import product
from dualgrad.compiler.native.any_reduction import reduction
from dualgrad.core.aliasing import refresh
from dualgrad.core.dtypes import get_default_dtype
from dualgrad.core.modes import EAGER, current_mode, using
from dualgrad.core.primitive import Family, Params, Primitive, results_of
from dualgrad.core.rows import Fused, Rows, Split
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array, DType

__all__ = ["call_composite", "product", "reduction", "run_primitive", "specialise"]


def _run(fused: Fused, arrays: list[Array]) -> Any:
    """`fused.run`, with its sums finished."""
    count, sums = fused.split.count, fused.split.sums
    if count:
        arrays[count:] = [np.asarray(x, order="C") for x in arrays[count:]]
    results = fused.run(*arrays)
    if not sums or results is None:
        return results
    if type(results) is not tuple:
        return _total(results)
    return (*results[:-sums], *map(_total, results[-sums:]))


def _total(parts: Array) -> Array:
    return parts[0, ...] if len(parts) == 1 else np.asarray(np.add.reduce(parts))


def run_primitive(primitive: Primitive, rows: Rows, *args: Any) -> Array | None:
    """The kernel of a primitive that has rows."""
    size = len(primitive.operands)
    arrays, dims = list(args[:size]), rows.dims(*args)
    if dims is None or any(x.dtype is not args[0].dtype or x.dtype.kind != "f" for x in arrays):
        return None
    result: Array | None = _run(_fused_primitive(primitive, rows, dims, args[size:]), arrays)
    return result


@functools.lru_cache(256)
def _fused_primitive(primitive: Primitive, rows: Rows, dims: int, params: Params) -> Fused:
    split = Split(dims, rows.count, rows.block, rows.summed, rows.summed)
    return Fused(lambda tensors, _: [primitive.call(*tensors, *params)], split, (primitive, params))


_TENSOR, _NUMBER = object(), object()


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

    def gradients(
        self, needs: Any, grads: Sequence[Tensor | None], tensors: Sequence[Tensor], numbers: Any
    ) -> list[Tensor | None]:
        """By the plain definition, which is computed again."""
        with Tape() as tape:
            watched = [tape.watch(x) if need else x for x, need in zip(tensors, needs, strict=True)]
            leaves = [tape.node_of(x) for x in watched]
            roots = [tape.node_of(result) for result in self(watched, numbers)]
        return pull_back(roots[: len(grads)], grads, leaves)


def call_composite(
    function: Callable[..., Any], rows: Rows | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """One native call forward and one backward, or None for the plain way."""
    tensors, arrays, edges, numbers, template = [], [], [], [], []
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if isinstance(value, Tensor):
            if (value if value._view is None else refresh(value))._tags:
                return None
            tensors.append(value)
            arrays.append(value._data)
            edges.append(value._node)
            value = _TENSOR
        elif kind is float or isinstance(value, np.floating):
            numbers.append(float(value).hex())  # As a key, this tells the two zeros apart.
            value = _NUMBER
        elif kind is int and rows is None and abs(value) < 2**31:
            numbers.append(value)
            value = _NUMBER
        template.append(tuple(value) if kind is list else value)
    if not tensors:
        return None
    dims = None
    if rows is not None:
        suits = arrays[0].size >= rows.least and arrays[0].dtype.kind == "f"
        if not suits or (dims := rows.dims(*args, **kwargs)) is None:
            return None
    try:
        settings = (dims, get_default_dtype(), tuple(kwargs), tuple(numbers))
        fused = _fused_composite(function, rows, *settings, *template)
    except TypeError:  # An argument that cannot be hashed.
        return None
    data = _run(fused, arrays)
    if data is None:
        return None
    several = type(data) is tuple
    result = tuple(map(wrap, data)) if several else wrap(data)
    if any(edges) and current_mode().grad:
        _rule_of(function, several).record(tuple(edges), tensors, (fused,), result)
    return result


@functools.lru_cache(1024, typed=True)
def _fused_composite(
    function: Callable[..., Any],
    rows: Rows | None,
    dims: int | None,
    default: DType,
    keywords: tuple[str, ...],
    numbers: tuple[str | int, ...],
    *template: Any,
) -> Fused:
    split = Split(dims, rows.count, rows.block) if rows else Split()
    use = _Use(function, keywords, template)
    values = [float.fromhex(x) if isinstance(x, str) else x for x in numbers]
    return Fused(use, split, (use, default, *map(type, (*template, *values))), values)


@functools.lru_cache(1024)
def _fused_gradient(forward: Fused, wanted: tuple[bool, ...], given: tuple[int, ...]) -> Fused:
    """It takes the operands that have rows, the `given` results' gradients, then the others."""
    use, count = forward.function, forward.split.count or len(wanted)
    assert isinstance(use, _Use)

    def function(tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
        end = count + len(given)
        own, seeds = (
            [*tensors[:count], *tensors[end:]],
            dict(zip(given, tensors[count:end], strict=True)),
        )
        found = use.gradients(wanted, [*map(seeds.get, range(given[-1] + 1))], own, numbers)
        triples = zip(found, own, wanted, strict=True)
        return [x.new_zeros(x.shape) if g is None else g for g, x, need in triples if need]

    split = replace(forward.split, linear=len(given))
    if split.count:
        split = replace(split, count=count + len(given), sums=sum(wanted[count:]))
    return Fused(function, split, (forward.key, wanted, given), forward.numbers)


class _CompositeRule(Rule):
    def __init__(self, function: Callable[..., Any], several: bool) -> None:
        name = function.__name__.lstrip("_")
        self.primitive = Primitive(
            name, function, Family(), ["inputs"], variadic=True, multiple=several
        )
        self.vjp_arrays = self._vjp_natively

    def capture(self, needs: Any, operands: Any, params: Params, result: Any, keep: Any) -> Any:
        return None, tuple(map(keep, operands)), *params

    def vjp(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        _, operands, fused = saved
        tensors = [load(x) for x in operands]
        return fused.function.gradients(needs, results_of(grad), tensors, fused.numbers)

    def _vjp_natively(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        _, operands, fused = saved
        arrays, wanted = [load(x) for x in operands], tuple([need is not None for need in needs])
        grads = (
            {i: dense(grad[i]) for i in sorted(grad)} if type(grad) is dict else {0: dense(grad)}
        )
        count = fused.split.count or len(arrays)
        gradient = _fused_gradient(fused, wanted, tuple(grads))
        results = _run(gradient, [*arrays[:count], *grads.values(), *arrays[count:]])
        if results is not None:
            remaining = iter(results if type(results) is tuple else (results,))
            return [next(remaining) if need else None for need in wanted]
        seeds = [wrap(grads[i]) if i in grads else None for i in range(max(grads) + 1)]
        with using(EAGER.mode(False, False, False)):
            plain = fused.function.gradients(wanted, seeds, [*map(wrap, arrays)], fused.numbers)
        return [None if g is None else g._data.view() for g in plain]


_rule_of = functools.cache(_CompositeRule)
