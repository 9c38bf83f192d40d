"""Powers and the exponential of a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.linalg.lapack import widened
from dualgrad.ops.linalg.matrices import check_square, identity_like
from dualgrad.ops.linalg.products import _product
from dualgrad.ops.linalg.systems import invert
from dualgrad.ops.linalg.threads import LARGE, on_one_thread
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.kernels import reduce_array
from dualgrad.ops.registry import METHOD, OUT, operator, primitive

#: Up to this order, SciPy spends more on each matrix than the series does on its share of a stack.
_SMALL = 32
#: The coefficients of the series in four groups. Up to a norm of 1/2 it is exact to rounding.
_SERIES = np.array([1 / math.factorial(k) for k in range(16)]).reshape(4, 4)


def _by_series(matrices: Array, halvings: Array) -> Array:
    """For a list of matrices in double precision: halve, sum the series, and square."""
    powers = np.empty((4, *matrices.shape), matrices.dtype)
    powers[0], powers[1] = np.eye(matrices.shape[-1]), matrices * 0.5 ** halvings[:, None, None]
    powers[2] = square = _product(powers[1], powers[1])
    powers[3], fourth = _product(square, powers[1]), _product(square, square)
    sums = _product(_SERIES.astype(powers.dtype), powers.reshape(4, -1))
    *groups, total = sums.reshape(powers.shape)
    for group in reversed(groups):
        total = _product(total, fourth) + group
    for done in range(halvings.max()):
        total = np.where((halvings > done)[:, None, None], _product(total, total), total)
    return total


def _exponentials(matrices: Array) -> Array:
    """Of a list of matrices. One that is not finite gives NaN."""
    from scipy.linalg import expm

    result, order = np.full_like(matrices, np.nan), matrices.shape[-1]
    norms = reduce_array(np.maximum, reduce_array(np.add, abs(matrices), (2,), False), (1,), False)
    # Each squaring may cost a bit. Single precision has many to spare when it runs in double.
    limit = 0 if order > _SMALL else 2**16 if matrices.dtype.char in "fF" else 2
    if np.count_nonzero(mild := norms < limit):
        halvings = np.maximum(np.frexp(norms[mild])[1] + 1, 0)
        result[mild] = _by_series(widened(matrices[mild]), halvings)
    # The series also leaves NaN where a square overflowed, and the infinity met a zero.
    if np.count_nonzero(missing := result != result):
        others = missing.any((1, 2)) & np.isfinite(matrices).all((1, 2))
        rest = matrices[others] if order > _SMALL else widened(matrices[others])
        # SciPy's solver wakes the threads even for the smallest matrix.
        found = on_one_thread(expm, rest) if order**3 < LARGE else expm(rest)
        result[others] = np.where(_reached(rest), found, 0) if np.isnan(found).any() else found
    return result


def _reached(matrices: Array) -> Array:
    """Where some power of each matrix can be other than zero, however large its elements are."""
    order = matrices.shape[-1]
    paths = (matrices != 0) | np.eye(order, dtype=bool)
    for _ in range(order.bit_length()):
        paths = _product(steps := paths.astype(np.float32), steps) > 0
    return paths


@primitive(BROADCASTING)
def _matrix_exp(matrices: Sequence[Array]) -> Array:
    """The exponential of the first matrix, differentiated along each of the others.

    A function's derivative at `A` along `E` is the top right of its value at `[[A, E], [0, A]]`.
    """
    block, *directions = np.broadcast_arrays(*matrices) if matrices[1:] else matrices
    size, scale = block.shape[-1], 1
    if not block.size:
        return block.copy()
    for direction in directions:
        # A large direction would cost more squarings than the matrix itself needs, and accuracy.
        length = abs(direction).max((-2, -1), keepdims=True) * size
        length[length == 0], scale, half = 1, scale * length, block.shape[-1]
        inner, block = block, np.zeros((*block.shape[:-2], 2 * half, 2 * half), block.dtype)
        block[..., :half, :half] = block[..., half:, half:] = inner
        for i in range(0, half, size):
            block[..., i : i + size, half + i : half + i + size] = direction / length
    whole = _exponentials(block.reshape(-1, *block.shape[-2:])).reshape(block.shape)
    return whole[..., :size, -size:] * scale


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
