"""Rank, pseudoinverses and least squares, which take small singular values for zero."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.indexing.gather import common_shape, expanded
from dualgrad.ops.linalg.lapack import decompose, like, routine, widened
from dualgrad.ops.linalg.matrices import check_matrices, check_square, holds_vectors, mirror_lower
from dualgrad.ops.linalg.orthogonal import orthogonalised
from dualgrad.ops.linalg.products import _matmul, _product
from dualgrad.ops.linalg.results import LeastSquares
from dualgrad.ops.linalg.spectral import _svd, absorbing_matmul, eigvalsh, singular_spectrum
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.extrema import _amax
from dualgrad.ops.reduction.norms import squared_magnitude
from dualgrad.ops.reduction.sums import _count_nonzero
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.splitting import subscript
from dualgrad.ops.shape.views import _reshape

#: A number, or a tensor with one for each matrix.
Tolerance: TypeAlias = float | Tensor | None
#: Relative to the largest, singular values above this are known well in double precision.
_TRUSTED = 1e-10


def _of_full_rank(matrix: Array, atol: float, rtol: float) -> Array | None:
    """The pseudoinverse by QR, which is several times faster, if surely nothing is cut off."""
    if matrix.shape[0] < matrix.shape[1]:
        inverse = _of_full_rank(matrix.T, atol, rtol)
        return None if inverse is None else inverse.T
    q, r = orthogonalised(matrix)
    undone, is_singular = routine("trtri", r.dtype)(r)
    # The length of all elements bounds the largest singular value, of R and of its inverse.
    largest, stretch = (math.sqrt(np.vdot(x, x).real) for x in (r, undone.T))
    is_clear = stretch * atol < 0.5 and 0 < stretch * largest * max(rtol, _TRUSTED) < 0.5
    return _product(undone, q.conj().T) if is_clear and not is_singular else None


@lapack_primitive
def _pinv(input: Array, atol: Array, rtol: Array) -> tuple[Array, Array]:
    """The pseudoinverse and the rank. The derivative takes what is cut off for exactly zero."""
    if input.size and max(input.ndim, atol.ndim, rtol.ndim) == 2:
        inverse = _of_full_rank(widened(input), atol.item(), rtol.item())
        if inverse is not None:
            return like(input, inverse)[0], np.array(min(input.shape))
    u, values, vh = decompose("linalg.pinv", singular_spectrum, input, True)
    row = values[..., None, :]
    kept = row > np.maximum(atol, rtol * row[..., :1])
    return (vh.conj().mT * np.where(kept, 1 / row, 0)) @ u.conj().mT, kept.sum((-2, -1))


def _epsilon(input: Tensor) -> float:
    return float(dtypes.limits(input._data.dtype).eps)


def _rounding(input: Tensor) -> float:
    """How large rounding can make a singular value of zero, relative to the largest."""
    return _epsilon(input) * max(input.shape[-2:])


def _tolerances(name: str, input: Tensor, atol: Tolerance, rtol: Tolerance) -> list[Tensor]:
    """Both tolerances as real constants that broadcast against the matrices."""

    def spread(value: float | Tensor) -> Tensor:
        if not isinstance(value, Tensor):
            return promotion.convert(promotion.as_operand(name, value), input.dtype.to_real())
        if value.is_complex():
            raise RuntimeError(f"{name}: a tolerance cannot be complex; pass its abs()")
        shapes.broadcast(name, input.shape[:-2], value.shape)
        return value.detach()[..., None, None]

    absolute = spread(0.0 if atol is None else atol)
    relative = spread(_rounding(input) if rtol is None else rtol)
    if rtol is None and atol is not None:  # A positive `atol` takes the place of the default.
        relative = where(absolute > 0, 0, relative)
    return [absolute, relative]


@fused()
def _above(values: Tensor, largest: Tensor, atol: Tensor | float, rtol: Tensor | float) -> Tensor:
    return (values > atol) & (values > largest * rtol)


def _exceeds(values: Tensor, atol: Tensor | float, rtol: Tensor | float) -> Tensor:
    """A row that tells which of a matrix's singular values are above both tolerances."""
    *batch, size = values._data.shape
    row = _reshape(values.detach(), (*batch, 1, size))
    return _above(row, _amax(row, (len(batch) + 1,), True) if size else row, atol, rtol)


