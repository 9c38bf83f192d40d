"""Square linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core.shapes import wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.linalg.lapack import solve_by_elimination
from dualgrad.ops.linalg.lu import first_zero_pivot
from dualgrad.ops.linalg.matrices import check_square, check_system, holds_vectors, identity_like
from dualgrad.ops.linalg.results import InverseWithInfo, SolutionWithInfo
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.views import _reshape


@lapack_primitive
def solve(input: Array, other: Array, caller: str) -> Array:
    """`X` such that `input @ X = other`."""
    return solve_by_elimination(input, other, caller)


def invert(input: Tensor, caller: str = "") -> Tensor:
    """The inverses of matrices that are known to be square."""
    return solve(input, identity_like(input), caller)


def _solution(name: str, A: Tensor, B: Tensor, left: bool, check: bool) -> Tensor:
    if holds_vectors(A, B):
        if not left:
            raise RuntimeError(f"{name}: left=False needs B as a matrix; pass B.unsqueeze(-2)")
        check_system(name, A, columns := _reshape(B, (*B._data.shape, 1)))
        solution = solve(A, columns, name if check else "")
        return _reshape(solution, solution._data.shape[:-1])
    check_system(name, A, B, left)
    caller = name if check else ""
    return solve(A, B, caller) if left else solve(A.mT, B.mT, caller).mT


@operator(OUT, names="linalg.solve")
def linalg_solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solve `A @ X = B` or, unless `left`, `X @ A = B`. `B` may be a vector for each matrix."""
    return _solution("linalg.solve", A, B, left, True)


@operator(OUT, names="linalg.solve_ex")
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolutionWithInfo:
    """`linalg.solve`, and the place of the first zero pivot, counted from 1, or 0."""
    result = _solution("linalg.solve_ex", A, B, left, check_errors)
    return SolutionWithInfo(result, first_zero_pivot(A if left else A.mT))


@operator(OUT, names="linalg.inv")
def inv(A: Tensor) -> Tensor:
    """The inverse of a square matrix. To multiply by it, `linalg.solve` is faster and surer."""
    check_square("linalg.inv", A)
    return invert(A, "linalg.inv")


@operator(METHOD | OUT)
def inverse(input: Tensor) -> Tensor:
    """The older name of `linalg.inv`."""
    return inv(input)


@operator(OUT, names="linalg.inv_ex")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseWithInfo:
    """`linalg.inv`, and the place of the first zero pivot, counted from 1, or 0."""
    check_square("linalg.inv_ex", A)
    result = invert(A, "linalg.inv_ex" if check_errors else "")
    return InverseWithInfo(result, first_zero_pivot(A))


def _as_square(name: str, input: Tensor, split: int) -> Tensor:
    """The matrix whose rows are the first `split` dimensions, and whose columns are the rest."""
    rows, columns = input._data.shape[:split], input._data.shape[split:]
    if math.prod(rows) != math.prod(columns):
        raise RuntimeError(f"{name}: the sizes {rows} and {columns} must have equal products")
    check_square(name, matrix := input.reshape(math.prod(rows), math.prod(rows)))
    return matrix


@operator(OUT, names="linalg.tensorinv")
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse with respect to `tensordot(..., ind)`. The first `ind` dimensions go last."""
    if ind <= 0:
        raise RuntimeError(f"linalg.tensorinv: ind must be positive, got {ind}")
    matrix = invert(_as_square("linalg.tensorinv", input, ind), "linalg.tensorinv")
    return matrix.reshape(input._data.shape[ind:] + input._data.shape[:ind])


@operator(OUT, names="linalg.tensorsolve")
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Solve `tensordot(input, X, X.ndim) = other`, after moving `dims` of `input` to the end."""
    name = "linalg.tensorsolve"
    if dims:
        input = input.movedim(
            [wrap_dim(name, d, input.ndim) for d in dims], [*range(-len(dims), 0)]
        )
    solution = _solution(name, _as_square(name, input, other.ndim), other.flatten(), True, True)
    return solution.reshape(input.shape[other.ndim :])
