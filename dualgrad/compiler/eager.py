"""Native code for large operators in eager mode. See Note [Eager fusion]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.autograd.rule import Rule
from dualgrad.autograd.tape import Tape, pull_back
from dualgrad.compiler.blocks import run_blocks
from dualgrad.compiler.native.any_product import product
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import EAGER, current_mode, using
from dualgrad.core.primitive import Family, Params, Primitive
from dualgrad.core.rows import Rows
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array

__all__ = ["call_composite", "product", "run_primitive"]

_DTYPES = (np.float32, np.float64)


def _lead_and_count(
    rows: Rows, arrays: Sequence[Array], dims: int | None
) -> tuple[int, int] | None:
    """How many dimensions count the rows, and how many operands have them."""
    first = arrays[0]
    if first.dtype not in _DTYPES or dims is None or dims >= first.ndim:
        return None
    if rows.dims is not None:
        return first.ndim - dims, rows.count
    count = sum(array.shape == first.shape for array in arrays)
    in_order = all(array.flags.c_contiguous for array in arrays)  # Results keep other orders.
    return (first.ndim, count) if in_order and not any(x.ndim for x in arrays[count:]) else None


def run_primitive(primitive: Primitive, *args: Any) -> Array:
    """A primitive's kernel, for a large first operand."""
    rows, size = primitive.rows, len(primitive.operands)
    assert rows is not None
    arrays, params = [np.asarray(x) for x in args[:size]], args[size:]
    split = _lead_and_count(rows, arrays, rows.dims(*args) if rows.dims else 0)
    if split is None or any(array.dtype is not arrays[0].dtype for array in arrays):
        return primitive.kernel(*args)

    def function(tensors: list[Tensor], _: Any) -> tuple[list[Tensor], list[Tensor]]:
        results = [primitive.call(*tensors, *params)]
        return ([], results) if rows.summed else (results, [])

    lead, count = split
    results = run_blocks((primitive, params), function, arrays[:count], arrays[count:], (), lead)
    return primitive.kernel(*args) if results is None else results[0]


class _Use(NamedTuple):
    """A call of a composite, less its tensors and floats, whose types stand in their places."""

    function: Callable[..., Tensor]
    template: tuple[Any, ...]
    keywords: tuple[str, ...]

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Tensor:
        sources = {Tensor: iter(tensors), float: iter(numbers)}
        values = [next(sources[x]) if x is Tensor or x is float else x for x in self.template]
        split = len(values) - len(self.keywords)
        return self.function(
            *values[:split], **dict(zip(self.keywords, values[split:], strict=True))
        )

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
    values = [tuple(x) if type(x) is list else x for x in (*args, *kwargs.values())]
    tensors = [refresh(x) for x in values if isinstance(x, Tensor)]
    arrays, numbers = [x._data for x in tensors], [x for x in values if type(x) is float]
    split = _lead_and_count(rows, arrays, rows.dims(*args, **kwargs) if rows.dims else 0)
    if split is None or any(x._tags for x in tensors):
        return function(*args, **kwargs)
    template = [
        Tensor if isinstance(x, Tensor) else float if type(x) is float else x for x in values
    ]
    use, (lead, count) = _Use(function, tuple(template), tuple(kwargs)), split
    results = run_blocks(
        use, lambda *given: ([use(*given)], []), arrays[:count], arrays[count:], numbers, lead
    )
    if results is None:
        return function(*args, **kwargs)
    result, edges = wrap(results[0]), tuple([x._node for x in tensors])
    if current_mode().grad and any(edges):
        _CompositeRule(function.__name__).record(edges, tensors, (use, numbers, *split), result)
    return result


class _CompositeRule(Rule):
    def __init__(self, name: str) -> None:
        self.primitive = Primitive(name, _Use.__call__, Family(), ["inputs"], variadic=True)

    def capture(self, needs: Any, operands: Any, params: Params, result: Any, keep: Any) -> Any:
        return None, tuple(map(keep, operands)), *params

    def vjp(self, needs: Any, grad: Tensor, saved: Any, load: Any) -> Any:
        _, operands, use, numbers, *_ = saved
        return use.gradients(needs, grad, [load(x) for x in operands], numbers)

    def vjp_arrays(self, needs: Any, grad: Array, saved: Any, load: Any) -> Any:  # type: ignore[override]
        _, operands, use, numbers, lead, count = saved
        arrays, wanted = [load(x) for x in operands], tuple([need is not None for need in needs])

        def function(tensors: list[Tensor], numbers: Any) -> tuple[list[Tensor], list[Tensor]]:
            own = [*tensors[:count], *tensors[count + 1 :]]
            found = zip(use.gradients(wanted, tensors[count], own, numbers), own, strict=True)
            grads = [x.new_zeros(x.shape) if g is None else g for g, x in found]
            return [g for g, w in zip(grads[:count], wanted, strict=False) if w], [
                g for g, w in zip(grads[count:], wanted[count:], strict=True) if w
            ]

        results = run_blocks(
            (use, wanted), function, [*arrays[:count], grad], arrays[count:], numbers, lead
        )
        if results is None:
            with using(EAGER.mode(False, False, False)):
                plain = use.gradients(wanted, wrap(grad), list(map(wrap, arrays)), numbers)
            return [None if g is None else g._data.view() for g in plain]
        remaining = iter(results)
        return [next(remaining) if w else None for w in wanted]
