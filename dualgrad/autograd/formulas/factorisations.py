"""Formulas for linear systems, triangular factorisations and functions of a matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.creation.factories import zeros_like
from dualgrad.ops.creation.tables import table
from dualgrad.ops.linalg.lu import swap_rows, unit_lower, upper_rows
from dualgrad.ops.linalg.matrices import identity_like, mirror_lower
from dualgrad.ops.linalg.orthogonal import reflect
from dualgrad.ops.linalg.products import matmul_transposed
from dualgrad.ops.linalg.systems import invert, solve
from dualgrad.ops.linalg.triangular import solve_triangular
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import unchecked
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.splitting import along, embed

_matmul = unchecked("matmul")


def solve_backward(
    grad: Tensor, input: Tensor, result: Tensor, needs: Sequence[object]
) -> tuple[Tensor | None, Tensor]:
    """From `A dX = dB - dA X`."""
    solved = solve(input.mH, grad, "")
    return None if needs[0] is None else matmul_transposed(-solved, result.conj()), solved


def solve_triangular_backward(
    grad: Tensor, input: Tensor, result: Tensor, upper: bool, unit: bool, needs: Sequence[object]
) -> tuple[Tensor | None, Tensor]:
    """As for `solve`, within the triangle that is read."""
    solved = solve_triangular(input.mH, grad, not upper, unit)
    if needs[0] is None:
        return None, solved
    whole = matmul_transposed(-solved, result.conj())
    return whole.triu(int(unit)) if upper else whole.tril(-int(unit)), solved


def pinv_backward(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """The derivative of an inverse, and the turning of the range and of the null space."""
    if input._data.shape[-2] < input._data.shape[-1]:  # Then no product is larger than the matrix.
        return pinv_backward(grad.mH, input.mH, result.mH).mH
    of_adjoint, adjoint = grad.mH, result.mH
    outside = _matmul(of_adjoint, _matmul(result, adjoint))
    across = _matmul(result, of_adjoint)
    null = across - _matmul(across, _matmul(result, input))
    return outside + _matmul(adjoint, null - _matmul(grad, adjoint) - _matmul(input.mH, outside))


def _over_adjoint(input: Tensor, triangle: Tensor) -> Tensor:
    """`input @ inv(triangle).mH`, for an upper triangle."""
    return solve_triangular(triangle, input.mH, True, False).mH


def cholesky_backward(grad: Tensor, result: Tensor) -> Tensor:
    """`inv(L) dL` is the lower half of the Hermitian `inv(L) dA inv(L).mH`."""
    upper = result.mH
    halfway = solve_triangular(upper, mirror_lower(_matmul(upper, grad)), True, False)
    whole = solve_triangular(upper, halfway.mH, True, False)
    return (whole + whole.mH) * 0.25


def _corner(input: Tensor, size: int) -> Tensor:
    return input if input._data.shape[-2:] == (size, size) else input[..., :size, :size]


@table
def _last_row(size: int) -> Array:
    return np.arange(size)[:, None] == size - 1


def _elimination_backward(grad: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The gradient of `lower @ upper`, from that of the two packed into one matrix.

    With `E` the part of `inv(L) dA inv(U)` below the diagonal, `dL = L E` and
    `dU = inv(L) dA - E U`. Rows beyond the square follow from `dL U = dA - L dU`.
    """
    rows, (size, columns) = lower._data.shape[-2], upper._data.shape[-2:]
    top, square, of_upper = _corner(lower, size), _corner(upper, size), upper_rows(grad)
    if rows > size:
        beyond = _over_adjoint(grad[..., size:, :], square)
        of_upper = of_upper - _matmul(lower[..., size:, :].mH, beyond).triu()
    top, of_lower = top.mH, _corner(grad, size).tril(-1)
    below = (_matmul(top, of_lower) - matmul_transposed(of_upper, upper.conj())).tril(-1)
    # The last pivot divides nothing here, so it may be zero.
    total = _over_adjoint(below, where(_last_row(size), 1, square))
    if columns > size:
        total = cat([total, zeros_like(upper[..., size:])], -1)
    leading = solve_triangular(top, total + of_upper, True, True)
    return cat([leading, beyond], -2) if rows > size else leading


