"""Native code for large operators in eager mode. See Note [Eager fusion]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.autograd.rule import Rule
from dualgrad.autograd.saved import load_array
from dualgrad.autograd.tape import Tape, pull_back
from dualgrad.compiler.blocks import run_blocks
from dualgrad.compiler.native.any_product import product
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import EAGER, current_mode, using
from dualgrad.core.primitive import Family, Params, Primitive
from dualgrad.core.rows import ELEMENTS, Rows
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array

__all__ = ["call_composite", "product", "run_formula", "run_primitive"]

Results = tuple[list[Tensor], list[Tensor]]


def _split(rows: Rows, arrays: Sequence[Array], dims: int | None) -> tuple[int, int] | None:
    """How many dimensions count the rows, and how many operands have them."""
    first = arrays[0]
    if first.dtype.char not in "fd" or dims is None or dims >= first.ndim or not first.size:
        return None
    if rows.dims is not None:
        return first.ndim - dims, rows.count
    count = sum(array.shape == first.shape for array in arrays)
    in_order = all(array.flags.c_contiguous for array in arrays)  # Results keep other orders.
    return (first.ndim, count) if in_order and not any(x.ndim for x in arrays[count:]) else None


def run_primitive(primitive: Primitive, *args: Any) -> Array:
    """A primitive's kernel, for a large first operand."""
    rows, size = primitive.rows or ELEMENTS, len(primitive.operands)
    arrays, params = [np.asarray(x) for x in args[:size]], args[size:]
    split = _split(rows, arrays, rows.dims(*args) if rows.dims else 0)
    if split is None or any(array.dtype is not arrays[0].dtype for array in arrays):
        return primitive.kernel(*args)

    def function(tensors: list[Tensor], _: Any) -> Results:
        results = [primitive.call(*tensors, *params)]
        return ([], results) if rows.summed else (results, [])

    (lead, count), key = split, (primitive, params)
    results = run_blocks(key, function, arrays[:count], arrays[count:], (), lead, rows.block)
    return primitive.kernel(*args) if results is None else results[0]


def run_formula(rule: Rule, needs: Any, grad: Array, saved: tuple[Any, ...]) -> list[Any] | None:
    """A pointwise primitive's gradients in one pass, if all that it saved has their shape."""
    end = 1 + len(needs)
    places = [i for i in range(end) if saved[i] is not None]
    arrays = [*(load_array(saved[i]) for i in places), grad]
    wanted = tuple([True if need else None for need in needs])
    if _split(ELEMENTS, arrays, 0) != (grad.ndim, len(arrays)):
        return None

    def function(tensors: list[Tensor], _: Any) -> Results:
        given = dict(zip(places, tensors, strict=False))
        grads = rule.vjp(
            wanted, tensors[-1], (*map(given.get, range(end)), *saved[end:]), lambda x: x
        )
        return [g for g in grads if g is not None], []

    key = (rule, wanted, *places, saved[end:])
    return _spread(run_blocks(key, function, arrays, (), (), grad.ndim, ELEMENTS.block), wanted)


def _spread(results: list[Array] | None, wanted: Sequence[Any]) -> list[Any] | None:
    remaining = iter(results or ())
    return None if results is None else [next(remaining) if each else None for each in wanted]


class _Use(NamedTuple):
    """A call of a composite, less its tensors and floats, whose types stand in their places."""

    function: Callable[..., Tensor]
    template: tuple[Any, ...]
    keywords: tuple[str, ...]

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Tensor:
        sources: dict[type, Any] = {Tensor: iter(tensors), float: iter(numbers)}
        values = [next(sources[x]) if x is Tensor or x is float else x for x in self.template]
        split = len(values) - len(self.keywords)
        return self.function(
            *values[:split], **dict(zip(self.keywords, values[split:], strict=True))
        )

    def results(self, tensors: list[Tensor], numbers: Sequence[Any]) -> Results:
        return [self(tensors, numbers)], []

    def gradients(self, needs: Any, grad: Tensor, tensors: Sequence[Tensor], numbers: Any) -> Any:
        """By the plain definition, which is computed again."""
        with Tape() as tape:
            watched = [tape.watch(x) if need else x for x, need in zip(tensors, needs, strict=True)]
            leaves = [tape.node_of(x) for x in watched]
            root = tape.node_of(self(watched, numbers))
        return pull_back([root], [grad], leaves)


def call_composite(
    function: Callable[..., Tensor], rows: Rows, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Tensor:
    """A composite, for a large first operand: one program forward, and one backward."""
    tensors, numbers, template = [], [], []
    for value in (*args, *kwargs.values()):
        if isinstance(value, Tensor):
            if refresh(value)._tags:
                return function(*args, **kwargs)
            tensors.append(value)
            value = Tensor
        elif isinstance(value, (float, np.floating)):
            numbers.append(float(value))
            value = float
        template.append(tuple(value) if type(value) is list else value)
    arrays, use = [x._data for x in tensors], _Use(function, tuple(template), tuple(kwargs))
    if (split := _split(rows, arrays, rows.dims(*args, **kwargs) if rows.dims else 0)) is None:
        return function(*args, **kwargs)
    lead, count = split
    results = run_blocks(
        use, use.results, arrays[:count], arrays[count:], numbers, lead, rows.block
    )
    if results is None:
        return function(*args, **kwargs)
    result, edges = wrap(results[0]), tuple([x._node for x in tensors])
    if current_mode().grad and any(edges):
        _rule_of(function).record(edges, tensors, (use, numbers, lead, count, rows.block), result)
    return result


class _CompositeRule(Rule):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        name = function.__name__.lstrip("_")
        self.primitive = Primitive(name, function, Family(), ["inputs"], variadic=True)
        self.vjp_arrays = self._vjp_natively

    def capture(self, needs: Any, operands: Any, params: Params, result: Any, keep: Any) -> Any:
        return None, tuple(map(keep, operands)), *params

    def vjp(self, needs: Any, grad: Tensor, saved: Any, load: Any) -> Any:
        _, operands, use, numbers, *_ = saved
        return use.gradients(needs, grad, [load(x) for x in operands], numbers)

    @staticmethod
    def _vjp_natively(needs: Any, grad: Array, saved: Any, load: Any) -> Any:
        _, operands, use, numbers, lead, count, block = saved
        arrays, wanted = [load(x) for x in operands], tuple([need is not None for need in needs])

        def function(tensors: list[Tensor], numbers: Any) -> Results:
            own = [*tensors[:count], *tensors[count + 1 :]]
            found = zip(use.gradients(wanted, tensors[count], own, numbers), own, strict=True)
            grads = {
                i: x.new_zeros(x.shape) if g is None else g
                for i, (g, x) in enumerate(found)
                if wanted[i]
            }
            return [g for i, g in grads.items() if i < count], [
                g for i, g in grads.items() if i >= count
            ]

        rows, shared = [*arrays[:count], grad], arrays[count:]
        results = run_blocks((use, wanted), function, rows, shared, numbers, lead, block)
        if results is not None:
            return _spread(results, wanted)
        with using(EAGER.mode(False, False, False)):
            plain = use.gradients(wanted, wrap(grad), list(map(wrap, arrays)), numbers)
        return [None if g is None else g._data.view() for g in plain]


_rule_of = functools.cache(_CompositeRule)
