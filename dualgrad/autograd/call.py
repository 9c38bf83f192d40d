"""A user's operator as a primitive of its own, so that every level treats it like the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.autograd.batching import map_rows
from dualgrad.autograd.rule import Rule, Tangents
from dualgrad.autograd.transpose import transpose
from dualgrad.core.batched import BatchedValueError
from dualgrad.core.dispatch import dispatch
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.modes import Ground
from dualgrad.core.primitive import Family, Params, Primitive
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.ops.creation.factories import ones, zeros_like
from dualgrad.ops.shape.joining import stack


class Definition:
    """An operator on flat lists of tensors.

    Its results are the `visible` ones, followed by the intermediates that its derivatives need.
    `known` lists the inputs and then the results; `vjp` gets those whose place is in `saved`.
    """

    visible: int
    saved: set[int]
    #: The results that have no derivative.
    constant: set[int]

    def __init__(self, name: str, has_jvp: bool) -> None:
        self.name, self.has_jvp = name, has_jvp

    def fresh(self) -> Definition:
        """The same operator, without what this use of it has saved."""
        raise NotImplementedError

    def end_row(self) -> None:
        """Hear that `forward` has run on one row of a batch, and will run on the others too."""

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def vjp(self, needs: Sequence[Any], grads: Sequence[Any], known: Sequence[Any]) -> Any:
        raise NotImplementedError

    def jvp(self, tangents: Sequence[Any], known: Sequence[Any]) -> Any:
        raise NotImplementedError


class _OpaqueOne(Definition):
    """The number 1, as a function of any inputs whose derivative raises."""

    def __init__(self, dtype: DType, reason: str) -> None:
        super().__init__("a value without a derivative", has_jvp=True)
        self.dtype, self.reason = dtype, reason
        self.visible, self.saved, self.constant = 1, set(), set()

    def fresh(self) -> Definition:
        return self

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [ones((), dtype=self.dtype)]

    def vjp(self, needs: Sequence[Any], grads: Sequence[Any], known: Sequence[Any]) -> Any:
        raise NotImplementedError(self.reason)

    def jvp(self, tangents: Sequence[Any], known: Sequence[Any]) -> Any:
        raise NotImplementedError(self.reason)


def tied(value: Tensor, sources: Sequence[Tensor], reason: str) -> Tensor:
    """`value`, which depends on `sources` in a way whose derivative is unknown for this reason.

    As a product, it hands that dependence on to its derivatives by everything else.
    """
    if not sources:
        return value
    one: Tensor = Call(_OpaqueOne(value.dtype, reason)).bind(sources, ())[0]
    return value * one


def _on_rows(
    function: Callable[[list[Any]], Sequence[Any]],
    values: Sequence[Any],
    batched: Sequence[bool],
    randomness: str = "error",
    after_each: Callable[[], None] = lambda: None,
) -> list[Any]:
    """`map_rows`, or a loop if the function needs each row's values."""
    pairs = [(x, has and x is not None) for x, has in zip(values, batched, strict=True)]
    size = next(len(x) for x, has in pairs if has)
    versions = [x if x is None else x._version for x in values]
    try:
        return map_rows(function, values, batched, randomness)
    except BatchedValueError:
        if not size or versions != [x if x is None else x._version for x in values]:
            raise
    rows = []
    for i in range(size):
        rows.append(function([x[i] if has else x for x, has in pairs]))
        after_each()
    return [_stacked(column) for column in zip(*rows, strict=True)]


def _stacked(column: Sequence[Any]) -> Any:
    """Rows as one tensor, where None among tensors is zero."""
    like = next((x for x in column if isinstance(x, Tensor)), None)
    return (
        column[0] if like is None else stack([zeros_like(like) if x is None else x for x in column])
    )


