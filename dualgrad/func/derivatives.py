"""Products with the Jacobian, from either side, and gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dualgrad.autograd.dual import Dual, independent
from dualgrad.autograd.forward_ad import check_tangent
from dualgrad.autograd.tape import Tape, pull_back
from dualgrad.core import tree
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import Interpreter, current_mode, using
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.promotion import constant

Argnums = int | tuple[int, ...]


def _tensor_leaves(name: str, role: str, values: Any) -> list[Tensor]:
    found = tree.leaves(values)
    for value in found:
        if not isinstance(value, Tensor):
            raise RuntimeError(f"{name}: the {role} must be tensors, got {type(value).__name__}")
    return found


def _split_aux(name: str, output: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(output, tuple) and len(output) == 2):
        raise RuntimeError(f"{name}: with has_aux=True the function must return (output, aux)")
    return output if has_aux else (output, None)


def _matching(name: str, role: str, model_role: str, model: Any, given: Any) -> Any:
    try:
        return tree.tree_map(functools.partial(check_tangent, name), model, given)
    except ValueError as error:
        raise RuntimeError(f"{name}: the {role} must match the {model_role}: {error}") from None


def _released(level: Interpreter, values: Any) -> Any:
    """Results without the tags of the current level, which is about to end."""

    def release(value: Any) -> Any:
        if not isinstance(value, Tensor) or level not in (refresh(value)._tags or ()):
            return value
        with using(current_mode().below):
            return independent(value, level)

    return tree.tree_map(release, values)


def _or_zeros(derivative: Tensor | None, like: Tensor) -> Tensor:
    return zeros(like.shape, dtype=like.dtype) if derivative is None else derivative


def _unshared(values: Any) -> Any:
    """The tensors, copied where a write to one element would also change another."""
    seen = set()

    def own(tensor: Tensor) -> Tensor:
        if storage_of(tensor) in seen or 0 in tensor._data.strides:
            return tensor.clone()
        seen.add(storage_of(tensor))
        return tensor

    return tree.tree_map(own, values)


def jvp(
    func: Callable[..., Any],
    primals: Any,
    tangents: Any,
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative in the direction of `tangents`, by forward mode.

    Both are tuples with an entry for each argument, or bare tensors for a single argument.
    With `strict`, a result that does not depend on them is an error, and not a zero.
    """
    primals, tangents = ((x,) if isinstance(x, Tensor) else x for x in (primals, tangents))
    checked = _matching("jvp", "tangents", "primals", primals, tangents)
    primals, checked = _unshared((primals, checked))
    with Dual() as level:
        output, aux = _split_aux("jvp", func(*tree.tree_map(level.pack, primals, checked)), has_aux)
        pairs = [level.unpack(each) for each in _tensor_leaves("jvp", "results", output)]
        aux = _released(level, aux)
    if strict and any(tangent is None for _, tangent in pairs):
        raise RuntimeError("jvp: a result does not depend on the primals; strict=False gives zeros")
    values = tree.with_leaves(output, [primal for primal, _ in pairs])
    pushed = tree.with_leaves(output, [_or_zeros(tangent, primal) for primal, tangent in pairs])
    return (values, pushed, aux) if has_aux else (values, pushed)


def _record(
    name: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
) -> tuple[Any, Callable[..., Any], Any]:
    """The output, a function from its flat cotangents to the gradients, and the extra results."""
    leaves = _tensor_leaves(name, "arguments to differentiate", primals)
    for leaf in leaves:
        if not leaf.dtype.is_inexact:
            raise RuntimeError(f"{name}: cannot differentiate by {leaf.dtype}; use .float()")
    with Tape() as tape:
        watched = [tape.watch(leaf) for leaf in leaves]
        inputs = [tape.node_of(leaf) for leaf in watched]
        output, aux = _split_aux(name, func(*tree.with_leaves(primals, watched)), has_aux)
        outputs = [tape.node_of(each) for each in _tensor_leaves(name, "results", output)]
        output, aux = _released(tape, (output, aux))

    def pull(cotangents: list[Tensor], retain_graph: bool) -> Any:
        grads = pull_back(outputs, cotangents, inputs, retain_graph)
        return tree.with_leaves(primals, map(_or_zeros, grads, leaves))

    return output, pull, aux


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to those of `primals`."""
    output, pull, aux = _record("vjp", func, primals, has_aux)

    def pull_checked(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        checked = _matching("vjp", "cotangents", "results", output, cotangents)
        if create_graph is None:
            return pull(tree.leaves(checked), retain_graph)
        with using(current_mode().with_grad(create_graph)):
            return pull(tree.leaves(checked), retain_graph)

    return (output, pull_checked, aux) if has_aux else (output, pull_checked)


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents of `primals` to those of the result.

    `func` runs once. Each later call runs only the linear part, as the transpose of the pullback.
    """
    output, pull, _ = _record("linearize", func, primals, False)
    results = tree.leaves(output)
    seeds = [_or_zeros(None, result) for result in results if result.dtype.is_inexact]

    def by_result(values: Any) -> list[Any]:
        remaining = iter(values)
        return [next(remaining) if x.dtype.is_inexact else _or_zeros(None, x) for x in results]

    _, push, _ = _record("linearize", lambda *x: pull(by_result(x), False), (*seeds,), False)

    def linear(*tangents: Any) -> Any:
        checked = _matching("linearize", "tangents", "primals", primals, tangents)
        return tree.with_leaves(output, by_result(push(tree.leaves(checked), True)))

    return output, linear


def choose_arguments(
    name: str, func: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...], kwargs: Any
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`func` as a function of the chosen arguments alone, and their values."""
    given = (argnums,) if isinstance(argnums, int) else argnums
    positions = [number % len(args) for number in given if -len(args) <= number < len(args)]
    if not positions or len(set(positions)) != len(given):
        raise RuntimeError(
            f"{name}: argnums={argnums} must name some of the {len(args)} positional arguments, "
            "each once"
        )

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return func(*[replaced.get(i, arg) for i, arg in enumerate(args)], **kwargs)

    return partial, tuple([args[position] for position in positions])


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar `func`, and its value, by reverse mode."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = choose_arguments("grad", func, argnums, args, kwargs)
        output, pull, aux = _record("grad", partial, chosen, has_aux)
        if not isinstance(output, Tensor) or output.ndim or output.is_complex():
            found = f"{output.dtype} of {output.shape}" if isinstance(output, Tensor) else "several"
            raise RuntimeError(
                f"grad: the function must return one real 0-d tensor, got {found}; "
                "reduce it with sum(), or use jacrev or vjp"
            )
        grads = pull([constant(1, output._data.dtype)], False)
        return grads[0] if isinstance(argnums, int) else grads, (output, aux) if has_aux else output

    return differentiated


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar `func`, by reverse mode."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        grads, value = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return differentiated
