"""Powers and the exponential of a matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.linalg.matrices import check_square, identity_like
from dualgrad.ops.linalg.systems import invert
from dualgrad.ops.linalg.threads import LARGE, on_one_thread
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import METHOD, OUT, operator, primitive


@primitive(BROADCASTING)
def _matrix_exp(matrices: Sequence[Array]) -> Array:
    """The exponential of the first matrix, differentiated along each of the others.

    A function's derivative at `A` along `E` is the top right of its value at `[[A, E], [0, A]]`.
    """
    from scipy.linalg import expm

    block, *directions = np.broadcast_arrays(*matrices)
    size, scale = block.shape[-1], 1
    if not block.size:
        return block.copy()
    for direction in directions:
        # A large direction would cost more squarings than the matrix itself needs, and accuracy.
        length = abs(direction).max((-2, -1), keepdims=True) * size
        length[length == 0], scale = 1, scale * length
        corner = np.kron(np.eye(block.shape[-1] // size, dtype=block.dtype), direction / length)
        block = np.block([[block, corner], [np.zeros_like(block), block]])
    finite = np.isfinite(block).all((-2, -1), keepdims=True)
    block = np.where(finite, block, 0)
    # SciPy's solver wakes the threads even for the smallest matrix.
    whole = on_one_thread(expm, block) if block.shape[-1] ** 3 < LARGE else expm(block)
    return np.where(finite, whole[..., :size, -size:] * scale, np.nan)


@operator(METHOD, names="matrix_exp linalg.matrix_exp")
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of a square matrix: the sum of its powers over their factorials."""
    if input.dtype.is_half:
        return matrix_exp(input.to(input.dtype.wide)).to(input.dtype)
    check_square("matrix_exp", input)
    return _matrix_exp([input])


@operator(METHOD | OUT, names="matrix_power linalg.matrix_power")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """A square matrix multiplied by itself `n` times. A negative `n` inverts it first."""
    (n,) = as_ints("matrix_power", n)
    check_square("matrix_power", input, inexact=n < 0)
    if n == 0:  # The result keeps a history, in which its gradient is zero.
        return where(promotion.constant(False, dtypes.bool_.numpy), input, identity_like(input))
    result = base = invert(input, "matrix_power") if n < 0 else input
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if digit == "1" else result @ result
    return result.clone() if result is input else result
