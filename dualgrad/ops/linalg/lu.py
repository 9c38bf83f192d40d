"""Gaussian elimination: the LU factorisation, and its symmetric form LDL."""

from __future__ import annotations

import itertools
import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.loops import Strided, converted, loops, refuse_unless_below, span
from dualgrad.ops.indexing.gather import common_shape, expanded, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.linalg.lapack import (
    LinAlgError,
    count,
    each_matrix,
    pivoted_lu,
    routine,
    triangle,
)
from dualgrad.ops.linalg.matrices import (
    check_matrices,
    check_square,
    check_system,
    first_bad_pivot,
    identity,
    identity_like,
)
from dualgrad.ops.linalg.results import LU, PackedLDL, PackedLDLWithInfo, PackedLU, PackedLUWithInfo
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.linalg.triangular import solve_triangular
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.diagonals import on_or_below
from dualgrad.ops.shape.views import _reshape


def _eliminate(input: Array) -> tuple[Array, Array]:
    """`pivoted_lu` for a whole stack, column by column. The batch goes last, to be contiguous."""
    *batch, rows, columns = input.shape
    factors = input.reshape(-1, rows, columns).transpose(1, 2, 0).copy()
    each = np.arange(count(input))
    pivots = np.empty((len(each), min(rows, columns)), np.int32)
    for i in range(min(rows, columns)):
        column = factors[i:, i]
        pivots[:, i] = j = i + (abs(column.real) + abs(column.imag)).argmax(0)
        factors[i], factors[j, :, each] = factors[j, :, each].T, factors[i].T.copy()
        column[1:] /= np.where(column[0] == 0, 1, column[0])
        factors[i + 1 :, i + 1 :] -= column[1:, None] * factors[i, i + 1 :]
    return factors.transpose(2, 0, 1).copy().reshape(input.shape), pivots.reshape(*batch, -1)


@lapack_primitive
def _lu_factor(input: Array, caller: str) -> tuple[Array, Array]:
    """`L` below the diagonal and `U` from it on, and the row swaps counted from 1."""
    shape = input.shape[-2:]
    if 0 < math.prod(shape) <= 144 and count(input) > 8 * min(shape):  # Fewer calls this way.
        factors, pivots = _eliminate(input)
        if not caller or factors.diagonal(0, -2, -1).all():
            return factors, pivots + 1
    results = (shape, input.dtype), ((min(shape),), np.int32)
    factors, pivots = each_matrix(lambda matrix: pivoted_lu(matrix, caller), (input,), *results)
    return factors, pivots + 1


@loops
def _swap_in_turn(pivots: Strided, orders: Strided, *, undo: bool) -> None:
    steps, size = pivots.shape[1], orders.shape[1]
    for matrix in span(orders.shape[0]):
        own, order = pivots.at(matrix), orders.at(matrix)
        for i in span(size):
            order[i] = i
        for step in span(steps):
            i = steps - 1 - step if undo else step
            refuse_unless_below(j := converted(own[i], orders) - 1, size)
            order[i], order[j] = order[j], order[i]


def _row_order(pivots: Array, size: int, undo: bool) -> Array:
    """Where each of `size` rows comes from after a sequence of swaps, or after undoing them."""
    *batch, steps = pivots.shape
    orders = np.empty((math.prod(batch), size), np.int64)
    if not _swap_in_turn(pivots.reshape(len(orders), steps), orders, undo=undo):
        raise RuntimeError(
            f"LU pivots must be from 1 to {size}, got {pivots.min()} to {pivots.max()}; "
            "pass those that linalg.lu_factor gave"
        )
    return orders.reshape(*batch, size)


def swap_rows(input: Tensor, pivots: Tensor, undo: bool) -> Tensor:
    """Apply the row swaps of a factorisation to matrices, or undo them. The batches broadcast."""
    *batch, _ = pivots._data.shape
    size = input._data.shape[-2]
    order = search_lanes(pivots, len(batch), _row_order, (size, undo))
    shape = common_shape("lu_solve", input._data.shape, column := (*batch, size, 1))
    index = _reshape(order, (1,) * (len(shape) - len(column)) + column)
    return take_along(expanded(input, shape), index, len(shape) - 2)


def unit_lower(factors: Tensor) -> Tensor:
    """The part below the diagonal, with ones on it, and no more columns than rows."""
    rows, columns = factors._data.shape[-2:]
    tall = factors[..., :rows] if rows < columns else factors
    return where(on_or_below("unit_lower", tall._data.shape, -1), tall, identity_like(tall))


def upper_rows(factors: Tensor) -> Tensor:
    """The part from the diagonal on, with no more rows than columns."""
    rows, columns = factors._data.shape[-2:]
    return (factors[..., :columns, :] if rows > columns else factors).triu()


def _factorise(name: str, input: Tensor, pivot: bool, check: bool) -> PackedLU:
    check_matrices(name, input)
    if not pivot:
        raise RuntimeError(f"{name}: elimination without pivoting is not offered; pass pivot=True")
    return PackedLU(*_lu_factor(input, name if check else ""))


def first_zero_pivot(input: Tensor) -> Tensor:
    """LAPACK's `info` for the factorisation of matrices."""
    return first_bad_pivot(_lu_factor(input.detach(), "")[0], False)


def _check_pivots(name: str, factors: Tensor, pivots: Tensor) -> None:
    shape = check_matrices(name, factors)
    expected = (*shape[:-2], min(shape[-2:]))
    if pivots._data.shape != expected or pivots.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(
            f"{name}: factors of shape {shape} need int32 pivots of shape {expected}, got "
            f"{pivots.dtype} of shape {pivots._data.shape}; pass those that came with the factors"
        )


