"""Eigenvalues and singular values, with their vectors.

Note [Repeated values]
The vectors of a repeated eigenvalue or singular value have no derivative, so the formulas give them
NaN. Their products are `absorbing_matmul`, in which an exact zero cancels NaN. Whatever depends
only on the other values and vectors thus has its true derivative, and the rest is NaN, not wrong.

Note [Phases]
A complex vector is defined only up to a phase. The primitives' derivatives move each vector at
right angles to itself, which suits anything that does not depend on the phase. The operators then
make each vector's largest element real. That result does not depend on it, so it is exact.
"""

from __future__ import annotations

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.linalg.lapack import (
    all_finite,
    decompose,
    in_double,
    is_one_small,
    like,
    solve_by_elimination,
)
from dualgrad.ops.linalg.matrices import check_matrices, check_square
from dualgrad.ops.linalg.orthogonal import completed
from dualgrad.ops.linalg.products import _product
from dualgrad.ops.linalg.results import SVD, Eigenpairs, SVDWithV
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.registry import METHOD, OUT, operator, primitive


@primitive(BROADCASTING)
def absorbing_matmul(input: Array, other: Array) -> Array:
    """A matrix product in which zero times anything is zero. See Note [Repeated values]."""
    result = _product(input, other)
    if all_finite(result):
        return result
    left, right = ~np.isfinite(input), ~np.isfinite(other)
    spoilt = left.astype(np.float32) @ (other != 0) + (input != 0) @ right.astype(np.float32)
    return np.where(spoilt, np.nan, _product(np.where(left, 0, input), np.where(right, 0, other)))


def _no_vectors(values: Array) -> Array:
    return np.empty((*values.shape[:-1], 0, 0), values.dtype)


def _hermitian_spectrum(input: Array, vectors: bool) -> tuple[Array, ...]:
    if is_one_small(input):
        name = "heevd" if input.dtype.kind == "c" else "syevd"
        return like(input, *in_double(name, input, vectors, True)[: 1 + vectors])
    return tuple(np.linalg.eigh(input)) if vectors else (np.linalg.eigvalsh(input),)


def _general_spectrum(input: Array, vectors: bool) -> tuple[Array, ...]:
    # `geev` scales a matrix beyond about 1e-138 or 1e138, and that of SciPy 1.17 never scales back.
    if not (is_one_small(input) and 1e-200 < float(np.vdot(input, input).real) < 1e200):
        return tuple(np.linalg.eig(input)) if vectors else (np.linalg.eigvals(input),)
    values, *imaginary, _, right = in_double("geev", input, False, vectors)
    if imaginary:  # Of a real matrix. Two conjugate vectors come as their two parts.
        values, right = values + 1j * imaginary[0], right.astype(complex)
        for i in (imaginary[0] > 0).nonzero()[0].tolist() if vectors else ():
            right.imag[:, i] = right.real[:, i + 1]
            right[:, i + 1] = right[:, i].conj()
    return (values, right) if vectors else (values,)


def singular_spectrum(input: Array, vectors: bool) -> tuple[Array, ...]:
    """The reduced factors, or only the values."""
    if is_one_small(input):
        u, values, vh = in_double("gesdd", input, vectors, False)
        return like(input, u, values, vh) if vectors else like(input, values)
    return tuple(np.linalg.svd(input, False)) if vectors else (np.linalg.svdvals(input),)


@lapack_primitive
def _eigh(input: Array, vectors: bool) -> tuple[Array, Array]:
    """From the lower triangle. Without `vectors`, they are empty, and so it is for the next two."""
    input = input if all_finite(input) else np.tril(input)
    caller = "linalg.eigh" if vectors else "linalg.eigvalsh"
    values, *found = decompose(caller, _hermitian_spectrum, input, vectors)
    return values, found[0] if vectors else _no_vectors(values)


@lapack_primitive
def _eig(input: Array, vectors: bool) -> tuple[Array, Array, Array]:
    """The values, the vectors `V`, and the left ones `inv(V).mH`, which the derivative needs."""
    dtype = np.promote_types(input.dtype, np.complex64)
    caller = "linalg.eig" if vectors else "linalg.eigvals"
    found = decompose(caller, _general_spectrum, input, vectors)
    values = found[0].astype(dtype)
    if not vectors:
        return values, _no_vectors(values), _no_vectors(values)
    right, identity = found[1].astype(dtype, "C"), np.eye(input.shape[-1], dtype=dtype)
    return values, right, solve_by_elimination(right.conj().mT, identity, "")


