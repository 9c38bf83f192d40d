"""A fused function as one node of the tape, whose gradient is a fused function too.

That gradient comes from the plain definition, which it computes again, so only operands are saved.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dualgrad.autograd.buffer import dense
from dualgrad.autograd.rule import Rule, node_of
from dualgrad.autograd.tape import Tape, pull_back
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import EAGER, current_mode, using
from dualgrad.core.primitive import Family, Params, Primitive, results_of
from dualgrad.core.rows import Fused
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.ops.reduction.kernels import reduce_array

Gradients = Sequence[Tensor | None]
_data_of = operator.attrgetter("_data")
_contiguous = functools.partial(np.asarray, order="C")


def run(fused: Fused, *arrays: Array) -> Any:
    """`fused.run`, with its sums finished."""
    count, sums = fused.split.count, fused.split.sums
    if not count:
        return fused.run(*arrays)
    results = fused.run(*arrays[:count], *map(_contiguous, arrays[count:]))
    if not sums or results is None:
        return results
    found = [*results] if type(results) is tuple else [results]
    for i in range(len(found) - sums, len(found)):
        if (parts := found[i]) is not None:
            # The rows that fill up the last block count as 0 times their values, which may be NaN.
            if np.count_nonzero(np.isnan(parts[-1])):
                return None
            found[i] = np.asarray(reduce_array(np.add, parts, (0,), False))
    return tuple(found) if type(results) is tuple else found[0]


def apply(fused: Fused, tensors: Sequence[Tensor]) -> Any:
    """The result or results, on the tape, or None for the plain way. No operand may bear a tag."""
    data = run(fused, *map(_data_of, tensors))
    if data is None:
        return None
    edges = tuple(map(node_of, tensors))
    records = any(edges) and current_mode().grad
    if type(data) is not tuple:
        result = wrap(data)
        if records:
            (result._node,) = _rule(fused.name, False).nodes(edges, tensors, (fused,), result)
        return result
    results, count = [], 1
    for array in data:
        results.append(None if array is None else wrap(array))
        if array is not None and array.dtype.kind == "f":
            count = len(results)
    # Those up to the last that can have a derivative are recorded. If that is one, it is one node.
    if records and count > 1:
        recorded = tuple([_NOTHING if x is None else x for x in results[:count]])
        _rule(fused.name, True).record(edges, tensors, (fused,), recorded)
    elif records and results[0] is not None:
        _rule(fused.name, False).record(edges, tensors, (fused,), results[0])
    return tuple(results)


#: Keeps the place of a gradient that is absent. Being boolean, it gets no node.
_NOTHING = wrap(np.zeros((), bool))


def is_uniform(tensors: Sequence[Tensor]) -> bool:
    """Whether they bear no tags, and have the first one's shape or are constant numbers.

    Else a native gradient, which is not summed to its operand's shape, differs from the plain one.
    """
    shape = tensors[0]._data.shape
    for x in tensors:
        if (x if x._view is None else refresh(x))._tags:
            return False
        if x._data.shape != shape and (x._data.ndim or x._node is not None):
            return False
    return True


def plain_gradients(
    function: Callable[..., Gradients],
    needs: Sequence[Any],
    seeds: Gradients,
    tensors: Sequence[Tensor],
    *args: Any,
) -> Gradients:
    """The gradients of `function(tensors, *args)`, operator by operator."""
    with Tape() as tape:
        watched = [tape.watch(x) if need else x for x, need in zip(tensors, needs, strict=True)]
        leaves = [tape.node_of(x) for x in watched]
        roots = [x if x is None else tape.node_of(x) for x in function(watched, *args)]
    return pull_back(roots[: len(seeds)], seeds, leaves)


def _by_position(given: Sequence[int], grads: Sequence[Tensor]) -> Gradients:
    return [*map(dict(zip(given, grads, strict=True)).get, range(given[-1] + 1))]


@functools.lru_cache(1024)
def gradient_of(forward: Fused, wanted: tuple[bool, ...], given: tuple[int, ...]) -> Fused:
    """It takes the operands that have rows, the `given` results' gradients, then the others."""
    count = forward.split.count or len(wanted)
    end = count + len(given)

    def function(tensors: list[Tensor], numbers: Any) -> Gradients:
        own, seeds = [*tensors[:count], *tensors[end:]], _by_position(given, tensors[count:end])
        found = plain_gradients(forward.function, wanted, seeds, own, numbers)
        return [grad for grad, need in zip(found, wanted, strict=True) if need]

    split = replace(forward.split, linear=len(given))
    if split.count:
        split = replace(split, count=end, sums=sum(wanted[count:]))
    elif split.cores:  # The gradient is one more operand, with the result's letters.
        split = replace(split, cores=(*split.cores, ""))
    return Fused(forward.name, function, split, (forward.key, wanted, given), forward.numbers)


def _spread(results: Any, wanted: Sequence[bool]) -> list[Any]:
    found = [*results] if type(results) is tuple else [results]
    for position, need in enumerate(wanted):
        if not need:
            found.insert(position, None)
    return found


class FusedRule(Rule):
    """Saves the operands and the parameters, and goes backward natively where it can."""

    def __init__(self, name: str, several: bool) -> None:
        self.primitive = Primitive(name, run, Family(), ["inputs"], variadic=True, multiple=several)
        self.vjp_arrays = self._vjp_natively

    def capture(self, needs: Any, operands: Any, params: Params, result: Any, keep: Any) -> Any:
        return None, tuple(map(keep, operands)), *params

    def vjp(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        _, operands, fused = saved
        tensors, seeds = [*map(load, operands)], results_of(grad)
        if current_mode().eager and fused.split.is_pointwise:
            given = {i: seed for i, seed in enumerate(seeds) if seed is not None}
            wanted, grads = tuple(map(bool, needs)), [*given.values()]
            if is_uniform([*grads, *tensors]):
                results = apply(gradient_of(fused, wanted, tuple(given)), [*tensors, *grads])
                if results is not None:
                    return _spread(results, wanted)
        return plain_gradients(fused.function, needs, seeds, tensors, fused.numbers)

    def _vjp_natively(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        _, operands, fused = saved
        arrays, wanted = [*map(load, operands)], tuple(map(bool, needs))
        given = tuple(sorted(grad)) if type(grad) is dict else (0,)
        grads = [*map(dense, map(grad.get, given))] if type(grad) is dict else [np.asarray(grad)]
        count = fused.split.count or len(arrays)
        results = run(gradient_of(fused, wanted, given), *arrays[:count], *grads, *arrays[count:])
        if results is not None:
            return _spread(results, wanted)
        seeds = _by_position(given, [*map(wrap, grads)])
        with using(EAGER.mode(False, False, False)):
            plain = plain_gradients(
                fused.function, wanted, seeds, [*map(wrap, arrays)], fused.numbers
            )
        return [None if g is None else g._data.view() for g in plain]


_rule = functools.cache(FusedRule)