class _Mapped(Definition):
    """A definition applied to each row of the batched inputs. All its results are batched."""

    def __init__(self, inner: Definition, batched: list[bool]) -> None:
        super().__init__(inner.name, inner.has_jvp)
        self.inner, self.batched = inner, batched

    def fresh(self) -> Definition:
        return _Mapped(self.inner.fresh(), self.batched)

    def end_row(self) -> None:
        self.inner.end_row()

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        inner = self.inner
        results = _on_rows(inner.forward, inputs, self.batched, "different", inner.end_row)
        self.visible, self.saved, self.constant = inner.visible, inner.saved, inner.constant
        return results

    def _map(self, function: Any, first: Sequence[Any], mask: list[bool], known: Any) -> Any:
        count, results = len(first), [True] * (len(known) - len(self.batched))
        return _on_rows(
            lambda rows: function(rows[:count], rows[count:]),
            [*first, *known],
            [*mask, *self.batched, *results],
        )

    def vjp(self, needs: Sequence[Any], grads: Sequence[Any], known: Sequence[Any]) -> Any:
        # The engine sums the rows of an input that was not batched, as after any broadcast.
        mask = [True] * len(grads)
        return self._map(lambda *rows: self.inner.vjp(needs, *rows), grads, mask, known)

    def jvp(self, tangents: Sequence[Any], known: Sequence[Any]) -> Any:
        return self._map(self.inner.jvp, tangents, self.batched, known)


class _Mapping(Family):
    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        assert isinstance(primitive, Call)
        return Call(_Mapped(primitive.definition, batched)).bind(operands, ())


class Call(Primitive):
    """A primitive whose kernel works on tensors."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(
            definition.name,
            definition.forward,
            _Mapping(),
            ["inputs"],
            variadic=True,
            multiple=True,
        )
        self.definition = definition

    @property
    def rule(self) -> Rule:
        return _CallRule(self)  # Not cached, which would make a reference cycle.

    def bind(self, operands: Sequence[Tensor], params: Params) -> Any:
        return dispatch(self, operands, params)

    def again(self, operands: Sequence[Tensor]) -> Any:
        """The visible results of the same operator on copies of other operands."""
        definition = self.definition.fresh()
        return Call(definition).bind([x.clone() for x in operands], ())[: definition.visible]

    def evaluate(self, ground: Ground, operands: Sequence[Tensor], params: Params) -> Any:
        with no_grad():
            return tuple([result.detach() for result in self.kernel(operands)])


class _CallRule(Rule):
    def __init__(self, call: Call) -> None:
        self.primitive, self.definition = call, call.definition

    def varies(self, position: int, result: Tensor) -> bool:
        return super().varies(position, result) and position not in self.definition.constant

    def capture(
        self, needs: Any, operands: Any, params: Params, result: Any, keep: Callable[..., Any]
    ) -> tuple[Any, ...]:
        places = self.definition.saved
        known = [keep(x) if i in places else None for i, x in enumerate((*operands, *result))]
        count = len(operands)
        results = tuple(known[count:]) if max(places, default=-1) >= count else None
        return results, known[:count], len(result)

    def vjp(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        results, inputs, count = saved
        visible = self.definition.visible
        if any(each is not None for each in grad[visible:]):
            raise NotImplementedError(self._no_history())
        known = [x if x is None else load(x) for x in (*inputs, *(results or [None] * count))]
        return self.definition.vjp(needs, grad[:visible], known)

    def jvp(
        self, tangents: Tangents, operands: Sequence[Tensor], params: Params, result: Any
    ) -> Any:
        visible = self.definition.visible
        if self.definition.has_jvp:
            pushed = self.definition.jvp(tangents, [*operands, *result])
        else:
            pushed = transpose(self, tangents, operands, params, result, visible)
        return (*pushed, *[self._no_history()] * (len(result) - visible))

    def _no_history(self) -> str:
        return (
            f"{self.definition.name}: this derivative needs that of a value which forward made "
            "and kept, but which has no history; save the inputs, and compute it from them again"
        )
