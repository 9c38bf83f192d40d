"""Fully connected layers."""

from __future__ import annotations

from dualgrad.core.shapes import broadcast
from dualgrad.core.tensor import Tensor
from dualgrad.ops import promotion
from dualgrad.ops.linalg.products import affine, matmul_transposed
from dualgrad.ops.registry import operator

__all__ = ["linear", "bilinear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    shape, weights = input._data.shape, weight._data.shape
    if not shape or len(weights) not in (1, 2) or shape[-1] != weights[-1]:
        raise RuntimeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {weights}; "
            "their last dimensions must match"
        )
    if (dtype := input._data.dtype) is not weight._data.dtype:
        promotion.same_dtype("linear", input, weight)
    if len(weights) == 1:
        result = input @ weight
    elif len(shape) == 1:
        result = matmul_transposed(input[None], weight)[0]
    elif bias is not None and bias._data.shape == weights[:1] and bias._data.dtype is dtype:
        return affine(input, weight, bias)
    else:
        result = matmul_transposed(input, weight)
    return result if bias is None else _biased("linear", result, bias)


def _biased(name: str, result: Tensor, bias: Tensor) -> Tensor:
    if result._data.dtype is not bias._data.dtype:
        promotion.same_dtype(name, result, bias)
    shape, biases = result._data.shape, bias._data.shape
    if biases != shape[-1:] and broadcast(name, shape, biases) != shape:
        raise RuntimeError(f"{name}: a bias of shape {biases} does not fit outputs of {shape}")
    return result + bias


@operator()
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, along the last dimension."""
    first, second, weights = input1._data.shape, input2._data.shape, weight._data.shape
    if len(weights) != 3 or first[:-1] != second[:-1] or first[-1:] + second[-1:] != weights[1:]:
        raise RuntimeError(
            f"bilinear: needs inputs of shapes (*, m) and (*, n) and a weight of shape (k, m, n), "
            f"got {first}, {second} and {weights}"
        )
    promotion.same_dtype("bilinear", input1, input2, weight)
    halfway = linear(input2, weight.flatten(0, 1)).reshape(*first[:-1], *weights[:2])
    result = (halfway @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else _biased("bilinear", result, bias)
