"""Activation functions."""

from __future__ import annotations

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.elementary import sigmoid, tanh
from dualgrad.ops.registry import METHOD, OUT, operator

__all__ = ["log_softmax", "relu", "sigmoid", "softmax", "softplus", "tanh"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element if it is positive, else zero."""
    return input.relu_() if inplace else input.relu()


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself above the threshold."""
    scaled = input if beta == 1 else input * beta
    linear = scaled > threshold
    smooth = where(linear, 0, scaled).exp().log1p()
    return where(linear, input, smooth if beta == 1 else smooth / beta)


def _shifted(name: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    """The input less its maximum, which keeps `exp` from overflowing and changes no result."""
    input = input if dtype is None else input.to(dtype)
    if not input.is_floating_point():
        raise NotImplementedError(f"{name} is not defined for {input.dtype}; use .float()")
    return input - input.detach().amax(dim, True) if input.numel() else input


@operator(METHOD | OUT, names="softmax special.softmax")
def softmax(input: Tensor, dim: int = -1, dtype: DType | None = None) -> Tensor:
    """Exponentials, scaled to sum to 1 along a dimension."""
    powers = _shifted("softmax", input, dim, dtype).exp()
    return powers / powers.sum(dim, True)


@operator(METHOD | OUT, names="log_softmax special.log_softmax")
def log_softmax(input: Tensor, dim: int = -1, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    shifted = _shifted("log_softmax", input, dim, dtype)
    return shifted - shifted.exp().sum(dim, True).log()