@lapack_primitive
def _svd(input: Array, vectors: bool) -> tuple[Array, Array, Array]:
    """The reduced factors `U`, `S` and `Vh`."""
    if vectors:
        return tuple(decompose("linalg.svd", singular_spectrum, input, True))
    (values,) = decompose("linalg.svdvals", singular_spectrum, input, False)
    return _no_vectors(values), values, _no_vectors(values)


def _of_largest(lanes: Array) -> Array:
    return abs(lanes).argmax(-1, keepdims=True)


def _phases(columns: Tensor) -> Tensor:
    """A row with the phase of each column's largest element. See Note [Phases]."""
    if not columns._data.shape[dim := columns._data.ndim - 2]:
        return columns.new_ones(1, 1)
    return take_along(columns, search_lanes(columns, dim, _of_largest, ()), dim).sgn()


def _lower_triangle(name: str, input: Tensor, triangle: str) -> Tensor:
    check_square(name, input)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: UPLO must be 'L' or 'U', got {triangle!r}")
    return input if triangle in "Ll" else input.mH


@operator(OUT, names="linalg.eigh")
def eigh(input: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The ascending eigenvalues of a Hermitian matrix, and orthonormal eigenvectors as columns.

    Only the triangle that `UPLO` names is read, and the gradient is Hermitian. The largest element
    of a complex eigenvector is real and positive.
    """
    values, vectors = _eigh(_lower_triangle("linalg.eigh", input, UPLO), True)
    return Eigenpairs(values, vectors * _phases(vectors).conj() if input.is_complex() else vectors)


@operator(OUT, names="linalg.eigvalsh")
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, from the triangle that `UPLO` names."""
    return _eigh(_lower_triangle("linalg.eigvalsh", input, UPLO), False)[0]


@operator(OUT, names="linalg.eig")
def eig(input: Tensor) -> Eigenpairs:
    """The complex eigenvalues of a square matrix, in no order, and eigenvectors as columns.

    Each eigenvector has length 1, and its largest element is real.
    """
    check_square("linalg.eig", input)
    values, vectors, _ = _eig(input, True)
    phases = _phases(vectors)  # LAPACK has made them real. This keeps them so in the derivative.
    return Eigenpairs(values, vectors * (phases.conj() * phases.detach()))


@operator(OUT, names="linalg.eigvals")
def eigvals(input: Tensor) -> Tensor:
    """The complex eigenvalues of a square matrix, in no order."""
    check_square("linalg.eigvals", input)
    return _eig(input, False)[0]


def _check_svd(name: str, input: Tensor, driver: str | None) -> None:
    check_matrices(name, input)
    if driver is not None:
        raise RuntimeError(f"{name}: there is no choice of driver, got {driver!r}; pass None")


@operator(OUT, names="linalg.svd")
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVD:
    """Descending singular values `S`, and unitary `U` and `Vh` with `U @ diag(S) @ Vh = A`.

    Unless `full_matrices`, there is only one column of `U` and row of `Vh` for each value. The
    largest element of each such row is real and positive, if it is complex.
    """
    _check_svd("linalg.svd", A, driver)
    u, values, vh = _svd(A, True)
    if A.is_complex():
        phases = _phases(vh.mT)
        u, vh = u * phases, vh * phases.mH
    if full_matrices and A._data.shape[-2] < A._data.shape[-1]:
        return SVD(u, values, completed(vh.mT).mT)
    return SVD(completed(u) if full_matrices else u, values, vh)


@operator(OUT, names="linalg.svdvals")
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values of a matrix, in descending order."""
    _check_svd("linalg.svdvals", A, driver)
    return _svd(A, False)[1]


@operator(METHOD | OUT)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SVDWithV:
    """The older form of `linalg.svd`, with `V` for `Vh`. Unless `compute_uv`, `U` and `V` are 0."""
    *batch, rows, columns = check_matrices("svd", input)
    if not compute_uv:
        u, v = (input.new_zeros(*batch, size, size) for size in (rows, columns))
        return SVDWithV(u, svdvals(input), v)
    u, values, vh = linalg_svd(input, not some)
    return SVDWithV(u, values, vh.mH)
