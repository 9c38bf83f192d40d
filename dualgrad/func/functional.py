"""`dualgrad.autograd.functional`: derivatives of a function at a point, on the ordinary tape.

Inputs and results are tensors or tuples of them. The function's arguments require grad, so it may
call `autograd.grad` itself. With `create_graph` the results can be differentiated in turn, and
with `strict` a result and an input that have nothing to do with each other are an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.autograd.reverse import grad
from dualgrad.core import tree
from dualgrad.core.grad_mode import enable_grad
from dualgrad.core.tensor import Tensor
from dualgrad.func import derivatives
from dualgrad.func.jacobians import jacfwd
from dualgrad.ops.creation.factories import iota, ones_like, zeros, zeros_like
from dualgrad.ops.shape.joining import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = Tensor | tuple[Tensor, ...]
Function = Callable[..., Any]


class _Request:
    """One call: its inputs made ready, and the chores that all six functions share."""

    def __init__(self, name: str, inputs: Tensors, create_graph: bool, strict: bool) -> None:
        self.name, self.given, self.create_graph, self.strict = name, inputs, create_graph, strict
        with enable_grad():
            self.inputs = tuple(
                x.clone() if create_graph and x.requires_grad else x.detach().requires_grad_()
                for x in self.tensors("inputs", inputs)
            )

    def tensors(self, role: str, values: Any) -> tuple[Tensor, ...]:
        found = values if isinstance(values, tuple) else (values,)
        for value in found:
            if not isinstance(value, Tensor):
                raise TypeError(
                    f"{self.name}: the {role} must be a tensor or a tuple of tensors, "
                    f"got {type(value).__name__}"
                )
        return found

    def vectors(self, v: Tensors | None, like: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if v is None and len(like) == 1 and like[0].numel() == 1:
            return (ones_like(like[0]),)
        found = () if v is None else self.tensors("vector v", v)
        wanted, got = ([x._data.shape for x in each] for each in (like, found))
        if wanted != got:
            raise RuntimeError(f"{self.name}: v must have the shapes {wanted}, got {got or None}")
        return found

    def pull(
        self,
        outputs: Sequence[Tensor],
        vectors: Sequence[Tensor],
        inputs: Sequence[Tensor],
        create_graph: bool,
        batch: tuple[int, ...] = (),
    ) -> tuple[Tensor, ...]:
        """The vectors times the Jacobian, with zeros for an input that nothing depends on."""
        pairs = [(y, v) for y, v in zip(outputs, vectors, strict=True) if y.requires_grad]
        grads: Sequence[Tensor | None] = [None] * len(inputs)
        if pairs:
            ys, vs = zip(*pairs, strict=True)
            grads = grad(ys, inputs, vs, True, create_graph, True, True, bool(batch))
        if self.strict and (len(pairs) < len(outputs) or any(g is None for g in grads)):
            raise RuntimeError(
                f"{self.name}: a result or a gradient does not depend on an input; "
                "strict=False gives zeros there"
            )
        return tuple(
            zeros((*batch, *x.shape), dtype=x.dtype) if g is None else g
            for g, x in zip(grads, inputs, strict=True)
        )

    def gradient(self, func: Function) -> Function:
        """A function that gives the gradients of a scalar function, and its value."""

        def gradient(*inputs: Tensor) -> tuple[Any, Tensor]:
            value = func(*inputs)
            self.tensors("result", value)
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise RuntimeError(f"{self.name}: the function must return a tensor of one element")
            return _like(self.given, self.pull([value], [ones_like(value)], inputs, True)), value

        return gradient

    def finished(self, results: Any) -> Any:
        return results if self.create_graph else tree.tree_map(Tensor.detach, results)

    def checked(self, derivative: Any) -> Any:
        constant = not all(x.requires_grad for x in tree.leaves(derivative))
        if self.strict and self.create_graph and constant:
            raise RuntimeError(
                f"{self.name}: the derivative does not depend on the inputs, so it has no graph; "
                "strict=False allows that"
            )
        return self.finished(derivative)

    # These take a function that returns what to differentiate, and the value to report.

    @enable_grad()
    def reverse(self, func: Function, v: Tensors | None) -> tuple[Any, Any]:
        result, value = func(*self.inputs)
        outputs = self.tensors("results", result)
        grads = self.pull(outputs, self.vectors(v, outputs), self.inputs, self.create_graph)
        return self.finished(value), self.checked(_like(self.given, grads))

    @enable_grad()
    def forward(self, func: Function, v: Tensors | None) -> tuple[Any, Any]:
        vectors = self.vectors(v, self.inputs)
        result, pushed, value = derivatives.jvp(
            self._of_tensors(func), self.inputs, vectors, strict=self.strict, has_aux=True
        )
        if self.strict:  # A tangent does not tell which of the inputs it came from.
            outputs = self.tensors("results", result)
            self.pull(outputs, [zeros_like(y) for y in outputs], self.inputs, False)
        return self.finished(value), self.checked(pushed)

    @enable_grad()
    def jacobian(self, func: Function, vectorize: bool, strategy: str) -> Any:
        if strategy not in ("forward-mode", "reverse-mode"):
            raise AssertionError(
                f"{self.name}: the strategy is 'forward-mode' or 'reverse-mode', not {strategy!r}"
            )
        if strategy == "forward-mode" and not self.strict:
            every = tuple(range(len(self.inputs)))
            blocks, result = jacfwd(_twice(lambda *x: func(*x)[0]), every, True)(*self.inputs)
            rows = blocks if isinstance(result, tuple) else (blocks,)
        else:
            result, _ = func(*self.inputs)
            rows = [self._blocks(y, vectorize) for y in self.tensors("results", result)]
        return self.checked(_like(result, [_like(self.given, row) for row in rows]))

    def _of_tensors(self, func: Function) -> Function:
        def checked(*inputs: Tensor) -> Any:
            self.tensors("results", (both := func(*inputs))[0])
            return both

        return checked

    def _blocks(self, output: Tensor, vectorize: bool) -> list[Tensor]:
        """The Jacobian of one output by each input."""
        size, inputs, graph = output.numel(), self.inputs, self.create_graph
        flat, places = output.reshape(-1), iota(size)
        stacks: Sequence[Tensor]
        if vectorize or not size:
            basis = (places[:, None] == places).to(output.dtype)
            stacks = self.pull([flat], [basis], inputs, graph, (size,))
        else:
            units = ((places == i).to(output.dtype) for i in range(size))
            rows = [self.pull([flat], [unit], inputs, graph) for unit in units]
            stacks = [stack(column) for column in zip(*rows, strict=True)]
        return [block.reshape((*output.shape, *block.shape[1:])) for block in stacks]


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _twice(func: Function) -> Function:
    return lambda *inputs: (func(*inputs),) * 2


def vjp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The value of `func`, and `v` times its Jacobian. For one result of one element, `v` is 1."""
    return _Request("vjp", inputs, create_graph, strict).reverse(_twice(func), v)


def jvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The value of `func`, and its Jacobian times `v`, by forward mode."""
    return _Request("jvp", inputs, create_graph, strict).forward(_twice(func), v)


def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of `func`: for each result, a block for each input.

    Reverse mode takes a backward pass for each row, or with `vectorize` one batched pass.
    """
    request = _Request("jacobian", inputs, create_graph, strict)
    return request.jacobian(_twice(func), vectorize, strategy)


def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of the scalar `func`: the `jacobian` of its gradient."""
    request = _Request("hessian", inputs, create_graph, strict)
    return request.jacobian(request.gradient(func), vectorize, outer_jacobian_strategy)


def vhp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The value of the scalar `func`, and `v` times its Hessian."""
    request = _Request("vhp", inputs, create_graph, strict)
    return request.reverse(request.gradient(func), v)


def hvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The value of the scalar `func`, and its Hessian times `v`, by forward mode over reverse."""
    request = _Request("hvp", inputs, create_graph, strict)
    return request.forward(request.gradient(func), v)