def _pseudoinverse(
    name: str, input: Tensor, atol: Tolerance, rtol: Tolerance
) -> tuple[Tensor, Tensor]:
    tolerances, rounding = _tolerances(name, input, atol, rtol), _rounding(input)
    if atol is not None or isinstance(rtol, Tensor) or (rtol is not None and rtol > rounding):
        # Values that are cut off still turn the other vectors, unless they are zero. Make them so.
        u, values, vh = _svd(input, True)
        cut = _exceeds(values, 0, rounding) & ~_exceeds(values, *tolerances)
        middle = where(cut.squeeze(-2), values, 0).diag_embed()
        input = input - absorbing_matmul(absorbing_matmul(u, middle), vh)
    inverse, rank = _pinv(input, *tolerances)
    return inverse, rank


def _one_of(name: str, old: str, new: str, first: Tolerance, second: Tolerance) -> Tolerance:
    if first is not None and second is not None:
        raise TypeError(f"{name}: {old} is the older name of {new}; pass only one of them")
    return second if first is None else first


@operator(OUT, names="linalg.pinv")
def pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """The Moore-Penrose pseudoinverse. Its derivative is that among matrices of the same rank.

    Singular values up to `atol`, or `rtol` times the largest, count as zero. By default `rtol` is
    the size of rounding errors. If `hermitian`, only the lower triangle is read.
    """
    name = "linalg.pinv"
    (check_square if hermitian else check_matrices)(name, input)
    rtol = _one_of(name, "rcond", "rtol", rcond, rtol)
    return _pseudoinverse(name, mirror_lower(input) if hermitian else input, atol, rtol)[0]


@operator(METHOD)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The older form of `linalg.pinv`."""
    return pinv(input, rcond)


@operator(OUT, names="linalg.matrix_rank")
def matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """How many singular values exceed the tolerances, which are those of `linalg.pinv`."""
    name = "linalg.matrix_rank"
    (check_square if hermitian else check_matrices)(name, input)
    atol = _one_of(name, "tol", "atol", tol, atol)
    tolerances = _tolerances(name, input, atol, 0.0 if tol is not None and rtol is None else rtol)
    values = eigvalsh(input.detach()).abs() if hermitian else _svd(input.detach(), False)[1]
    kept = _exceeds(values, *tolerances)
    return _count_nonzero(kept, (kept._data.ndim - 2, kept._data.ndim - 1), False)


@operator(OUT, names="linalg.lstsq")
def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The shortest `X` that brings `input @ X` closest to `b`. `rcond` is as in `linalg.pinv`.

    `driver` only says which other results are filled in. "gelsy", the default, gives the rank;
    "gels" the squared residuals of a tall system; "gelsd" and "gelss" both, and singular values.
    """
    name, driver = "linalg.lstsq", (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{name}: driver must be gels, gelsy, gelsd or gelss, got {driver!r}")
    shape, vectors = check_matrices(name, input), holds_vectors(input, b)
    sides = b.unsqueeze(-1) if vectors else b
    promotion.same_dtype(name, input, b)
    if sides._data.ndim < 2 or sides._data.shape[-2] != shape[-2]:
        raise RuntimeError(f"{name}: shapes {shape} and {b._data.shape} must have as many rows")
    batch = common_shape(name, shape[:-2], sides._data.shape[:-2])
    if rcond is not None and rcond < 0:  # LAPACK's way to ask for the precision of the dtype.
        rcond = _epsilon(input)
    inverse, rank = _pseudoinverse(name, input, None, None if driver == "gels" else rcond)
    solution = _matmul(inverse, sides)
    # Empty, but with a history.
    residuals = values = _reshape(subscript(solution.real, (..., slice(0))), (0,))
    if driver != "gelsy" and shape[-2] > shape[-1]:
        residuals = squared_magnitude(_matmul(input, solution) - sides).sum(-2)
    if driver in ("gelsd", "gelss"):
        values = expanded(_svd(input, False)[1], (*batch, min(shape[-2:]))).contiguous()
    rank = rank.new_zeros(0) if driver == "gels" else expanded(rank, batch).contiguous()
    return LeastSquares(solution.squeeze(-1) if vectors else solution, residuals, rank, values)
