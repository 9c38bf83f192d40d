"""Formulas for eigenvalues and singular values. See Note [Repeated values] and Note [Phases]."""

from __future__ import annotations

import functools
import math
import operator

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.ops.linalg.matrices import diagonals, hermitian_part, identity
from dualgrad.ops.linalg.spectral import absorbing_matmul
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.shape.splitting import ALL, subscript
from dualgrad.ops.shape.views import _reshape


def _absorbing_times(input: Tensor, other: Tensor) -> Tensor:
    """The elementwise product, in which zero times anything is zero."""
    left, right = (_reshape(x, (*x._data.shape, 1, 1)) for x in (input, other))
    product = absorbing_matmul(left, right)
    return _reshape(product, product._data.shape[:-2])


def _absorbing_product(*matrices: Tensor) -> Tensor:
    return functools.reduce(absorbing_matmul, matrices)


@fused()
def _reciprocal_or_nan(input: Tensor) -> Tensor:
    zero = input == 0
    return where(zero, math.nan, where(zero, 1, input).reciprocal())


def _across_and_down(values: Tensor) -> tuple[Tensor, Tensor]:
    return subscript(values, (..., None, ALL)), subscript(values, (..., None))


@fused()
def _rates(across: Tensor, down: Tensor, diagonal: Tensor) -> Tensor:
    return where(diagonal, 0, _reciprocal_or_nan((across - down).conj()))


def _turning_rates(values: Tensor) -> Tensor:
    """Vector `j` turns towards vector `i` by their coupling over `values[j] - values[i]`."""
    size = values._data.shape[-1]
    return _rates(*_across_and_down(values), identity(size, size, dtypes.bool_.numpy))


@fused()
def _shares_of_pairs(across: Tensor, down: Tensor) -> Tensor:
    """With the rates it makes the gap between two squares, in factors that stay in range."""
    sums = across + down
    return where(sums == 0, 0.5, across / where(sums == 0, 1, sums))


def _sum_of(terms: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def eigh_backward(
    of_values: Tensor | None, of_vectors: Tensor | None, values: Tensor, vectors: Tensor
) -> Tensor:
    """The diagonal of `V.mH dA V` moves the values, and the rest turns the vectors."""
    terms = [] if of_values is None else [of_values.diag_embed()]
    if of_vectors is not None:
        terms.append(
            _absorbing_times(absorbing_matmul(vectors.mH, of_vectors), _turning_rates(values))
        )
    return hermitian_part(_absorbing_product(vectors, _sum_of(terms), vectors.mH))


def eig_backward(
    of_values: Tensor | None,
    of_right: Tensor | None,
    of_left: Tensor | None,
    values: Tensor,
    right: Tensor,
    left: Tensor,
) -> Tensor:
    """As for `eigh`. If the right vectors move by `right @ C`, the left do by `-left @ C.mH`."""
    terms = [] if of_values is None else [of_values.diag_embed()]
    moves = [] if of_right is None else [absorbing_matmul(right.mH, of_right)]
    if of_left is not None:
        moves.append(-absorbing_matmul(of_left.mH, left))
    if moves:
        total = _sum_of(moves)  # The diagonal of C keeps each vector from moving along itself.
        along = _absorbing_times(right.mH @ right, diagonals(total).unsqueeze(-2))
        terms.append(_absorbing_times(total - along, _turning_rates(values)))
    return _absorbing_product(left, _sum_of(terms), right.mH)


def svd_backward(
    of_u: Tensor | None,
    of_values: Tensor | None,
    of_vh: Tensor | None,
    u: Tensor,
    values: Tensor,
    vh: Tensor,
) -> Tensor:
    """The columns of `U` are eigenvectors of `A @ A.mH`, and those of `V` of `A.mH @ A`."""
    rows, columns = u._data.shape[-2], vh._data.shape[-1]
    if rows < columns:
        of_v, of_uh = (None if each is None else each.mH for each in (of_vh, of_u))
        return svd_backward(of_v, of_values, of_uh, vh.mH, values, u.mH).mH
    terms, outside = [] if of_values is None else [of_values.diag_embed()], []
    if of_u is not None or of_vh is not None:
        rates, shares = _turning_rates(values), _shares_of_pairs(*_across_and_down(values))
    if of_vh is not None:
        turns = _absorbing_times(absorbing_matmul(vh, of_vh.mH), rates)
        terms.append((turns + turns.mH) * shares.mT)
    if of_u is not None:
        turns = _absorbing_times(absorbing_matmul(u.mH, of_u), rates)
        terms.append((turns + turns.mH) * shares)
        if u.is_complex() or rows > columns:
            scaled = _absorbing_times(of_u, _reciprocal_or_nan(values).unsqueeze(-2))
            inside = absorbing_matmul(u.mH, scaled)
            if u.is_complex():  # The phase between the two vectors of a value.
                terms.append((1j * diagonals(inside).imag).diag_embed())
            if rows > columns:  # The columns of U also leave their span.
                outside.append(scaled - absorbing_matmul(u, inside))
    return absorbing_matmul(_sum_of([absorbing_matmul(u, _sum_of(terms)), *outside]), vh)