def lu_factor_backward(grad: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
    """The factors are those of the matrix with its rows swapped."""
    swapped = _elimination_backward(grad, unit_lower(factors), upper_rows(factors))
    return swap_rows(swapped, pivots, True)


def qr_backward(of_q: Tensor | None, of_r: Tensor | None, q: Tensor, r: Tensor) -> Tensor:
    """`Q.mH dA inv(R)` splits into the skew `Q.mH dQ` and the upper `dR inv(R)`."""
    of_q, of_r = zeros_like(q) if of_q is None else of_q, zeros_like(r) if of_r is None else of_r
    size = r._data.shape[-2]
    if r._data.shape[-1] > size:  # The further columns of R are Q.mH times those of A.
        of_rest = of_r[..., size:]
        of_q = of_q + q @ (r[..., size:] @ of_rest.mH)
        return cat([qr_backward(of_q, of_r[..., :size], q, r[..., :size]), q @ of_rest], -1)
    coupling = matmul_transposed(r, of_r.conj()) - _matmul(of_q.mH, q)
    return _over_adjoint(of_q + _matmul(q, mirror_lower(coupling)), r)


def reflect_backward(
    grad: Tensor, needs: Sequence[object], packed: Tensor, tau: Tensor, other: Tensor, adjoint: bool
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The reflections subtract `Y Z`, where `Z = scales * (Y.mH other - triu(Y.mH Y, 1) Z)`."""
    of_other = None if needs[2] is None else reflect(packed, tau, grad, not adjoint)
    if needs[0] is None and needs[1] is None:
        return None, None, of_other
    if adjoint:  # `grad` against `Q.mH other` is `other` against `Q grad`.
        grad, other = other, grad
    size, scales = tau._data.shape[-1], tau.mT
    vectors = unit_lower(packed[..., :size])
    rows = vectors.mH
    overlaps = _matmul(rows, vectors)
    unscaled = solve_triangular(overlaps * tau, _matmul(rows, other), True, True)
    pulled = -solve_triangular(overlaps * tau.conj(), _matmul(rows, grad), False, True)
    forward, backward = scales * unscaled, scales.conj() * pulled
    coupling = _matmul(backward, forward.mH).triu(1)
    of_vectors = _matmul(other, backward.mH) - _matmul(grad, forward.mH)
    of_vectors = (of_vectors - _matmul(vectors, coupling + coupling.mH)).tril(-1)
    shape = (*of_vectors._data.shape[:-1], packed._data.shape[-1])
    of_packed = embed(of_vectors, shape, along(len(shape) - 1, slice(size)))
    return of_packed, (pulled * unscaled.conj()).sum(-1).unsqueeze(-2), of_other


def geqrf_backward(
    of_packed: Tensor | None, of_tau: Tensor | None, packed: Tensor, tau: Tensor
) -> Tensor:
    """`I - Q` has LU factors: the vectors, and a triangle with the scales on its diagonal."""
    of_packed = zeros_like(packed) if of_packed is None else of_packed
    size, vectors, scales = tau._data.shape[-1], unit_lower(packed), tau.unsqueeze(-1)
    overlaps, top = scales * (vectors.mH @ vectors), scales * vectors[..., :size, :].mH
    upper = solve_triangular(overlaps, top, True, True)
    of_factors = of_packed[..., :size].tril(-1)
    if of_tau is not None:
        of_factors = of_factors + identity_like(vectors) * of_tau.unsqueeze(-2)
    q = identity_like(vectors) - vectors @ upper
    of_q = -_elimination_backward(of_factors, vectors, upper)
    return qr_backward(of_q, upper_rows(of_packed), q, upper_rows(packed))


def complement_backward(grad: Tensor, input: Tensor, result: Tensor, signs: Tensor) -> Tensor:
    """The reflections multiply to `I - W inv(S).mH W.mH`, where `S` is the top of `W = I - Q`."""
    size, flips = input._data.shape[-1], signs.unsqueeze(-2)
    moved = identity_like(input) - input * flips
    square = moved[..., :size, :]
    weights = solve(square, result[..., :size, :], "")
    pulled = solve(square, moved.mH @ grad, "").mH
    return (cat([weights @ pulled, pulled], -2) - grad @ weights.mH) * flips


def slogdet_backward(
    of_sign: Tensor | None, of_logarithm: Tensor | None, input: Tensor, sign: Tensor
) -> Tensor:
    """The complex logarithm moves by the trace of `inv(A) dA`. A real sign does not move."""
    total = zeros_like(sign) if of_logarithm is None else of_logarithm
    if of_sign is not None and input.is_complex():
        total = total + 1j * (of_sign * sign.conj()).imag
    return total[..., None, None] * invert(input).mH


def gradient_field_backward(
    field: Callable[[Sequence[Tensor]], Tensor],
    grad: Tensor,
    matrices: Sequence[Tensor],
    needs: Sequence[object],
) -> list[Tensor | None]:
    """For a derivative, along directions, of the transposed gradient of a holomorphic function.

    The adjugate is that gradient for the determinant, and the exponential for its own trace. As
    derivatives commute, `grad` is one more direction, which takes the place of the one in question.
    """
    return [
        None if need is None else field([*matrices[: i or 1], *matrices[i + 1 :], grad.mH]).mH
        for i, need in enumerate(needs)
    ]
