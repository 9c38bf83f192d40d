"""Formulas for eigenvalues and singular values. See Note [Repeated values] and Note [Phases]."""

from __future__ import annotations

import functools
import math
import operator

from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.linalg.matrices import diagonals, hermitian_part
from dualgrad.ops.linalg.spectral import absorbing_matmul
from dualgrad.ops.pointwise.comparison import where


def _absorbing_times(input: Tensor, other: Tensor) -> Tensor:
    """The elementwise product, in which zero times anything is zero."""
    return absorbing_matmul(input[..., None, None], other[..., None, None])[..., 0, 0]


def _absorbing_product(*matrices: Tensor) -> Tensor:
    return functools.reduce(absorbing_matmul, matrices)


def _reciprocal_or_nan(input: Tensor) -> Tensor:
    zero = input == 0
    return where(zero, math.nan, where(zero, 1, input).reciprocal())


def _turning(values: Tensor, grad: Tensor) -> Tensor:
    """Vector `j` turns towards vector `i` by their coupling over `values[j] - values[i]`."""
    index = iota(values.shape[-1])
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).conj()
    rates = where(index.unsqueeze(-1) == index, 0, _reciprocal_or_nan(gaps))
    return _absorbing_times(grad, rates)


def _sum_of(terms: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def eigh_backward(
    of_values: Tensor | None, of_vectors: Tensor | None, values: Tensor, vectors: Tensor
) -> Tensor:
    """The diagonal of `V.mH dA V` moves the values, and the rest turns the vectors."""
    terms = [] if of_values is None else [of_values.diag_embed()]
    if of_vectors is not None:
        terms.append(_turning(values, absorbing_matmul(vectors.mH, of_vectors)))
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
        terms.append(_turning(values, total - along))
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
    if u.shape[-2] < vh.shape[-1]:
        of_v, of_uh = (None if each is None else each.mH for each in (of_vh, of_u))
        return svd_backward(of_v, of_values, of_uh, vh.mH, values, u.mH).mH
    terms, outside = [] if of_values is None else [of_values.diag_embed()], []
    if of_u is not None or of_vh is not None:
        # The gap between two squares, in factors that stay within the range of the dtype.
        sums = values.unsqueeze(-2) + values.unsqueeze(-1)
        shares = where(sums == 0, 0.5, values.unsqueeze(-2) / where(sums == 0, 1, sums))
    if of_vh is not None:
        turns = _turning(values, absorbing_matmul(vh, of_vh.mH))
        terms.append((turns + turns.mH) * shares.mT)
    if of_u is not None:
        turns = _turning(values, absorbing_matmul(u.mH, of_u))
        terms.append((turns + turns.mH) * shares)
        if u.is_complex() or u.shape[-2] > u.shape[-1]:
            scaled = _absorbing_times(of_u, _reciprocal_or_nan(values).unsqueeze(-2))
            inside = absorbing_matmul(u.mH, scaled)
            if u.is_complex():  # The phase between the two vectors of a value.
                terms.append((1j * diagonals(inside).imag).diag_embed())
            if u.shape[-2] > u.shape[-1]:  # The columns of U also leave their span.
                outside.append(scaled - absorbing_matmul(u, inside))
    return absorbing_matmul(_sum_of([absorbing_matmul(u, _sum_of(terms)), *outside]), vh)
