"""Notices where a user's `forward` or `backward` computes a value but loses its derivative.

A loss is no error in itself, since the value is right. The value is tied to the tensors whose
derivative went missing, and the tie raises if a later derivative has to pass through it.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from dualgrad.core import dtypes
from dualgrad.core.modes import Interpreter, current_mode
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive, results_of
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor, storage_of, twin
from dualgrad.ops.writes import ASSIGN

_DETACH = PRIMITIVES["detach"]
#: The modules that pass on a user's own `detach()`, `.data` or `tensor()`.
_CONDUITS = ("core.", "autograd.severed", "autograd.members", "ops.forms", "ops.creation.data")


class Severed(Interpreter):
    """Follows which memory holds values that came from a tensor without its derivative.

    That happens through `detach`, through `no_grad`, and by way of NumPy or Python numbers.
    """

    name = "custom Function"

    def __init__(self) -> None:
        super().__init__()
        self._recording = current_mode().grad
        self._sources: list[Tensor] = []
        self._marks: dict[Storage, frozenset[int]] = {}
        #: The sources whose values have left dualgrad. Anything made since may depend on them.
        self.escaped: frozenset[int] = frozenset()

    def sever(self, tensor: Tensor) -> None:
        """Note that this tensor's value goes on without its derivative, if it has one."""
        if tensor._node is not None or tensor._tags is not None:
            self._mark(tensor, frozenset([len(self._sources)]))
            self._sources.append(twin(tensor))

    def lost(self, tensor: Tensor) -> list[Tensor]:
        """The tensors that this one depends on in ways that no derivative accounts for."""
        return [self._sources[number] for number in sorted(self._marks_of(tensor))]

    def _marks_of(self, tensor: Tensor) -> frozenset[int]:
        storage = storage_of(tensor)
        marks = self._marks.get(storage, frozenset())
        return marks | self.escaped if storage.exposed and tensor.dtype.is_inexact else marks

    def _mark(self, tensor: Tensor, marks: frozenset[int]) -> None:
        if tensor._data.dtype.kind in dtypes.INEXACT:
            self._marks[storage_of(tensor)] = marks | self._marks_of(tensor)

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        smooth = primitive.differentiable and not _is_step(primitive)
        if _asked_by_user() if primitive is _DETACH else smooth and self._recording and not grad:
            for operand in operands:
                self.sever(operand)
        result = primitive.bind(operands, params)
        if smooth and (marks := self.escaped.union(*map(self._marks_of, operands))):
            for each in operands[:1] if primitive is ASSIGN else results_of(result):
                self._mark(each, marks)
        return result

    def on_read(self, tensor: Tensor) -> None:
        self.sever(tensor)
        self.escaped |= self._marks_of(tensor)


def _is_step(primitive: Primitive) -> bool:
    """Whether its derivative is zero, so that there is none to lose."""
    from dualgrad.autograd.table import table  # It loads YAML, which `import dualgrad` must not.

    entry = table().get(primitive.name)
    return entry is not None and all(formula.text == "0" for formula in entry.formulas)


def _asked_by_user() -> bool:
    """dualgrad's own operators detach only what their derivative does not depend on."""
    frame: FrameType | None = sys._getframe()
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith("dualgrad."):
        if not module.removeprefix("dualgrad.").startswith(_CONDUITS):
            return False
        frame = frame.f_back
    return True
