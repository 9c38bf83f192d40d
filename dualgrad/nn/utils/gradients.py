"""Clipping gradients, and treating all parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from dualgrad.core.grad_mode import no_grad
from dualgrad.core.tensor import Tensor
from dualgrad.ops.checks import require
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.shape.joining import cat, stack

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
    "parameters_to_vector",
    "vector_to_parameters",
]

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _grads(parameters: Tensors) -> list[Tensor]:
    return [grad for parameter in _listed(parameters) if (grad := parameter.grad) is not None]


@no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors' norms, which is that of all their elements as one vector."""
    order = float(norm_type)
    norms = [tensor.norm(order) for tensor in _listed(tensors) if tensor.numel()]
    total = stack(norms).norm(order) if norms else zeros(())
    if error_if_nonfinite:
        message = "the total norm is non-finite; pass error_if_nonfinite=False to go on regardless"
        require(total.isfinite(), RuntimeError, message)
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale gradients whose norm is `total_norm` down to `max_norm`, if it is larger."""
    scale = ((total_norm + 1e-6).reciprocal() * max_norm).clamp(max=1)
    for grad in _grads(parameters):
        grad.mul_(scale)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients together so that their norm is at most `max_norm`; return the old one."""
    parameters = _listed(parameters)
    total = get_total_norm(_grads(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Bring each element of the gradients within ±`clip_value`."""
    for grad in _grads(parameters):
        grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the elements of the parameters, in one vector that gradients flow through."""
    return cat([parameter.reshape(-1) for parameter in parameters])


@no_grad()
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy a vector that is laid out as by `parameters_to_vector` into the parameters."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, got {type(vec).__name__}")
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if vec.shape != (sum(sizes),):
        raise RuntimeError(
            f"vector_to_parameters: the parameters need a vector of {sum(sizes)} elements, "
            f"got shape {tuple(vec.shape)}"
        )
    for parameter, part in zip(parameters, vec.split(sizes), strict=True):
        parameter.copy_(part.reshape(parameter.shape))
