"""Turns an entry of the table into Python: what to save, and how to go backward.

For `mul` it writes

    def capture(needs, operands, params, result, keep):
        (input, other,) = operands
        () = params
        return (None, keep(input) if needs[1] is not None else None, ...)

    def vjp(needs, grad, saved, load):
        grad_input = grad_other = None
        if needs[0] is not None:
            other = load(saved[2])
            grad_input = grad * other.conj()  # derivatives.yaml:30: mul
        ...

`vjp` is defined twice from that one text: once among operators on tensors and, if the formulas are
pointwise or name nothing that lacks a kernel, once among the kernels, to run on bare arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dualgrad.autograd.expressions import ARRAY_ATTRIBUTES, Uses, WholeFormula, fixed_scopes
from dualgrad.autograd.rule import Operation, Rule
from dualgrad.autograd.saved import save
from dualgrad.autograd.table import Entry, Formula, TableError
from dualgrad.core.codegen import define, function_source, tuple_source
from dualgrad.core.dtypes import INEXACT
from dualgrad.core.node import next_order
from dualgrad.core.primitive import PRIMITIVES, Primitive


class Specialised:
    """The functions for one primitive. The tuple that `capture` returns starts with the result."""

    def __init__(self, primitive: Primitive, entry: Entry) -> None:
        self.primitive, self.entry = primitive, entry
        self.tensors = ("result", *primitive.operands)
        self.uses = {formula: Uses(formula, self.tensors) for formula in entry.formulas}
        self.metadata = {k: v for uses in self.uses.values() for k, v in uses.metadata.items()}
        self.slots = [*self.tensors, *primitive.params, *self.metadata]
        self.on_tensors: dict[str, Any] = {}
        self.on_arrays: dict[str, Any] | None = {}
        #: The text that computes each formula on tensors, and on arrays.
        self._sources: dict[Formula, str] = {}
        self._array_sources: dict[Formula, str] = {}
        for formula, uses in self.uses.items():
            kernels = self._resolve(formula, uses, {*self.slots, "grad", "needs"})
            self._write(formula, uses, kernels)

        self.capture = define("capture", self._capture_source(), {})
        self.vjp = define("vjp", self._vjp_source(self._sources), self.on_tensors)
        self.vjp_arrays = None
        if self.on_arrays is not None:
            self.vjp_arrays = define("vjp", self._vjp_source(self._array_sources), self.on_arrays)
        self.saves_tensors = any(set(self.tensors) & uses.names for uses in self.uses.values())
        self.jvp: Any = self._handwritten_jvp(entry.jvp) if entry.jvp else None

    def _resolve(self, formula: Formula, uses: Uses, local: set[str]) -> dict[str, Any]:
        """Look up the names that a formula takes from outside. Returns their kernels, or Nones."""
        if unknown := set(formula.operands) - set(self.primitive.operands):
            raise TableError(f"{formula.place}: there is no operand named {unknown.pop()!r}")
        on_tensors, on_arrays = fixed_scopes()
        kernels = {}
        for name in sorted(uses.names - local):
            for_arrays: Any
            if self.primitive.own_table and name in self.primitive.own_table[1]:
                for_tensors, for_arrays = self.primitive.own_table[1][name], None
            elif name in PRIMITIVES:
                for_tensors, for_arrays = PRIMITIVES[name].call, PRIMITIVES[name].eager_kernel
            elif name in on_tensors:
                for_tensors, for_arrays = on_tensors[name], on_arrays.get(name)
            else:
                raise TableError(f"{formula.place}: unknown name {name!r}")
            self.on_tensors[name], kernels[name] = for_tensors, for_arrays
        return kernels

    def _write(self, formula: Formula, uses: Uses, kernels: dict[str, Any]) -> None:
        """Settle the text that computes a formula on tensors, and on arrays."""
        on_tensors = on_arrays = uses.source
        has_kernels = None not in kernels.values() and uses.attributes <= ARRAY_ATTRIBUTES
        if self.primitive.fused and "needs" not in uses.names and uses.operators:
            names = ["grad", *(x for x in self.tensors if x in uses.names)]
            text = function_source("formula", names, [f"return {uses.source}"])
            name, arguments = f"_{formula.operands[0]}_formula", f"({', '.join(names)})"
            whole = WholeFormula(self.primitive.name, define("formula", text, self.on_tensors))
            self.on_tensors[name] = kernels[name] = whole
            found = f"(_found := {name}.run{arguments}) is not None"
            plain = uses.source if has_kernels else f"{name}.plainly{arguments}"
            on_arrays = f"_found if {found} else {plain}"
            if uses.operators > 1:
                found = f"(_found := {name}.recorded{arguments}) is not None"
                on_tensors = f"_found if {found} else {uses.source}"
        elif not has_kernels or self.primitive.multiple:
            self.on_arrays = None
        self._sources[formula], self._array_sources[formula] = on_tensors, on_arrays
        if self.on_arrays is not None:
            self.on_arrays |= kernels

    def _is_several(self, name: str) -> bool:
        return self.primitive.multiple if name == "result" else self.primitive.variadic

    def _each(self, name: str, template: str, value: str) -> str:
        """Apply a template to one tensor, or to each of several."""
        if self._is_several(name):
            return f"tuple([{template.format('each')} for each in {value}])"
        return template.format(value)

    def _wanted(self, operands: tuple[str, ...]) -> str:
        if self.primitive.variadic:
            return "True"
        positions = sorted({self.primitive.operands.index(name) for name in operands})
        return " or ".join(f"needs[{position}] is not None" for position in positions)

    def _unpacking(self) -> list[str]:
        names = self.primitive.operands
        return [
            f"{names[0] if self.primitive.variadic else tuple_source(names)} = operands",
            f"{tuple_source(self.primitive.params)} = params",
        ]

    def _saved_source(self) -> str:
        saved = []
        for name in self.tensors:
            users = [o for f, uses in self.uses.items() if name in uses.names for o in f.operands]
            kept = f"{self._each(name, 'keep({})', name)} if {self._wanted(tuple(users))} else None"
            saved.append(kept if users else "None")
        saved += self.primitive.params
        saved += [self._each(name, "{}." + field, name) for name, field in self.metadata.values()]
        return tuple_source(saved)

    def _capture_source(self) -> str:
        body = [*self._unpacking(), f"return {self._saved_source()}"]
        return function_source("capture", ("needs", "operands", "params", "result", "keep"), body)

    def recorder(self, rule: Rule) -> Callable[..., None]:
        """`Rule.record_call` for one result, with `nodes` and `capture` written out in it."""
        names = self.primitive.operands
        body = [
            "_data = result._data",
            "if _data.dtype.kind in _INEXACT:",
            "    _node = _new(_Operation)",
            f"    _node.edges = needs = {tuple_source(f'{name}._node' for name in names)}",
            f"    _node.saved = {self._saved_source()}",
            "    _node.rule, _node.order = _rule, _next_order()",
            "    _node.shape, _node.dtype = _data.shape, _data.dtype",
            "    _node.call = _node.hooks = None",
            "    result._node = _node",
        ]
        source = function_source("record", ("result", *names, *self.primitive.params), body)
        scope = {"_new": object.__new__, "_Operation": Operation, "_next_order": next_order}
        return define("record", source, {**scope, "_rule": rule, "_INEXACT": INEXACT, "keep": save})

    def _vjp_source(self, sources: dict[Formula, str]) -> str:
        gradients = [f"grad_{name}" for name in self.primitive.operands]
        body = [" = ".join([*gradients, "None"])]
        for formula, uses in self.uses.items():
            body.append(f"if {self._wanted(formula.operands)}:")
            for position, name in enumerate(self.slots):
                if name in uses.names:
                    value = f"saved[{position}]"
                    loaded = self._each(name, "load({})", value) if name in self.tensors else value
                    body.append(f"    {name} = {loaded}")
            body.append(
                f"    {', '.join(f'grad_{o}' for o in formula.operands)} = {sources[formula]}"
            )
        covered = {operand for formula in self.uses for operand in formula.operands}
        for name in sorted(set(self.primitive.operands) - covered):
            body += [f"if {self._wanted((name,))}:", f"    {self._refusal(name)}"]
        body.append(
            f"return {gradients[0] if self.primitive.variadic else tuple_source(gradients)}"
        )
        return function_source("vjp", ("needs", "grad", "saved", "load"), body)

    def pointwise_jvps(self) -> tuple[Any, Any]:
        """A diagonal Jacobian is its own transpose. The second function is for arrays, or None."""
        on_tensors = define("jvp", self._pointwise_source("{}", self._sources), self.on_tensors)
        if self.on_arrays is None:
            return on_tensors, None
        source = self._pointwise_source("{}._data", self._array_sources)
        return on_tensors, define("jvp", source, self.on_arrays)

    def _pointwise_source(self, value: str, sources: dict[Formula, str]) -> str:
        used = {name for uses in self.uses.values() for name in uses.names}
        body = [*self._unpacking(), "_total = None"]
        body += [f"{key} = {name}.{field}" for key, (name, field) in self.metadata.items()]
        if value != "{}":
            body += [f"{name} = {value.format(name)}" for name in self.tensors if name in used]
        formulas = {name: f for f in self.uses for name in f.operands}
        for position, name in enumerate(self.primitive.operands):
            body += [f"if tangents[{position}] is not None:"]
            if (formula := formulas.get(name)) is None:
                body += [f"    {self._refusal(name)}"]
                continue
            body += [f"    grad = {value.format(f'tangents[{position}]')}"]
            if "needs" in self.uses[formula].names:
                alone = ("grad" if other == name else "None" for other in self.primitive.operands)
                body += [f"    needs = {tuple_source(alone)}"]
            terms = ("_term" if other == name else "_" for other in formula.operands)
            body += [f"    {', '.join(terms)} = {sources[formula]}"]
            body += ["    _total = _term if _total is None else _total + _term"]
        parameters = ("tangents", "operands", "params", "result")
        return function_source("jvp", parameters, [*body, "return _total"])

    def _refusal(self, operand: str) -> str:
        message = f"{self.primitive.name} has no derivative for {operand!r}; detach() that operand"
        return f"raise NotImplementedError({message!r})"

    def _handwritten_jvp(self, formula: Formula) -> Any:
        uses = Uses(formula, ())
        tangents = [f"{name}_tangent" for name in self.primitive.operands]
        self._resolve(formula, uses, {*self.tensors, *self.primitive.params, *tangents})
        body = [*self._unpacking(), f"{tuple_source(tangents)} = tangents", f"return {uses.source}"]
        source = function_source("jvp", ("tangents", "operands", "params", "result"), body)
        return define("jvp", source, self.on_tensors)
