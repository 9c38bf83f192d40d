"""Tangents from backward formulas.

A formula is a linear map from the result's gradient to the operands', and the tangent is that map's
transpose. Running the formula on a tape and going backward through it computes just that. The steps
which this takes are recorded once for each signature, and those that the tangent needs are kept.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from dualgrad.autograd.engine import fit
from dualgrad.autograd.rule import Rule, Tangents
from dualgrad.autograd.tape import Tape, pull_back
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import Params, Primitive, results_of
from dualgrad.core.tensor import Tensor, tag, tag_of
from dualgrad.ops.creation.factories import zeros


def transpose(
    rule: Rule,
    tangents: Tangents,
    operands: Sequence[Tensor],
    params: Params,
    result: Any,
    count: int | None = None,
) -> list[Tensor | None]:
    """The tangent of each result, or of the first `count`."""
    saved = rule.capture(tangents, operands, params, result, lambda tensor: tensor)
    with Tape() as tape:
        seeds = [
            tape.watch(zeros(each.shape, dtype=each.dtype)) if rule.varies(i, each) else None
            for i, each in enumerate(results_of(result)[:count])
        ]
        seed = tuple(seeds) if rule.primitive.multiple else seeds[0]
        grads = rule.vjp(tangents, seed, saved, lambda tensor: tensor)
        outputs = [
            None if t is None or g is None else tape.node_of(fit(g, t._data.shape, t.dtype))
            for g, t in zip(grads, tangents, strict=True)
        ]
        inputs = [None if each is None else tape.node_of(each) for each in seeds]
    return pull_back(outputs, tangents, inputs)


class _Step(NamedTuple):
    primitive: Primitive
    #: Each is a variable's number or a constant tensor.
    operands: list[Any]
    params: Params
    results: range


class _Program(Interpreter):
    """Notes each primitive that runs inside it, and can then run them again on other inputs."""

    name = "transposition"

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self.outputs: list[int | None] = []
        self.size = 0

    def variable(self, tensor: Tensor) -> Tensor:
        tag(tensor, self, self.size)
        self.size += 1
        return tensor

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        result, first = primitive.bind(operands, params), self.size
        for each in results_of(result):
            self.variable(each)
        sources = [x if (number := tag_of(x, self)) is None else number for x in operands]
        self.steps.append(_Step(primitive, sources, params, range(first, self.size)))
        return result

    def keep_only(self, outputs: Sequence[Tensor | None]) -> None:
        self.outputs = [None if output is None else tag_of(output, self) for output in outputs]
        live, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if not live.isdisjoint(step.results):
                live.update(source for source in step.operands if isinstance(source, int))
                kept.append(step)
        self.steps = kept[::-1]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        values = dict(enumerate(inputs))
        for primitive, sources, params, numbers in self.steps:
            operands = [values[source] if type(source) is int else source for source in sources]
            values.update(zip(numbers, results_of(primitive.bind(operands, params)), strict=True))
        return [None if number is None else values[number] for number in self.outputs]


@functools.lru_cache(1024)
def _slot_for(*signature: Any) -> list[_Program]:
    return []


def cached_transpose(
    rule: Rule, tangents: Tangents, operands: Sequence[Tensor], params: Params, result: Any
) -> Any:
    """Like `transpose`, for a formula that depends only on shapes, dtypes and parameters."""
    results, moving = results_of(result), [t is not None for t in tangents]
    inputs = [*operands, *results, *(t for t in tangents if t is not None)]
    slot = _slot_for(rule, params, *moving, *[(x._data.shape, x._data.dtype) for x in inputs])
    if not slot:
        constants = [x.detach() for x in inputs]
        with no_grad(), _Program() as program:
            fresh = iter([program.variable(x) for x in constants])
            own_operands, own_results = ([next(fresh) for _ in xs] for xs in (operands, results))
            own_tangents = [next(fresh) if has else None for has in moving]
            own_result = tuple(own_results) if rule.primitive.multiple else own_results[0]
            program.keep_only(transpose(rule, own_tangents, own_operands, params, own_result))
        slot.append(program)
    pushed = slot[0].run(inputs)
    return tuple(pushed) if rule.primitive.multiple else pushed[0]
