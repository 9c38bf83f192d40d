"""A primitive's derivative, and the tape nodes that it records."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.autograd.saved import Saved, load_tensor, save
from dualgrad.core import dtypes
from dualgrad.core.dispatch import dispatch
from dualgrad.core.modes import Ground, current_mode
from dualgrad.core.node import Node, next_order
from dualgrad.core.primitive import Family, Params, Primitive, results_of
from dualgrad.core.tensor import Tensor

Edges = tuple[Node | None, ...]
Tangents = Sequence[Tensor | None]
node_of: Callable[[Tensor], Node | None] = operator.attrgetter("_node")


class Rule:
    """What both engines need to know of one primitive. `needs[i]` is None for an idle operand."""

    primitive: Primitive
    #: (needs, operands, params, result, keep) -> what to save, starting with the result or None.
    capture: Callable[..., tuple[Any, ...]]
    #: (needs, grad, saved, load) -> a gradient or None for each operand.
    vjp: Callable[..., Sequence[Any]]
    #: The same on bare arrays, where that is possible.
    vjp_arrays: Callable[..., Sequence[Any]] | None = None
    #: Whether `vjp_arrays` takes a `Buffer` for the gradient.
    takes_buffer = False
    saves_tensors = True

    def jvp(
        self, tangents: Tangents, operands: Sequence[Tensor], params: Params, result: Any
    ) -> Any:
        """The tangent of the result, or a tuple with a tangent or None for each."""
        raise NotImplementedError

    def varies(self, position: int, result: Tensor) -> bool:
        """Whether one of several results has a derivative."""
        return result._data.dtype.kind in dtypes.INEXACT

    def nodes(
        self, edges: Edges, operands: Sequence[Tensor], params: Params, result: Any
    ) -> list[Node | None]:
        """Make a node for each result that has a derivative."""
        node = Operation(self, edges, self.capture(edges, operands, params, result, save))
        if not self.primitive.multiple:
            node.shape, node.dtype = result._data.shape, result._data.dtype
            return [node if node.dtype.kind in dtypes.INEXACT else None]
        outputs: list[Node | None] = []
        node.outputs = []
        for position, each in enumerate(result):
            output = Output(node, position, each) if self.varies(position, each) else None
            outputs.append(output)
            node.outputs.append(weakref.ref(output) if output else None)
        return outputs

    def record(self, edges: Edges, operands: Sequence[Tensor], params: Params, result: Any) -> None:
        """Put the call on the ordinary tape."""
        # The results get their nodes last: a saved result must not refer to its own node.
        nodes = self.nodes(edges, operands, params, result)
        if type(result) is not tuple:
            result._node = nodes[0]
            return
        for each, node in zip(result, nodes, strict=True):
            each._node = node

    def record_call(self, result: Any, *args: Any) -> None:
        """`record`, given the arguments of the call."""
        count = len(self.primitive.operands)
        operands = args[0] if self.primitive.variadic else args[:count]
        self.record(tuple(map(node_of, operands)), operands, args[count:], result)

    def record_tagged(
        self, edges: Edges, operands: Sequence[Tensor], params: Params, result: Any
    ) -> None:
        """`record`, where the operands may bear tags.

        A backward pass inside their levels needs the result's tags too, which do not exist yet and
        would make a reference cycle. It gets them by showing the call to the levels again.
        """
        self.record(edges, operands, params, result)
        node = next((each._node for each in results_of(result) if each._node), None)
        node = node.edges[0] if isinstance(node, Output) else node
        tagged = any(operand._tags for operand in operands)
        if tagged and isinstance(node, Operation) and node.saved and node.saved[0] is not None:
            values = [(*save(each)[:3], None, None) for each in results_of(result)]
            node.call = ([save(operand) for operand in operands], params, values)


class _Recalled(Primitive):
    """A past call, which gives its old results. Running it again might draw other numbers."""

    def __init__(self, rule: Rule, values: Sequence[Saved]) -> None:
        past = rule.primitive
        super().__init__(past.name, past.kernel, Family(), past.operands, multiple=past.multiple)
        self.rule, self.values = rule, values

    def bind(self, operands: Sequence[Tensor], params: Params) -> Any:
        return dispatch(self, operands, params)

    def evaluate(self, ground: Ground, operands: Sequence[Tensor], params: Params) -> Any:
        results = tuple(map(load_tensor, self.values))
        return results if self.multiple else results[0]


class Operation(Node):
    """One call of a primitive."""

    __slots__ = ("call", "outputs", "rule", "saved")

    outputs: list[weakref.ref[Output] | None]

    def __init__(self, rule: Rule, edges: Edges, saved: tuple[Any, ...]) -> None:
        self.rule, self.edges, self.order = rule, edges, next_order()
        #: None once a backward pass has freed it.
        self.saved: tuple[Any, ...] | None = saved
        #: The operands, parameters and results, if levels may have to see the call again.
        self.call: tuple[list[Saved], Params, Sequence[Saved]] | None = None
        self.hooks = self.shape = self.dtype = None  # type: ignore[assignment]

    def name(self) -> str:
        return self.rule.primitive.name

    def saved_with_history(self) -> tuple[Any, ...]:
        """The saved values of the ordinary tape, whose result was saved before it had a node."""
        assert self.saved is not None
        result, *rest = self.saved
        multiple, active = self.rule.primitive.multiple, current_mode().interpreter.levels
        if self.call and any(level in active for x in self.call[0] for level in x[4] or ()):
            operands, params, values = self.call
            again = _Recalled(self.rule, values).bind([load_tensor(x) for x in operands], params)
            return (tuple(map(save, again)) if multiple else save(again), *rest)
        if not multiple:
            return ((*result[:3], self, None), *rest)
        results = [x and (*x[:3], self._output(i, x), None) for i, x in enumerate(result)]
        return (tuple(results), *rest)

    def _output(self, position: int, saved: Saved) -> Output | None:
        reference = self.outputs[position]
        return (reference() or Output(self, position, load_tensor(saved))) if reference else None


class Output(Node):
    """One of the several results of an `Operation`."""

    __slots__ = ("position",)

    def __init__(self, operation: Operation, position: int, like: Tensor) -> None:
        self.edges, self.order, self.hooks = (operation,), next_order(), None
        self.shape, self.dtype, self.position = like._data.shape, like._data.dtype, position

    def name(self) -> str:
        return self.edges[0].name() if self.edges[0] else ""
