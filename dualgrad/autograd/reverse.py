"""`backward` and `grad`: gradients from the ordinary tape."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from dualgrad.autograd.batching import map_rows
from dualgrad.autograd.engine import ArrayBackward, Backward
from dualgrad.core.aliasing import refresh
from dualgrad.core.dispatch import check_levels
from dualgrad.core.modes import current_mode, reset_mode, set_mode, using
from dualgrad.core.node import Leaf, Node
from dualgrad.core.tensor import Tensor
from dualgrad.ops.compound import Compound, stored_of
from dualgrad.ops.creation.factories import ones, zeros_like
from dualgrad.ops.forms import NotDense
from dualgrad.ops.promotion import constant

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None

_accumulating = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_accumulating=threading.RLock()))
#: On tensors and on bare arrays. The first sparse embedding swaps in two that know its gradient.
engines: tuple[type[Backward], type[Backward]] = (Backward, ArrayBackward)


def _as_tuple(name: str, tensors: Any) -> tuple[Any, ...]:
    found = (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)
    if not found:
        raise RuntimeError(f"{name} cannot be empty")
    return found


def _nodes_of(name: str, tensors: Sequence[Any]) -> list[Node]:
    nodes: list[Node] = []
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            kind = type(tensor).__name__
            raise TypeError(f"{name}: element {len(nodes)} is a {kind}, not a tensor")
        stored = tensor if type(tensor) is Tensor else stored_of(tensor)
        if (node := (stored if stored._view is None else refresh(stored))._node) is not None:
            nodes.append(node)
        elif tensor.requires_grad:
            raise RuntimeError(
                f"{name}: inside vmap and func.grad, use func.grad or func.vjp instead"
            )
        else:
            raise RuntimeError(
                f"{name}: element {len(nodes)} does not require grad and has no grad_fn; call "
                "requires_grad_() on the leaves first, and compute from them outside no_grad()"
            )
    return nodes


def _seed(name: str, position: int, output: Tensor, gradient: Tensor | None) -> Tensor:
    """The gradient that a pass starts with at one output."""
    try:
        shape, dtype = output._data.shape, output._data.dtype
    except NotDense as error:
        return _seed(name, position, stored_of(output), _stored_seed(name, error.tensor, gradient))
    if gradient is None:
        if (shape and output.numel() != 1) or output.dtype.is_complex:
            raise RuntimeError(
                f"{name}: output {position} is {output.dtype} of shape {shape}, and a gradient is "
                "implied only for real scalar outputs; reduce it with sum(), or pass a gradient"
            )
        return ones(shape, dtype=output.dtype) if shape else constant(1, dtype)
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{name}: gradients must be tensors, got {type(gradient).__name__}")
    given, is_other = gradient._data.shape, gradient._data.dtype is not dtype
    if given != shape or (is_other and gradient.is_complex() != output.is_complex()):
        raise RuntimeError(
            f"{name}: gradient {position} is {gradient.dtype} of shape {given}, "
            f"but its output is {output.dtype} of shape {shape}; they must match"
        )
    if gradient._tags is not None and not current_mode().beneath:
        check_levels(gradient, current_mode())
    return gradient.to(output.dtype) if is_other else gradient


def _stored_seed(name: str, output: Compound, gradient: Tensor | None) -> Tensor:
    """The gradient of the elements that a sparse or nested output stores."""
    if not isinstance(gradient, Tensor) or gradient.shape != output.shape:
        raise RuntimeError(
            f"{name}: a {output._kind} output needs a gradient of its shape, "
            f"{tuple(output.shape)}; reduce it with sum(), or pass one"
        )
    return output._aligned(gradient)


def _run(
    name: str,
    outputs: tuple[Tensor, ...],
    given: Gradients,
    targets: list[Node] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> dict[Node, Tensor]:
    """One pass. See `Backward.run`."""
    gradients = (None,) * len(outputs) if given is None else _as_tuple(name, given)
    if len(gradients) != len(outputs):
        raise RuntimeError(f"{name}: got {len(gradients)} gradients for {len(outputs)} outputs")
    roots, seeds = _nodes_of(name, outputs), []
    for position, output in enumerate(outputs):
        seeds.append(_seed(name, position, output, gradients[position]))
    token = set_mode(mode := current_mode().with_grad(create_graph))
    try:
        mode.ground.before_backward(roots, targets)
        engine = engines[mode.eager and not mode.grad]
        retain = mode.grad if retain_graph is None else retain_graph
        return engine(None if targets is None else set(targets), retain).run(roots, seeds)
    finally:
        reset_mode(token)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    outputs = _as_tuple("backward: tensors", tensors)
    chosen = () if inputs is None else _as_tuple("backward: inputs", inputs)
    owners = dict(zip(_nodes_of("backward: inputs", chosen), map(stored_of, chosen), strict=True))
    found = _run("backward", outputs, grad_tensors, [*owners] or None, retain_graph, create_graph)
    with using(current_mode().with_grad(create_graph)):
        _accumulate(found, owners, create_graph)


def _accumulate(found: dict[Node, Tensor], owners: dict[Node, Tensor], create_graph: bool) -> None:
    """Add each gradient to the `grad` of the tensor that its node still belongs to."""
    finishers: dict[int, Callable[[], None]] = {}
    for node, gradient in found.items():
        hooks = node.hooks
        reference = node.tensor if type(node) is Leaf else hooks.retained_by if hooks else None
        tensor = owners[node] if owners else reference() if reference else None
        if (
            tensor is None
            or (tensor if tensor._view is None else refresh(tensor))._node is not node
        ):
            continue
        with _accumulating:
            if tensor._grad is None:
                tensor._grad = gradient
            elif create_graph or tensor._grad.requires_grad or isinstance(tensor._grad, Compound):
                tensor._grad = tensor._grad + gradient
            else:
                tensor._grad.add_(gradient)
        if hooks is not None:
            for hook in list(hooks.after_accumulation.values()):
                hook(tensor)
            finishers |= hooks.after_backward
    for finish in finishers.values():
        finish()


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `grad` attribute changes.

    An input that the outputs do not depend on is an error, unless `allow_unused` gives it None or
    `materialize_grads` gives it zeros. With `is_grads_batched`, each of `grad_outputs` has a
    leading dimension to map over.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or left out")
    results, wanted = _as_tuple("grad: outputs", outputs), _as_tuple("grad: inputs", inputs)
    targets = _nodes_of("grad: inputs", wanted)

    def gradients(given: Any) -> list[Tensor | None]:
        found = _run("grad", results, given, targets, retain_graph, create_graph)
        return [*map(found.get, targets)]

    if is_grads_batched:
        rows = _as_tuple("grad: grad_outputs", grad_outputs)
        grads = map_rows(gradients, rows, [True] * len(rows))
    else:
        grads = gradients(grad_outputs)
    for position, gradient in enumerate(grads):
        if gradient is None and materialize_grads:
            grads[position] = zeros_like(wanted[position], requires_grad=create_graph)
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {position} was not used in the graph of the outputs; pass "
                "allow_unused=True to get None, or materialize_grads=True to get zeros"
            )
        elif gradient is not None and isinstance(owner := wanted[position], Compound):
            grads[position] = owner._gradient(gradient)
    return tuple(grads)
