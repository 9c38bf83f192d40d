"""The family of the primitives that work on a batch of samples."""

from __future__ import annotations

from dualgrad.core.primitive import Family, Params, Primitive, results_of
from dualgrad.core.tensor import Tensor
from dualgrad.ops.families import all_batched


class Samples(Family):
    """Treats samples apart, so a batch of batches is one longer batch.

    They lie along `first_dim` in the first operand, and along dim 0 everywhere else.
    """

    def __init__(self, first_dim: int = 0) -> None:
        self.first_dim = first_dim

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Tensor | tuple[Tensor, ...]:
        (first, *others), dim = all_batched(operands, batched), self.first_dim
        sizes = others[0].shape[:2]
        joined = [first.movedim(0, dim).flatten(dim, dim + 1), *[x.flatten(0, 1) for x in others]]
        results = results_of(primitive.bind(joined, params))
        split = tuple([x.reshape(*sizes, *x.shape[1:]) for x in results])
        return split if primitive.multiple else split[0]
