"""The attributes and methods of `Tensor` that concern the tape."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence

from dualgrad.autograd.reverse import backward
from dualgrad.autograd.rule import Output
from dualgrad.core.aliasing import refresh
from dualgrad.core.batched import Batched
from dualgrad.core.modes import current_mode
from dualgrad.core.node import Hooks, Leaf, Node, RemovableHandle
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.registry import attribute, operator


def _innermost_node(tensor: Tensor) -> Node | None:
    """The tensor's node on the tape of the innermost `func.grad`, or else on the ordinary one."""
    if tensor._view is not None:
        refresh(tensor)
    if tensor._tags is None:
        return tensor._node
    nodes: list[Node] = [v for level, v in tensor._tags.items() if level.records and level.live]
    data: object = tensor._data
    if nodes or not isinstance(data, Batched):
        return nodes[-1] if nodes else tensor._node
    return _innermost_node(data.whole)


@operator(names="Tensor.requires_grad_")
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Say whether `backward` should compute this leaf's gradient."""
    node = refresh(input)._node
    if requires_grad == (node is not None):
        return input
    if node is not None and not isinstance(node, Leaf):
        raise RuntimeError(
            f"requires_grad_: this tensor is the result of {node.name()}, and only a leaf can "
            "stop requiring grad; use detach()"
        )
    if not input.dtype.is_inexact:
        raise RuntimeError(
            f"requires_grad_: only floating-point and complex tensors have gradients, got "
            f"{input.dtype}; convert with .float()"
        )
    if isinstance(input._data, Batched):
        raise RuntimeError("requires_grad_: inside vmap, use func.grad or func.vjp instead")
    if node is not None:
        input._leaf, input._node = node, None
        return input
    leaf = getattr(input, "_leaf", None)
    fits = leaf is not None and (leaf.shape, leaf.dtype) == (input._data.shape, input._data.dtype)
    input._node, input._view = leaf if fits else Leaf(input), None
    return input


@attribute("requires_grad", requires_grad_)
def requires_grad(input: Tensor) -> bool:
    """Whether a gradient can flow to this tensor."""
    return _innermost_node(input) is not None


@attribute("grad_fn")
def grad_fn(input: Tensor) -> Node | None:
    """The node of the operator that made this tensor; None for a leaf."""
    node = _innermost_node(input)
    return None if isinstance(node, Leaf) else node


@attribute("is_leaf")
def is_leaf(input: Tensor) -> bool:
    """Whether this tensor has no history."""
    return grad_fn(input) is None


@attribute("output_nr")
def output_nr(input: Tensor) -> int:
    """Which of its operator's results this tensor is."""
    node = grad_fn(input)
    return node.position if isinstance(node, Output) else 0


def _set_grad(input: Tensor, value: Tensor | None) -> None:
    if value is not None:
        if not isinstance(value, Tensor):
            raise TypeError(f"grad must be a tensor or None, got {type(value).__name__}")
        if (value.shape, value.dtype) != (input._data.shape, input.dtype):
            raise RuntimeError(
                f"grad must be {input.dtype} of shape {input._data.shape} like its tensor, "
                f"got {value.dtype} of shape {tuple(value.shape)}"
            )
    input._grad = value


@attribute("grad", _set_grad)
def grad(input: Tensor) -> Tensor | None:
    """The sum of the gradients that `backward` has computed for this tensor."""
    return input._grad


def _set_data(input: Tensor, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"data must be a tensor, got {type(value).__name__}")
    if value._data is input._data:  # As after `x.data -= step`.
        return
    if isinstance(input._data, Batched) or isinstance(value._data, Batched):
        raise RuntimeError("data: inside vmap, write with copy_() instead of assigning")
    node = refresh(input)._node
    if (value._data.shape, value.dtype) != (input._data.shape, input.dtype):
        if input._tags or (node and not (isinstance(node, Leaf) and value.dtype.is_inexact)):
            raise RuntimeError(
                f"data: this tensor carries a derivative, which does not fit {value.dtype} of "
                f"shape {value._data.shape}; detach() it first"
            )
        if node is not None:
            input._node = Leaf(input)
            input._node.shape, input._node.dtype = value._data.shape, value._data.dtype
            input._node.hooks = node.hooks
    input._data, input._storage, input._view = value._data, storage_of(value), None


@attribute("data", _set_data)
def data(input: Tensor) -> Tensor:
    """The same memory with no history. Assigning to it moves this tensor to other memory."""
    return input.detach()


@operator(names="detach_ Tensor.detach_")
def detach_(input: Tensor) -> Tensor:
    """Drop this tensor's history."""
    detached = input.detach()
    input._data, input._tags = detached._data, detached._tags
    input._node = input._view = None
    return input


@operator(names="Tensor.backward")
def backward_method(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf, or of `inputs` alone."""
    backward(input, gradient, retain_graph, create_graph, inputs)


def _hooks_of(name: str, tensor: Tensor) -> Hooks:
    node = _innermost_node(tensor)
    if node is None:
        raise RuntimeError(f"{name}: this tensor does not require grad, so it gets no gradient")
    current_mode().ground.untraceable(f"{name}()")
    node.hooks = node.hooks or Hooks()
    return node.hooks


@operator(names="Tensor.register_hook")
def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` on this tensor's gradient once it is complete. It may return a replacement."""
    return RemovableHandle(_hooks_of("register_hook", input).on_gradient, hook)


@operator(names="Tensor.register_post_accumulate_grad_hook")
def register_post_accumulate_grad_hook(
    input: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Call `hook` on this leaf after `backward` has added to its `grad`."""
    name = "register_post_accumulate_grad_hook"
    if not is_leaf(input):
        raise RuntimeError(f"{name}: only a leaf accumulates; use register_hook")
    return RemovableHandle(_hooks_of(name, input).after_accumulation, hook)


@operator(names="Tensor.retain_grad")
def retain_grad(input: Tensor) -> None:
    """Have `backward` fill in `grad` although this tensor is no leaf."""
    hooks = _hooks_of("retain_grad", input)
    if not is_leaf(input):
        hooks.retained_by = weakref.ref(input)


@attribute("retains_grad")
def retains_grad(input: Tensor) -> bool:
    """Whether `retain_grad` was called."""
    node = grad_fn(input)
    return bool(node and node.hooks and node.hooks.retained_by)
