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
from dualgrad.core.modes import current_mode, using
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


def _node_of(name: str, position: int, tensor: Any) -> Node:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: element {position} is a {type(tensor).__name__}, not a tensor")
    try:
        node = refresh(tensor)._node
    except NotDense:
        return _node_of(name, position, stored_of(tensor))
    if node is not None:
        return node
    if tensor.requires_grad:
        raise RuntimeError(f"{name}: inside vmap and func.grad, use func.grad or func.vjp instead")
    raise RuntimeError(
        f"{name}: element {position} does not require grad and has no grad_fn; call "
        "requires_grad_() on the leaves first, and compute from them outside no_grad()"
    )


def _seeds(name: str, outputs: tuple[Tensor, ...], given: Gradients) -> list[tuple[Node, Tensor]]:
    gradients = (None,) * len(outputs) if given is None else _as_tuple(name, given)
    if len(gradients) != len(outputs):
        raise RuntimeError(f"{name}: got {len(gradients)} gradients for {len(outputs)} outputs")
    seeds = []
    for position, (output, gradient) in enumerate(zip(outputs, gradients, strict=True)):
        try:
            node, shape, dtype = _node_of(name, position, output), output._data.shape, output.dtype
        except NotDense as error:
            seeds += _seeds(name, (stored_of(output),), _stored_seed(name, error.tensor, gradient))
            continue
        if gradient is None:
            if (shape and output.numel() != 1) or dtype.is_complex:
                raise RuntimeError(
                    f"{name}: output {position} is {dtype} of shape {shape}, and a gradient is "
                    "implied only for real scalar outputs; reduce it with sum(), or pass a gradient"
                )
            seeds.append((node, ones(shape, dtype=dtype) if shape else constant(1, dtype.numpy)))
            continue
        if not isinstance(gradient, Tensor):
            raise TypeError(f"{name}: gradients must be tensors, got {type(gradient).__name__}")
        if gradient._data.shape != shape or gradient.is_complex() != dtype.is_complex:
            raise RuntimeError(
                f"{name}: gradient {position} is {gradient.dtype} of shape {gradient._data.shape}, "
                f"but its output is {dtype} of shape {shape}; they must match"
            )
        if gradient._tags is not None and not current_mode().beneath:
            check_levels(gradient, current_mode())
        seeds.append((node, gradient.to(dtype)))
    return seeds


def _stored_seed(name: str, output: Compound, gradient: Tensor | None) -> Tensor:
    """The gradient of the elements that a sparse or nested output stores."""
    if not isinstance(gradient, Tensor) or gradient.shape != output.shape:
        raise RuntimeError(
            f"{name}: a {output._kind} output needs a gradient of its shape, "
            f"{tuple(output.shape)}; reduce it with sum(), or pass one"
        )
    return output._aligned(gradient)


def _run(
    seeds: list[tuple[Node, Tensor]], targets: list[Node] | None, retain_graph: bool | None
) -> dict[Node, Tensor]:
    """The current grad mode says whether to create a graph."""
    mode = current_mode()
    mode.ground.before_backward([node for node, _ in seeds], targets)
    engine = engines[mode.eager and not mode.grad]
    retain = mode.grad if retain_graph is None else retain_graph
    return engine(None if targets is None else set(targets), retain).run(seeds)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf, or of `inputs` alone."""
    seeds = _seeds("backward", _as_tuple("backward: tensors", tensors), grad_tensors)
    chosen = () if inputs is None else _as_tuple("backward: inputs", inputs)
    owners = {_node_of("backward: inputs", i, x): stored_of(x) for i, x in enumerate(chosen)}
    finishers: dict[int, Callable[[], None]] = {}
    with using(current_mode().with_grad(create_graph)):
        for node, gradient in _run(seeds, list(owners) or None, retain_graph).items():
            hooks = node.hooks
            tensor = owners[node] if owners else _owner(node)
            if tensor is None or refresh(tensor)._node is not node:
                continue
            _accumulate(tensor, gradient, create_graph)
            if hooks is not None:
                for hook in list(hooks.after_accumulation.values()):
                    hook(tensor)
                finishers |= hooks.after_backward
        for finish in finishers.values():
            finish()


def _owner(node: Node) -> Tensor | None:
    """The leaf or the retaining tensor that a node belongs to, if it is still alive."""
    if isinstance(node, Leaf):
        return node.tensor()
    return node.hooks.retained_by() if node.hooks and node.hooks.retained_by else None


def _accumulate(tensor: Tensor, gradient: Tensor, create_graph: bool) -> None:
    with _accumulating:
        if tensor._grad is None:
            tensor._grad = gradient
        elif create_graph or tensor._grad.requires_grad or isinstance(tensor._grad, Compound):
            tensor._grad = tensor._grad + gradient
        else:
            tensor._grad.add_(gradient)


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
    targets = [_node_of("grad: inputs", i, tensor) for i, tensor in enumerate(wanted)]

    def gradients(given: Any) -> list[Tensor | None]:
        seeds = _seeds("grad", results, given)
        with using(current_mode().with_grad(create_graph)):
            found = _run(seeds, targets, retain_graph)
        return [found.get(target) for target in targets]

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