@operator(OUT, names="linalg.lu_factor")
def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedLU:
    """Both factors of `linalg.lu` in one matrix, and the row swaps, for `linalg.lu_solve`."""
    return _factorise("linalg.lu_factor", A, pivot, True)


@operator(OUT, names="linalg.lu_factor_ex")
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> PackedLUWithInfo:
    """`linalg.lu_factor`, and the place of the first zero pivot, counted from 1, or 0."""
    factors, pivots = _factorise("linalg.lu_factor_ex", A, pivot, check_errors)
    return PackedLUWithInfo(factors, pivots, first_bad_pivot(factors, False))


@operator(OUT)
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LU:
    """The matrices of `linalg.lu`, from `linalg.lu_factor`'s results. Unwanted ones are empty."""
    size = check_matrices("lu_unpack", LU_data)[-2]
    if unpack_pivots:
        _check_pivots("lu_unpack", LU_data, LU_pivots)
        permutation = swap_rows(identity(size, size, LU_data._data.dtype), LU_pivots, True)
    else:
        permutation = LU_data.new_zeros(0)
    if unpack_data:
        return LU(permutation, unit_lower(LU_data), upper_rows(LU_data))
    return LU(permutation, LU_data.new_zeros(0), LU_data.new_zeros(0))


@operator(OUT, names="linalg.lu")
def lu(A: Tensor, *, pivot: bool = True) -> LU:
    """A permutation `P`, a unit lower triangular `L` and an upper `U` with `P @ L @ U = A`."""
    return lu_unpack(*_factorise("linalg.lu", A, pivot, False))


@operator(OUT, names="linalg.lu_solve")
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`linalg.solve` from the results of `linalg.lu_factor`; with `A.mH` for `A` if `adjoint`."""
    check_system("lu_solve", LU, B, left)
    _check_pivots("lu_solve", LU, pivots)
    if not left:
        return linalg_lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    factors, sides = (LU.mH, B) if adjoint else (LU, swap_rows(B, pivots, False))
    halfway = solve_triangular(factors, sides, False, not adjoint)
    solution = solve_triangular(factors, halfway, True, bool(adjoint))
    return swap_rows(solution, pivots, True) if adjoint else solution


@operator(METHOD | OUT)
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The older form of `linalg.lu_solve`, with the right-hand side first."""
    return linalg_lu_solve(LU_data, LU_pivots, input)


def _symmetry(input: Array, hermitian: bool) -> str:
    """How LAPACK's names start."""
    return "he" if hermitian and input.dtype.kind == "c" else "sy"


@lapack_primitive
def _ldl_factor(input: Array, hermitian: bool, caller: str) -> tuple[Array, Array, Array]:
    """LAPACK's Bunch-Kaufman factors of the lower triangle, with its pivots and `info`."""
    size, trf = input.shape[-1], routine(_symmetry(input, hermitian) + "trf", input.dtype)

    def factorise(matrix: Array) -> tuple[Array, Array, Array]:
        factors, pivots, info = trf(matrix, lower=True, lwork=64 * size)  # Room for whole blocks.
        if info and caller:
            raise LinAlgError(f"{caller}: the matrix is singular, since pivot {info} is zero")
        return factors, pivots, np.int32(info)

    results = ((size, size), input.dtype), ((size,), np.int32), ((), np.int32)
    factors, pivots, info = each_matrix(factorise, (input,), *results)
    return triangle(factors, False), pivots, info


@lapack_primitive
def _ldl_solve(factors: Array, pivots: Array, other: Array, hermitian: bool) -> Array:
    """`pivots` has a column for each matrix."""
    size, trs = factors.shape[-1], routine(_symmetry(factors, hermitian) + "trs", factors.dtype)

    def solve(matrix: Array, column: Array, sides: Array) -> tuple[Array]:
        # LAPACK would follow a wrong pivot out of the matrix. Negative ones mark blocks of two.
        swaps = column[:, 0].tolist()
        blocks = [len([*run]) for pivot, run in itertools.groupby(swaps) if pivot < 0]
        if max(map(abs, swaps)) > size or 0 in swaps or any(n % 2 for n in blocks):
            raise RuntimeError(
                f"linalg.ldl_solve: {swaps} are not the pivots of a matrix of order {size}; "
                "pass those that linalg.ldl_factor gave"
            )
        return (trs(matrix, column[:, 0], sides, lower=True)[0],)

    return each_matrix(solve, (factors, pivots, other), (other.shape[-2:], other.dtype))[0]


@operator(OUT, names="linalg.ldl_factor")
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> PackedLDL:
    """The packed LDL factors of a symmetric or `hermitian` matrix, which need not be definite.

    Only the lower triangle is read. There is no derivative.
    """
    check_square("linalg.ldl_factor", input)
    return PackedLDL(*_ldl_factor(input, bool(hermitian), "linalg.ldl_factor")[:2])


@operator(OUT, names="linalg.ldl_factor_ex")
def ldl_factor_ex(
    input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> PackedLDLWithInfo:
    """`linalg.ldl_factor`, and the place of the first zero pivot, counted from 1, or 0."""
    check_square("linalg.ldl_factor_ex", input)
    caller = "linalg.ldl_factor_ex" if check_errors else ""
    return PackedLDLWithInfo(*_ldl_factor(input, bool(hermitian), caller))


@operator(OUT, names="linalg.ldl_solve")
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """Solve `A @ X = B` from the results of `linalg.ldl_factor`. Only `B` has a derivative."""
    check_system("linalg.ldl_solve", LD, B)
    _check_pivots("linalg.ldl_solve", LD, pivots)
    return _ldl_solve(LD, pivots.unsqueeze(-1), B, bool(hermitian))
