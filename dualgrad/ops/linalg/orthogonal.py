"""The QR factorisation, and the Householder reflections that it is made of."""

from __future__ import annotations

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops import promotion
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.linalg.lu import unit_lower
from dualgrad.ops.linalg.matrices import check_matrices, identity_like
from dualgrad.ops.linalg.results import QR, PackedQR
from dualgrad.ops.linalg.triangular import _solve_triangular
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.joining import cat


@primitive(BROADCASTING)
def _qr(input: Array) -> tuple[Array, Array]:
    """The reduced factors. The diagonal of `R` is real."""
    return np.linalg.qr(input)


@primitive(BROADCASTING)
def _geqrf(input: Array) -> tuple[Array, Array]:
    packed, tau = np.linalg.qr(input, "raw")
    return packed.mT, tau


@primitive(BROADCASTING)
def complement(input: Array) -> tuple[Array, Array]:
    """The further columns of the product of the reflections that give these orthonormal ones.

    With them come the signs that turn `input` into the first columns of that product. A reflection
    that LAPACK skips counts as the change of sign that it is for all matrices nearby.
    """
    packed, tau = np.linalg.qr(input, "raw")
    flipped = (packed.diagonal(0, -2, -1).real < 0) != (tau == 0)
    columns = np.linalg.qr(input, "complete").Q[..., input.shape[-1] :]
    return columns, np.where(flipped, -1, 1).astype(np.int8)


def completed(columns: Tensor) -> Tensor:
    """A unitary matrix that starts with the given orthonormal columns."""
    square = columns.shape[-1] == columns.shape[-2]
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


def reflections(packed: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
    """`Y` and a triangular `T` such that the product of the reflections is `I - Y @ T @ Y.mH`."""
    vectors = unit_lower(packed[..., : tau.shape[-1]])
    overlaps = tau.unsqueeze(-1) * (vectors.mH @ vectors)
    return vectors, _solve_triangular(overlaps, tau.diag_embed(), True, True)


def _check_reflections(name: str, packed: Tensor, tau: Tensor) -> None:
    shape = check_matrices(name, packed)
    promotion.same_dtype(name, packed, tau)
    if not tau.ndim or tau.shape[:-1] != shape[:-2] or tau.shape[-1] > min(shape[-2:]):
        raise RuntimeError(
            f"{name}: vectors of shape {shape} need at most {min(shape[-2:])} scales for each "
            f"matrix, got shape {tau._data.shape}; pass both results of geqrf"
        )


@operator(METHOD | OUT, names="orgqr linalg.householder_product")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections that `geqrf` describes."""
    _check_reflections("linalg.householder_product", input, tau)
    if input.shape[-1] > input.shape[-2]:
        raise RuntimeError(
            f"linalg.householder_product: shape {input._data.shape} has more columns than rows; "
            "drop the extra ones"
        )
    vectors, triangle = reflections(input, tau)
    return identity_like(input) - vectors @ (triangle @ vectors[..., : input.shape[-1], :].mH)


@operator(METHOD | OUT)
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3` for the square `Q` of `geqrf`'s results; or from the right, or with `Q.mH`."""
    _check_reflections("ormqr", input, input2)
    shape = check_matrices("ormqr", input3)
    promotion.same_dtype("ormqr", input, input3)
    if shape[:-2] != input.shape[:-2] or shape[-2 if left else -1] != input.shape[-2]:
        raise RuntimeError(
            f"ormqr: vectors of shape {input._data.shape} need an operand with the same batch and "
            f"{input.shape[-2]} {'rows' if left else 'columns'}, got shape {shape}"
        )
    vectors, triangle = reflections(input, input2)
    triangle = triangle.mH if transpose else triangle
    if left:
        return input3 - vectors @ (triangle @ (vectors.mH @ input3))
    return input3 - input3 @ vectors @ triangle @ vectors.mH
