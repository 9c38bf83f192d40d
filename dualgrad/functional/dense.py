"""Fully connected layers."""

from __future__ import annotations

import math

from dualgrad.core.tensor import Tensor
from dualgrad.ops import promotion
from dualgrad.ops.linalg.products import matmul_transposed

__all__ = ["linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    shape, weights = input._data.shape, weight._data.shape
    if not shape or len(weights) not in (1, 2) or shape[-1] != weights[-1]:
        raise RuntimeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {weights}; "
            "their last dimensions must match"
        )
    promotion.same_dtype("linear", input, weight)
    if len(weights) == 1:
        result = input @ weight
    elif len(shape) == 2:
        result = matmul_transposed(input, weight)
    else:
        rows = input.reshape(math.prod(shape[:-1]), shape[-1])
        result = matmul_transposed(rows, weight).reshape(*shape[:-1], weights[0])
    return result if bias is None else result + bias
