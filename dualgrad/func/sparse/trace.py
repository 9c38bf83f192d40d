"""Records the linear program that forward mode runs on a tangent.

Note [Patterns]
The pattern is read off what happens to the tangent, and not to the value, so it is that of the
derivative which is really computed, a custom Function's included. It depends only on the steps,
their shapes and parameters, and the indices that the input has no influence on. No other value is
looked at: a zero factor or the untaken side of a `where` still counts. Every call records these
again, as a text and a list of indices, and a pattern is reused only if both are equal. So neither a
Python branch nor a change to a closure can leave a stale pattern in use.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import Interpreter
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive, results_of
from dualgrad.core.tensor import Tensor, storage_of, tag, tag_of
from dualgrad.core.types import Shape
from dualgrad.ops.families import Pointwise, Random
from dualgrad.ops.writes import ASSIGN


class Step(NamedTuple):
    """One result of one primitive."""

    primitive: Primitive
    params: Params
    #: For each operand, the number of the step that made it, or None if the tangent is not in it.
    sources: list[int | None]
    shapes: list[Shape]
    #: The integer operands that are the same at every input, by position.
    indices: dict[int, Tensor]
    shape: Shape

    @property
    def name(self) -> str:
        """What decides which elements it links. A user's operator may have a built-in's name."""
        if isinstance(self.primitive.family, Pointwise):
            return "pointwise"
        name = self.primitive.name
        return name if PRIMITIVES.get(name) is self.primitive else "unknown"

    def param(self, name: str) -> Any:
        return self.params[self.primitive.params.index(name)]


#: The number of the tangent that goes in.
SEED = -1


class TangentTrace(Interpreter):
    """A level to put under the dual one. Its tags are the numbers of steps.

    With a `refusal`, it raises that if Python reads a value which varies with the inputs.
    """

    name = "sparse Jacobian"

    def __init__(self, inputs: Iterable[Tensor], seed: Tensor, refusal: str | None) -> None:
        super().__init__()
        self.refusal = refusal
        #: The memory whose values are random or depend on the inputs, even through `detach`.
        self.varying = set(map(storage_of, inputs))
        self.steps: dict[int, Step] = {}
        self.output: int | None = None
        tag(seed, self, SEED)

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        result = primitive.bind(operands, params)
        if isinstance(primitive.family, Random) or any(map(self._varies, operands)):
            changed = operands[:1] if primitive is ASSIGN else results_of(result)
            self.varying.update(map(storage_of, changed))
        sources = [tag_of(operand, self) for operand in operands]
        if sources.count(None) < len(sources):
            shapes = [operand._data.shape for operand in operands]
            indices = {
                position: operand.clone()  # The function may go on to overwrite it.
                for position, operand in enumerate(operands)
                if operand._data.dtype.kind == "i" and not self._varies(operand)
            }
            for each in results_of(result):
                tag(each, self, number := len(self.steps))
                self.steps[number] = Step(
                    primitive, params, sources, shapes, indices, each._data.shape
                )
        return result

    def _varies(self, tensor: Tensor) -> bool:
        return tensor._storage in self.varying

    def on_read(self, tensor: Tensor) -> None:
        if self.refusal and self._varies(tensor):
            raise RuntimeError(self.refusal)

    def keep_only(self, output: Tensor) -> None:
        """Drop the steps that do not lead to this tensor."""
        self.output = tag_of(refresh(output), self)
        live = {self.output}
        for number, step in reversed(self.steps.items()):
            if number in live:
                live.update(step.sources)
        self.steps = {number: step for number, step in self.steps.items() if number in live}

    def summary(self) -> tuple[str, list[Tensor]]:
        """All that the pattern depends on, in a form that a compiled function can return."""
        places: dict[int | None, int] = {n: i for i, n in enumerate((SEED, *self.steps))}
        lines = []
        for step in self.steps.values():
            name, sources = step.name, [places.get(source) for source in step.sources]
            params = () if name in ("pointwise", "unknown") else step.params
            lines.append(repr((name, params, sources, step.shapes, [*step.indices], step.shape)))
        return "\n".join(lines), [x for step in self.steps.values() for x in step.indices.values()]
