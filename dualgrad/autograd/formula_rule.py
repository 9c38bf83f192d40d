"""Both derivatives of a primitive, from its one entry in the table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import add
from typing import Any

import numpy as np

from dualgrad.autograd import buffer
from dualgrad.autograd.rule import Rule, Tangents
from dualgrad.autograd.specialise import Specialised
from dualgrad.autograd.table import Entry, TableError, parse_table, table
from dualgrad.autograd.transpose import cached_transpose
from dualgrad.core.modes import current_mode, quiet
from dualgrad.core.primitive import PRIMITIVES, Params, Primitive
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.families import Pointwise


def rule_for(primitive: Primitive) -> Rule:
    """The rule of a primitive. Without an entry, it raises when it is used."""
    if primitive.own_table:
        ((_, entry),) = parse_table(primitive.own_table[0], "define")
        return FormulaRule(primitive, entry)
    if primitive.name == "assign":
        return PRIMITIVES["view_scatter"].rule
    return FormulaRule(primitive, table().get(primitive.name) or Entry(primitive.name))


class FormulaRule(Rule):
    """Reverse mode runs the formulas. Forward mode takes one of the table's three routes."""

    def __init__(self, primitive: Primitive, entry: Entry) -> None:
        self.primitive, self.entry = primitive, entry
        code = Specialised(primitive, entry)
        self.capture, self.vjp, self.saves_tensors = code.capture, code.vjp, code.saves_tensors
        if not (primitive.multiple or primitive.variadic):
            vars(self)["record_call"] = code.recorder(self)
        self.takes_buffer = primitive.name == "view_scatter"
        self.vjp_arrays = buffer.IN_PLACE.get(primitive.name, code.vjp_arrays)
        self._handwritten = code.jvp
        self._pointwise = isinstance(primitive.family, Pointwise)
        if unknown := {name for group in entry.linear for name in group} - {*primitive.operands}:
            raise TableError(f"{entry.place}: there is no operand named {unknown.pop()!r}")
        if self._pointwise:
            self._diagonal: Callable[..., Tensor]
            self._diagonal, self._diagonal_arrays = code.pointwise_jvps()
        self._routes = (self.route(False), self.route(True))
        self._linear = [
            [primitive.operands.index(name) for name in group] for group in entry.linear
        ]

    def route(self, is_complex: bool) -> str:
        """How forward mode is derived."""
        if self._handwritten:
            return "handwritten"
        if self._pointwise and (self.entry.holomorphic or not (is_complex or self.entry.linear)):
            return "formula"
        return "linear" if self.entry.linear else "transposed"

    def jvp(
        self, tangents: Tangents, operands: Sequence[Tensor], params: Params, result: Any
    ) -> Any:
        is_complex = operands[-1]._data.dtype.kind == "c"
        route = self._routes[is_complex]
        if route == "formula":
            return self._through_formula(tangents, operands, params, result, is_complex)
        if route == "linear":
            return self._through_primitive(tangents, operands, params, result)
        if route == "transposed":
            return cached_transpose(self, tangents, operands, params, result)
        return self._handwritten(_or_zeros(tangents, operands), operands, params, result)

    def _through_formula(
        self,
        tangents: Tangents,
        operands: Sequence[Tensor],
        params: Params,
        result: Tensor,
        is_complex: bool,
    ) -> Tensor | None:
        if is_complex:
            conjugates = [t if t is None else t.conj() for t in tangents]
            return self._diagonal(conjugates, operands, params, result).conj()
        on_arrays = (
            current_mode().eager and self._diagonal_arrays is not None and result._node is None
        )
        for tangent in tangents:
            on_arrays = on_arrays and (tangent is None or tangent._node is None)
        if not on_arrays:
            return self._diagonal(tangents, operands, params, result)
        array: Any = quiet().run(self._diagonal_arrays, tangents, operands, params, result)
        for tangent in tangents:
            if tangent is not None and tangent._data is array:
                return tangent
        return wrap(np.asarray(array))

    def _through_primitive(
        self, tangents: Tangents, operands: Sequence[Tensor], params: Params, result: Any
    ) -> Any:
        """A linear map is its own derivative."""
        if self.primitive.variadic:
            return self.primitive.call(_or_zeros(tangents, operands), *params)
        if len(operands) == 1:
            return self.primitive.call(tangents[0], *params)
        terms, rest = [], {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
        for positions in self._linear:
            if not rest.keys().isdisjoint(positions):
                arguments = list(operands)
                for i in positions:
                    arguments[i] = rest.pop(i) if i in rest else _zeros_like(operands[i])
                terms.append(self.primitive.call(*arguments, *params))
        if rest:
            others = [rest.get(i) for i in range(len(operands))]
            terms.append(cached_transpose(self, others, operands, params, result))
        terms = [term for term in terms if term is not None]
        return functools.reduce(add, terms) if terms else None


def _or_zeros(tangents: Tangents, operands: Sequence[Tensor]) -> list[Tensor]:
    return [_zeros_like(operands[i]) if t is None else t for i, t in enumerate(tangents)]


def _zeros_like(operand: Tensor) -> Tensor:
    """Unlike `zeros_like`, never batched."""
    return zeros(operand._data.shape, dtype=operand.dtype)
