"""The forward engine: a level whose tags are tangents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualgrad.core import dtypes
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import Interpreter, current_mode, using
from dualgrad.core.primitive import Params, Primitive
from dualgrad.core.tensor import Tensor, tag, tag_of, twin
from dualgrad.ops.creation.factories import zeros_like


class Dual(Interpreter):
    """Computes each result's tangent right after the result, so nothing is kept for later."""

    name = "func.jvp"
    has_tangents = True

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        result = primitive.bind(operands, params)
        tangents, moving = [], False
        for operand in operands:
            tangent = None if operand._tags is None else operand._tags.get(self)
            if tangent is not None:
                moving = True
                if type(tangent) is str and primitive.differentiable:
                    raise RuntimeError(tangent)  # The reason why this tangent is unknown.
            tangents.append(tangent)
        if not (moving and primitive.differentiable):
            return result
        if primitive.multiple:
            pushed = primitive.rule.jvp(tangents, operands, params, result)
            for position, (each, tangent) in enumerate(zip(result, pushed, strict=True)):
                if primitive.rule.varies(position, each):
                    self._give(each, tangent)
        elif result._data.dtype.kind in dtypes.INEXACT:
            self._give(result, primitive.rule.jvp(tangents, operands, params, result))
        return result

    def _give(self, result: Tensor, tangent: Tensor | str | None) -> None:
        if isinstance(tangent, Tensor):
            have, wanted = tangent._data, result._data
            if have.dtype is not wanted.dtype:
                tangent = tangent.to(result.dtype)
            if have.shape != wanted.shape:
                tangent = tangent.expand(wanted.shape)
        if tangent is not None:
            tag(result, self, tangent)

    def pack(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """A tensor with the value of `primal` and this tangent, which nothing may write to."""
        dual = independent(primal)
        for inner in self._levels_inside(primal, tangent):
            if (second := tag_of(tangent, inner)) is not None:
                with using(_under(inner)):
                    first = tag_of(dual, inner)
                    tag(
                        dual, inner, self.pack(zeros_like(dual) if first is None else first, second)
                    )
        own = twin(refresh(tangent))
        if own._tags:
            own._tags = {k: v for k, v in own._tags.items() if k in self.levels[:-1]} or None
        tag(dual, self, own)
        return dual

    def unpack(self, dual: Tensor) -> tuple[Tensor, Tensor | None]:
        """The value without its tangent at this level, and that tangent."""
        inside, own = self._levels_inside(dual), tag_of(refresh(dual), self)
        if isinstance(own, str):
            raise RuntimeError(own)
        with using(_under(self)):
            primal = independent(dual, self)
            tangent = None if own is None else own.clone()
        for inner in inside:
            if (mixed := tag_of(dual, inner)) is not None:
                with using(_under(inner)):
                    first, second = self.unpack(mixed)
                tag(primal, inner, first)
                if second is not None:
                    tangent = zeros_like(primal.detach()) if tangent is None else tangent
                    tag(tangent, inner, second)
        return primal, tangent

    def _levels_inside(self, *tensors: Tensor) -> list[Interpreter]:
        """The levels entered after this one, which must be dual levels if they are involved."""
        innermost = current_mode().interpreter
        if innermost is self:
            return []
        inside = innermost.levels[len(self.levels) :]
        for level in inside:
            if not isinstance(level, Dual) and any(level in (x._tags or ()) for x in tensors):
                raise RuntimeError(
                    f"a dual level cannot be packed or unpacked from inside a {level.name} that "
                    "started after it; do so outside, or use func.jvp"
                )
        return [level for level in inside if isinstance(level, Dual)]


def _under(level: Interpreter) -> Any:
    mode = current_mode()
    while mode.interpreter is not level:
        mode = mode.below
    return mode.below


def independent(tensor: Tensor, without: Interpreter | None = None) -> Tensor:
    """An equal tensor that can have a history of its own, apart from the level `without`.

    It shares the memory only if the tensor has no other history for a write to make untrue.
    """
    tags = refresh(tensor)._tags
    if tensor._node is not None or (tags and any(level is not without for level in tags)):
        return tensor.clone()
    alias = twin(tensor)
    alias._tags = None
    return alias
