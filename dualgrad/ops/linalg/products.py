"""Products of matrices and vectors."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.splitting import ALL, subscript


def _product(input: Array, other: Array) -> Array:
    if input.dtype == np.float16:  # BLAS has no half precision, and NumPy's own loop is slow.
        return (input.astype(np.float32) @ other.astype(np.float32)).astype(np.float16)
    if input.shape[-1] == 1:  # NumPy does not send an outer product to BLAS.
        return input * other
    return input @ other


@primitive(BROADCASTING)
def _matmul(input: Array, other: Array) -> Array:
    """Both operands have at least two dimensions."""
    return _product(input, other)


@primitive(BROADCASTING)
def matmul_transposed(input: Array, other: Array) -> Array:
    """`input @ other.mT`. It saves a layer one step, and its weight's gradient a transposition."""
    return _product(input, other.mT)


@operator(METHOD | OUT, names="matmul linalg.matmul", symbol="matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast; a vector is a row or a column, as fits."""
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        input, other = promotion.promote("matmul", input, other)
    left, right = input._data.shape, other._data.shape
    if not (left and right) or left[-1] != right[-min(len(right), 2)]:
        raise RuntimeError(
            f"matmul: shapes {left} and {right} cannot be multiplied; the first needs as many "
            "columns as the second has rows, so one may have to be transposed"
        )
    promotion.same_dtype("matmul", input, other)
    if len(right) == 1:
        return matmul(input, subscript(other, (ALL, None, ...))).squeeze(-1)
    if len(left) == 1:
        return _matmul(subscript(input, (None, ...)), other).squeeze(-2)
    if len(right) > 2:
        shapes.broadcast("matmul", left[:-2], right[:-2])
    elif len(left) > 2:  # One large product is faster than many, in the gradient too.
        rows = input.reshape(math.prod(left[:-1]), left[-1])
        return _matmul(rows, other).reshape(*left[:-1], right[-1])
    return _matmul(input, other)
