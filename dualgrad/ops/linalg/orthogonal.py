"""The QR factorisation, and the Householder reflections that it is made of."""

from __future__ import annotations

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.linalg.lapack import (
    count,
    each_matrix,
    in_double,
    is_one_small,
    like,
    routine,
    triangle,
)
from dualgrad.ops.linalg.matrices import check_matrices, identity_like
from dualgrad.ops.linalg.results import QR, PackedQR
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.registry import METHOD, OUT, operator
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.views import _reshape


def _householder(input: Array) -> tuple[Array, ...]:
    if is_one_small(input):
        return like(input, *in_double("geqrf", input)[:2])
    packed, tau = np.linalg.qr(input, "raw")
    return packed.mT, tau


def orthogonalised(input: Array) -> tuple[Array, Array]:
    """The reduced factors `Q` and `R`. The diagonal of `R` is real."""
    if not is_one_small(input):
        return np.linalg.qr(input)
    packed, tau, _ = in_double("geqrf", input)
    name = "ungqr" if input.dtype.kind == "c" else "orgqr"
    q, r = like(input, in_double(name, packed[:, : len(tau)], tau)[0], packed[: len(tau)])
    return q, triangle(r, True)


@lapack_primitive
def _qr(input: Array) -> tuple[Array, Array]:
    return orthogonalised(input)


@lapack_primitive
def _geqrf(input: Array) -> tuple[Array, Array]:
    packed, tau = _householder(input)
    return packed, tau


def _reflect_in_turn(packed: Array, tau: Array, other: Array, adjoint: bool) -> Array:
    """Apply one reflection after another to a whole stack."""
    size, batch = tau.shape[-1], np.broadcast_shapes(*(x.shape[:-2] for x in (packed, tau, other)))
    result = np.broadcast_to(other, batch + other.shape[-2:]).copy()
    for i in range(size) if adjoint else reversed(range(size)):
        vector, scale = packed[..., i:, i, None].copy(), tau[..., i, None]
        vector[..., 0, :] = 1
        overlaps = vector.mT.conj() @ result[..., i:, :]
        result[..., i:, :] -= vector * ((scale.conj() if adjoint else scale) * overlaps)
    return result


def _reflected(packed: Array, tau: Array, other: Array, adjoint: bool) -> Array:
    rows, size = packed.shape[-2], tau.shape[-1]
    if not size or (count(packed) > 4 * size and rows * other.shape[-1] <= 256):
        return _reflect_in_turn(packed, tau, other, adjoint)  # Fewer calls than one for each.
    name, transposed = ("unmqr", "C") if packed.dtype.kind == "c" else ("ormqr", "T")
    multiply, room = routine(name, packed.dtype), 64 * (other.shape[-1] + 65)

    def apply(vectors: Array, scales: Array, sides: Array) -> tuple[Array]:
        # LAPACK writes to the vectors while it works, so it gets a copy.
        own = vectors[:, :size].copy("F")
        return (multiply("L", transposed if adjoint else "N", own, scales[0], sides, room)[0],)

    return each_matrix(apply, (packed, tau, other), (other.shape[-2:], other.dtype))[0]


@lapack_primitive
def reflect(packed: Array, tau: Array, other: Array, adjoint: bool) -> Array:
    """`Q @ other` or `Q.mH @ other`, for the product of reflections. `tau` holds rows."""
    return _reflected(packed, tau, other, adjoint)


@lapack_primitive
def complement(input: Array) -> tuple[Array, Array]:
    """The further columns of the product of the reflections that give these orthonormal ones.

    With them come the signs that turn `input` into the first columns of that product. A reflection
    that LAPACK skips counts as the change of sign that it is for all matrices nearby.
    """
    packed, tau = _householder(input)
    flipped = (packed.diagonal(0, -2, -1).real < 0) != (tau == 0)
    rows, given = input.shape[-2:]
    last = np.eye(rows, rows - given, -given, input.dtype)
    columns = _reflected(packed, tau[..., None, :], last, False)
    return columns, 1 - 2 * flipped.view(np.int8)


def completed(columns: Tensor) -> Tensor:
    """A unitary matrix that starts with the given orthonormal columns."""
    square = columns._data.shape[-1] == columns._data.shape[-2]
    return columns if square else cat([columns, complement(columns)[0]], -1)


@operator(OUT, names="linalg.qr")
def linalg_qr(A: Tensor, mode: str = "reduced") -> QR:
    """`Q` with orthonormal columns and an upper triangular `R` with `Q @ R = A`.

    The mode "complete" makes `Q` square, and "r" leaves it empty. The diagonal of `R` is real.
    """
    *batch, rows, columns = check_matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    q, r = _qr(A)
    if mode == "complete" and rows > columns:
        return QR(completed(q), cat([r, r.new_zeros(*batch, rows - columns, columns)], -2))
    return QR(A.new_zeros(0) if mode == "r" else q, r)


@operator(METHOD | OUT)
def qr(input: Tensor, some: bool = True) -> QR:
    """The older form of `linalg.qr`: reduced if `some`, else complete."""
    return linalg_qr(input, "reduced" if some else "complete")


@operator(METHOD | OUT)
def geqrf(input: Tensor) -> PackedQR:
    """QR as LAPACK packs it: `R`, with the vectors of the reflections below, and their scales."""
    check_matrices("geqrf", input)
    return PackedQR(*_geqrf(input))


def _scales(name: str, packed: Tensor, tau: Tensor) -> Tensor:
    """The scales of the reflections, checked, as a row for each matrix."""
    shape, given = check_matrices(name, packed), tau._data.shape
    promotion.same_dtype(name, packed, tau)
    if not given or given[:-1] != shape[:-2] or given[-1] > min(shape[-2:]):
        raise RuntimeError(
            f"{name}: vectors of shape {shape} need at most {min(shape[-2:])} scales for each "
            f"matrix, got shape {given}; pass both results of geqrf"
        )
    return _reshape(tau, (*given[:-1], 1, given[-1]))


@operator(METHOD | OUT, names="orgqr linalg.householder_product")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections that `geqrf` describes."""
    scales = _scales("linalg.householder_product", input, tau)
    if input._data.shape[-1] > input._data.shape[-2]:
        raise RuntimeError(
            f"linalg.householder_product: shape {input._data.shape} has more columns than rows; "
            "drop the extra ones"
        )
    return reflect(input, scales, identity_like(input), False)


@operator(METHOD | OUT)
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3` for the square `Q` of `geqrf`'s results; or from the right, or with `Q.mH`."""
    scales = _scales("ormqr", input, input2)
    shape = check_matrices("ormqr", input3)
    promotion.same_dtype("ormqr", input, input3)
    if shape[:-2] != input._data.shape[:-2] or shape[-2 if left else -1] != input._data.shape[-2]:
        raise RuntimeError(
            f"ormqr: vectors of shape {input._data.shape} need an operand with the same batch and "
            f"{input.shape[-2]} {'rows' if left else 'columns'}, got shape {shape}"
        )
    if left:
        return reflect(input, scales, input3, bool(transpose))
    return reflect(input, scales, input3.mH, not transpose).mH
