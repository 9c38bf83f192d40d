"""Softmax and its relatives."""

from __future__ import annotations

import warnings

from dualgrad.core import dtypes
from dualgrad.core.shapes import resized, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.functional.common import floating, peak, total, widened
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.random.basic import rand
from dualgrad.ops.registry import METHOD, OUT, operator

__all__ = ["softmax", "softmin", "log_softmax", "gumbel_softmax"]


def shifted(input: Tensor, dim: int) -> Tensor:
    """The input less its maximum, which keeps `exp` from overflowing and changes no softmax."""
    return input if 0 in input._data.shape else input - peak(input, dim)


def _prepared(name: str, input: Tensor, dim: int | None, dtype: DType | None) -> tuple[Tensor, int]:
    ndim = input._data.ndim
    if dim is None:
        dim = 0 if ndim in (0, 1, 3) else 1
        warnings.warn(f"{name}: no dim was given, so dim={dim} is used; pass one", stacklevel=5)
    return floating(name, input if dtype is None else input.to(dtype)), wrap_dim(name, dim, ndim)


@operator(METHOD | OUT, names="softmax special.softmax")
@numpy_keywords
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """Exponentials, scaled to sum to 1 along a dimension."""
    input, dim = _prepared("softmax", input, dim, dtype)
    if input.dtype.is_half:
        return softmax(input.float(), dim).to(input.dtype)
    powers = shifted(input, dim).exp()
    return powers / total(powers, dim)


@numpy_keywords
def softmin(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """The softmax of `-input`."""
    input, dim = _prepared("softmin", input, dim, dtype)
    return softmax(-input, dim)


@operator(METHOD | OUT, names="log_softmax special.log_softmax")
@numpy_keywords
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    input, dim = _prepared("log_softmax", input, dim, dtype)
    if input.dtype.is_half:
        return log_softmax(input.float(), dim).to(input.dtype)
    logits = shifted(input, dim)
    return logits - total(logits.exp(), dim).log()


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw from the distribution `softmax(logits)`, sharper as `tau` falls.

    With `hard` the result is one-hot, and has the derivatives of the soft one. `eps` is unused.
    """
    dim, wide = wrap_dim("gumbel_softmax", dim, logits.ndim), widened(logits)
    draws = rand(logits.shape, dtype=floating("gumbel_softmax", wide).dtype)
    noise = (-draws.clamp(min=dtypes.finfo(wide.dtype).tiny).log()).log()
    soft = softmax((wide - noise) / tau, dim).to(logits.dtype)
    if not (hard and logits.ndim and logits.numel()):
        return soft
    size = logits.shape[dim]
    winner = soft.argmax(dim, True) == iota(size).reshape(resized((1,) * logits.ndim, dim, size))
    return (soft - soft.detach()) + winner
