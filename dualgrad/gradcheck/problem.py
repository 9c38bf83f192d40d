"""A function between vectors at one point: its values nearby, and its Jacobian by each mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualgrad.autograd.batching import map_rows
from dualgrad.autograd.forward_ad import dual_level, make_dual, unpack_dual
from dualgrad.autograd.reverse import grad
from dualgrad.core import dtypes
from dualgrad.core.modes import Interpreter
from dualgrad.core.node import Node
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.core.types import Array
from dualgrad.gradcheck.space import Space
from dualgrad.gradcheck.subject import Subject
from dualgrad.ops.creation.factories import zeros_like

#: How many elements all the intermediates of one batched call may hold.
_BATCH_ELEMENTS = 1 << 21
#: For fewer rows than this, a loop is faster than `vmap`.
WORTH_A_BATCH = 3


class Problem:
    """Every Jacobian here has a row for each direction of the inputs.

    Forward mode gives a column for each place in the outputs, and reverse mode for each direction.
    """

    def __init__(self, subject: Subject, leaves: list[Tensor], sampled: bool) -> None:
        self.subject, self.leaves, self.results = subject, leaves, [*subject.outputs.values()]
        self.inputs = Space(subject.names, leaves, sampled)
        self.outputs = Space([*subject.outputs], self.results, sampled)
        self.point, self.value = self.inputs.flat(leaves), self.outputs.flat(self.results)
        #: The places in the outputs that have no slope, because they are infinite or NaN.
        self.undefined = np.flatnonzero(~np.isfinite(self.value))
        self.value[self.undefined] = 0
        #: The size of each place in the inputs, and at least 1.
        self.scale = np.maximum(1, np.nan_to_num(abs(self.point), posinf=1))
        if self.inputs.weights is not None and self.outputs.weights is not None:
            # Steps of one sign can all stay inside a domain whose edge the point lies on.
            self.inputs.weights *= self.scale
            self.outputs.weights *= np.random.default_rng(0).choice([-1, 1], self.outputs.size)
            self.outputs.weights[self.undefined] = 0
        blocks = [*self.inputs.blocks, *self.outputs.blocks]
        #: The relative rounding error of the narrowest type among the inputs and outputs.
        self.rounding = max(float(dtypes.limits(block.dtype).eps) for block in blocks)
        work = self.inputs.size + self.outputs.size + _elements_on_tape(self.results)
        self.batch_limit = max(1, _BATCH_ELEMENTS // max(work, 1))

    def _defined(self, vectors: Array) -> Array:
        vectors[..., self.undefined] = 0
        return vectors

    def _call(self, values: Sequence[Tensor]) -> list[Tensor]:
        results = [*self.subject(values).values()]
        if [y._data.shape for y in results] != [block.shape for block in self.outputs.blocks]:
            raise RuntimeError("gradcheck: the shapes of the outputs changed between two calls")
        return results

    def value_at(self, number: int, move: Array) -> Array:
        """The outputs after a move of one input. They are NaN if the function refuses that."""
        block, leaves = self.inputs.blocks[number], list(self.leaves)
        moved = block.shaped(self.point[block.places] + move)
        leaves[number] = self.subject.copy(self.subject.variables[number], moved).requires_grad_()
        try:
            return self._defined(self.outputs.flat(self._call(leaves)))
        except (ArithmeticError, AssertionError, IndexError, RuntimeError, ValueError):
            return self._defined(np.full(self.outputs.size, np.nan))

    def batched_values_at(self, number: int, moves: Array) -> Array | None:
        """`value_at` for each row in one call, or None if `vmap` fails or changes the function."""
        block, others = self.inputs.blocks[number], [x.detach().clone() for x in self.leaves]
        points = np.tile(self.point[block.places], (len(moves) + 1, 1))
        points[1:] += moves

        def call(rows: list[Tensor]) -> list[Tensor]:
            return self._call([*others[:number], *rows, *others[number + 1 :]])

        try:
            results = map_rows(call, [wrap(block.shaped(points))], [True], "same")
        except Exception:
            return None
        values = self._defined(self.outputs.flat(results, (len(points),)))
        limit = 1e4 * self.rounding * (1 + abs(self.value))
        return values[1:] if (abs(values[0] - self.value) <= limit).all() else None

    def uses_inputs(self) -> bool:
        """Whether the function looks at an input at all."""
        with _Usage(self.leaves) as usage:
            for result in self._call(self.leaves):
                usage.on_read(result)
        return usage.seen

    def push(self, tangents: Mapping[int, Tensor]) -> list[Tensor | None]:
        """The outputs' tangents, given those of some inputs."""
        with dual_level():
            duals = [
                make_dual(x.detach(), tangents[i]).requires_grad_() if i in tangents else x
                for i, x in enumerate(self.leaves)
            ]
            return [unpack_dual(y).tangent for y in self._call(duals)]

    def pull(self, seeds: Mapping[int, Tensor], materialize: bool = False) -> list[Tensor | None]:
        """The inputs' gradients, given those of some outputs. The others' are absent, or zero."""
        pairs = [
            (y, seeds[i] if i in seeds else zeros_like(y))
            for i, y in enumerate(self.results)
            if y.requires_grad and (materialize or i in seeds)
        ]
        if not pairs:
            return [None] * len(self.leaves)
        outputs, given = zip(*pairs, strict=True)
        found = grad(outputs, self.leaves, given, retain_graph=True, allow_unused=True)
        return [g.to_dense() if g is not None and g.is_sparse else g for g in found]

    def jacobian(self, mode: str, batched: bool, materialize: bool = False) -> Array:
        """The Jacobian by one mode, with the products taken in batches or one by one."""
        source, target, product = self._sides(mode, materialize)
        columns = self.outputs.size if mode == "forward" else self.outputs.count
        jacobian = np.empty((self.inputs.count, columns))
        for number, directions in source.chunks(self.batch_limit if batched else 1):
            vectors = source.blocks[number].shaped(source.vectors(number, directions))

            def single(rows: list[Tensor], number: int = number) -> list[Tensor | None]:
                return product({number: rows[0]})

            if batched:
                found = map_rows(single, [wrap(vectors)], [True], "same")
                rows = target.flat(found, (len(vectors),))
            else:
                rows = target.flat(single([wrap(vectors[0, ...])]))[None]
            span = slice(directions.start, directions.stop)
            if mode == "forward":
                jacobian[span] = self._defined(rows)
            else:
                jacobian[:, span] = self.inputs.components(rows).T
        return jacobian if mode == "forward" or self.sampled else self._defined(jacobian)

    def product(self, mode: str, factors: Array) -> Array:
        """What the sum of the Jacobian's rows or columns, times `factors`, should come to."""
        source, target, product = self._sides(mode, False)
        vector = source.combination(factors)
        parts = {i: wrap(b.shaped(vector[b.places])) for i, b in enumerate(source.blocks)}
        result = target.flat(product(parts))
        return self._defined(result) if mode == "forward" else self.inputs.components(result)

    def _sides(
        self, mode: str, materialize: bool
    ) -> tuple[Space, Space, Callable[[Mapping[int, Tensor]], list[Tensor | None]]]:
        if mode == "forward":
            return self.inputs, self.outputs, self.push
        return self.outputs, self.inputs, lambda seeds: self.pull(seeds, materialize)

    def seen_by(self, mode: str, values: Array, absolute: bool = False) -> Array:
        """Vectors of outputs as the columns of a mode's Jacobian."""
        return values if mode == "forward" else self.outputs.components(values, absolute)

    @property
    def sampled(self) -> bool:
        return self.inputs.weights is not None


class _Usage(Interpreter):
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.storages, self.seen = set(map(storage_of, tensors)), False

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        for operand in operands:
            self.on_read(operand)
        return primitive.bind(operands, params)

    def on_read(self, tensor: Tensor) -> None:
        self.seen |= tensor._storage in self.storages


def _elements_on_tape(results: Sequence[Tensor]) -> int:
    stack = [y._node for y in results]
    seen: set[Node] = set()
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            stack += node.edges
    return sum(math.prod(node.shape or ()) for node in seen)
