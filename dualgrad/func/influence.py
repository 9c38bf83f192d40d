"""A level that knows which tensors' values depend on some inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import Params, Primitive, results_of
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.families import Random
from dualgrad.ops.writes import ASSIGN


class Influence(Interpreter):
    """Follows values, not derivatives, so also through `detach`, comparisons and writes.

    Random numbers count as influenced. With a `refusal`, reading such a value raises it.
    """

    def __init__(self, inputs: Iterable[Tensor], refusal: str | None = None) -> None:
        super().__init__()
        self.refusal, self._reached = refusal, set(map(storage_of, inputs))

    def reaches(self, tensor: Tensor) -> bool:
        """Whether other inputs might give the tensor other values."""
        return tensor._storage in self._reached

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        result = primitive.bind(operands, params)
        if isinstance(primitive.family, Random) or any(map(self.reaches, operands)):
            changed = operands[:1] if primitive is ASSIGN else results_of(result)
            self._reached.update(map(storage_of, changed))
        return result

    def on_read(self, tensor: Tensor) -> None:
        if self.refusal and self.reaches(tensor):
            raise RuntimeError(self.refusal)
