"""Triangular systems, and the Cholesky factorisation."""

from __future__ import annotations

import contextlib

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.checks import require
from dualgrad.ops.indexing.gather import expanded
from dualgrad.ops.linalg.lapack import LinAlgError, count, each_matrix, routine, solve_each
from dualgrad.ops.linalg.matrices import (
    check_square,
    check_system,
    diagonals,
    first_bad_pivot,
    identity_like,
)
from dualgrad.ops.linalg.products import _matmul
from dualgrad.ops.linalg.results import CholeskyWithInfo, TriangularSolution
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.registry import METHOD, OUT, operator


def _substitute(input: Array, other: Array, upper: bool, unitriangular: bool) -> Array:
    """Solve a whole stack of systems, row by row."""
    size, batch = input.shape[-1], np.broadcast_shapes(input.shape[:-2], other.shape[:-2])
    result = np.broadcast_to(other, batch + other.shape[-2:]).copy()
    for i in reversed(range(size)) if upper else range(size):
        row, known = slice(i, i + 1), slice(i + 1, size) if upper else slice(i)
        result[..., row, :] -= input[..., row, known] @ result[..., known, :]
        if not unitriangular:
            result[..., row, :] /= input[..., row, row]
    return result


@lapack_primitive
def solve_triangular(input: Array, other: Array, upper: bool, unitriangular: bool) -> Array:
    """`X` such that `input @ X = other`. It reads one triangle of `input`."""
    if count(input) > 2 * input.shape[-1] and other.shape[-2] * other.shape[-1] <= 256:
        return _substitute(input, other, upper, unitriangular)  # Fewer calls than one for each.
    trsm = routine("trsm", input.dtype)

    def solve(a: Array, b: Array) -> Array:
        # BLAS sees a row-major matrix as its transpose, and solving that system saves a copy.
        flip_a, flip_b = not a.flags.f_contiguous, not b.flags.f_contiguous
        a, b = a.T if flip_a else a, b.T if flip_b else b
        x = trsm(1, a, b, flip_b, upper == flip_a, flip_a != flip_b, unitriangular)
        return x.T if flip_b else x

    return solve_each(solve, input, other)


@lapack_primitive
def _cholesky(input: Array, caller: str) -> Array:
    """The lower factor, from the lower triangle. It is positive on its diagonal, or has failed."""

    def factorise(matrix: Array) -> tuple[Array]:
        factor, info = routine("potrf", matrix.dtype)(matrix, True)
        if info:
            factor[info - 1, info - 1] = min(0, factor[info - 1, info - 1].real)
        if caller and np.count_nonzero(positive := factor.diagonal().real > 0) < len(factor):
            raise LinAlgError(
                f"{caller}: the matrix is not positive definite, since its leading minor of order "
                f"{positive.argmin() + 1} is not; adding to its diagonal may make it so"
            )
        return (factor,)

    if input.ndim > 2:
        with contextlib.suppress(np.linalg.LinAlgError):
            factors = np.linalg.cholesky(input)
            if not np.isnan(factors.diagonal(0, -2, -1)).any():
                return factors
    return each_matrix(factorise, (input,), (input.shape[-2:], input.dtype))[0]


@operator(OUT, names="linalg.solve_triangular")
def linalg_solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solve `input @ X = B` or, unless `left`, `X @ input = B`, for a triangular matrix.

    Only the triangle that `upper` names is read, and without its diagonal if `unitriangular`.
    """
    check_system("linalg.solve_triangular", input, B, left)
    if left:
        return solve_triangular(input, B, bool(upper), bool(unitriangular))
    return solve_triangular(input.mT, B.mT, not upper, bool(unitriangular)).mT


@operator(METHOD | OUT)
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """The older form of `linalg.solve_triangular`: the right-hand side first, and a copy of `A`."""
    check_system("triangular_solve", A, input)
    matrix = A.mT if transpose else A
    solution = solve_triangular(matrix, input, bool(upper) != bool(transpose), bool(unitriangular))
    shape = solution._data.shape[:-2] + A._data.shape[-2:]
    return TriangularSolution(solution, expanded(A, shape).clone())


def _factor(name: str, input: Tensor, upper: bool, check: bool) -> Tensor:
    check_square(name, input)
    caller = name if check else ""
    return _cholesky(input.mT, caller).mT if upper else _cholesky(input, caller)


@operator(OUT, names="linalg.cholesky")
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mH = input` or, if `upper`, `L.mH`.

    Only that triangle of `input` is read. The gradient is Hermitian.
    """
    return _factor("linalg.cholesky", input, upper, True)


@operator(OUT, names="linalg.cholesky_ex")
def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> CholeskyWithInfo:
    """`linalg.cholesky`, and the order of the first leading minor that is not definite, or 0."""
    factor = _factor("linalg.cholesky_ex", input, upper, check_errors)
    return CholeskyWithInfo(factor, first_bad_pivot(factor, True))


@operator(METHOD | OUT)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The older name of `linalg.cholesky`."""
    return _factor("cholesky", input, upper, True)


@operator(METHOD | OUT)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X = input`, given the Cholesky factor of `A`. Only its triangle is read."""
    check_system("cholesky_solve", input2, input)
    lower, higher = (input2.mH, input2) if upper else (input2, input2.mH)
    return solve_triangular(higher, solve_triangular(lower, input, False, False), True, False)


@operator(METHOD | OUT)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor. Only the factor's triangle is read."""
    check_square("cholesky_inverse", input)
    message = "cholesky_inverse: the factor is singular, since its diagonal holds a zero"
    require(diagonals(input) != 0, LinAlgError, message)
    root = solve_triangular(input.mH if upper else input, identity_like(input), False, False)
    return _matmul(root.mH, root)
