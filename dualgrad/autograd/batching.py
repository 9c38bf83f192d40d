"""The level behind `vmap`: each tensor stands for a batch of rows, and families say what to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.core.aliasing import refresh
from dualgrad.core.batched import Batched
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.ops.families import Random


class Batching(Interpreter):
    """A batch of `size` rows, always along the first dimension of the whole tensors."""

    name = "vmap"

    def __init__(self, size: int, randomness: str = "error") -> None:
        super().__init__()
        self.size, self.randomness = size, randomness

    def row(self, whole: Tensor) -> Tensor:
        """The tensor that stands for each row of `whole`."""
        tensor = wrap(Batched(self, whole))
        tensor._tags, tensor._storage = {self: None}, storage_of(whole)
        return tensor

    def whole(self, tensor: Tensor) -> Tensor | None:
        """All the rows, or None if the tensor is the same for each."""
        data: object = tensor._data
        return data.whole if isinstance(data, Batched) and data.level is self else None

    def stacked(self, tensor: Tensor) -> Tensor:
        """All the rows, repeated if they are the same."""
        whole = self.whole(refresh(tensor))
        return tensor.expand(self.size, *tensor.shape) if whole is None else whole

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        wholes = [self.whole(operand) for operand in operands]
        batched = [whole is not None for whole in wholes]
        if isinstance(primitive.family, Random) and self._draws_apart(primitive, any(batched)):
            if not operands:
                return self.row(primitive.call((self.size, *params[0]), *params[1:]))
            wholes, batched = [self.stacked(x) for x in operands], [True] * len(operands)
        if not any(batched):
            return primitive.bind(operands, params)
        given = [x if whole is None else whole for x, whole in zip(operands, wholes, strict=True)]
        result = primitive.family.batch(primitive, given, batched, params)
        return tuple(map(self.row, result)) if primitive.multiple else self.row(result)

    def _draws_apart(self, primitive: Primitive, batched: bool) -> bool:
        if self.randomness == "error" or (self.randomness == "same" and batched):
            raise RuntimeError(
                f"vmap: {primitive.name} is random; pass randomness='different' for a draw per "
                "row, or 'same' for one draw that depends on nothing batched"
            )
        return self.randomness == "different"


def map_rows(
    function: Callable[[list[Any]], Sequence[Any]],
    values: Sequence[Any],
    batched: Sequence[bool],
    randomness: str = "error",
) -> list[Any]:
    """Map a function on flat lists over the rows of the batched values. Others pass unchanged."""
    pairs = [(x, has and x is not None) for x, has in zip(values, batched, strict=True)]
    with Batching(next(len(x) for x, has in pairs if has), randomness) as level:
        results = function([level.row(x) if has else x for x, has in pairs])
        return [level.stacked(x) if isinstance(x, Tensor) else x for x in results]
