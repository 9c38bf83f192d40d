"""NumPy's products, linear algebra and Fourier transforms."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api.bridge import Function, Unmapped, promoted
from dualgrad.numpy_api.table import Axes, floating, implements, separately, sizes


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _binary(operator: Function, *functions: Function) -> None:
    @implements(*functions, convert=promoted)
    def binary(a: Tensor, b: Tensor) -> Any:
        return operator(a, b)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else dg.tensordot(a, b, ([a.ndim - 1], [b.ndim - 2]))


_binary(_dot, np.dot)
_binary(lambda a, b: dg.vdot(a.reshape(-1), b.reshape(-1)), np.vdot)
_binary(lambda a, b: dg.outer(a.reshape(-1), b.reshape(-1)), np.outer)
_binary(dg.inner, np.inner)
_binary(dg.kron, np.kron)
_binary(dg.matmul, np.linalg.matmul)
implements(np.linalg.multi_dot)(lambda arrays: dg.linalg.multi_dot(promoted(arrays)))


@implements(np.tensordot, convert=promoted)
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    return dg.tensordot(a, b, axes if isinstance(axes, int) else [sizes(each) for each in axes])


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise Unmapped("subscripts given as lists")
    tensors = promoted(separately([*operands]))
    return dg.einsum(subscripts, *tensors).to(tensors[0].dtype)


@implements(np.cross, convert=promoted)
def cross(a: Tensor, b: Tensor, *, axis: int = -1) -> Tensor:
    if (a.shape[axis], b.shape[axis]) != (3, 3):
        raise Unmapped("vectors whose length is not 3")
    a, b = dg.broadcast_tensors(a.movedim(axis, -1), b.movedim(axis, -1))
    return dg.linalg.cross(a, b).movedim(-1, axis)


@implements(np.trace)
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return a.diagonal(offset, axis1, axis2).sum(-1)


def _of_matrix(name: str) -> None:
    @implements(getattr(np.linalg, name), convert=floating)
    def of_matrix(a: Tensor) -> Any:
        return getattr(dg.linalg, name)(a)


def _of_hermitian(name: str) -> None:
    @implements(getattr(np.linalg, name), convert=floating)
    def of_hermitian(a: Tensor, UPLO: str = "L") -> Any:
        return getattr(dg.linalg, name)(_mirrored(a, UPLO.upper() == "U"))


def _mirrored(a: Tensor, upper: bool) -> Tensor:
    """NumPy reads one triangle, so its functions have no slope along the other."""
    strict = a.triu(1) if upper else a.tril(-1)
    return strict + strict.mH + a.diagonal(0, -2, -1).real.diag_embed()


for _name in ("inv", "det", "slogdet", "svdvals"):
    _of_matrix(_name)
for _name in ("eigh", "eigvalsh"):
    _of_hermitian(_name)


@implements(np.linalg.cholesky, convert=floating)
def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    return dg.linalg.cholesky(_mirrored(a, upper), upper=upper)


@implements(np.linalg.solve, convert=floating)
def solve(a: Tensor, b: Tensor) -> Tensor:
    columns = b[:, None] if b.ndim == 1 else b  # Only a 1-d `b` is a vector to NumPy.
    x = dg.linalg.solve(a, columns.reshape((1,) * (a.ndim - columns.ndim) + columns.shape))
    return x[..., 0] if b.ndim == 1 else x


@implements(np.linalg.pinv, convert=floating)
def pinv(a: Tensor, rcond: float = 1e-15) -> Tensor:
    return dg.linalg.pinv(a, rtol=rcond)


@implements(np.linalg.matrix_power)
def matrix_power(a: Tensor, n: int) -> Tensor:
    return dg.linalg.matrix_power(floating([a])[0] if n < 0 else a, n)


@implements(np.linalg.qr, convert=floating)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise Unmapped("mode='raw'")
    return dg.linalg.qr(a).R if mode == "r" else dg.linalg.qr(a, mode)


@implements(np.linalg.svd, convert=floating)
def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return SVDResult(*dg.linalg.svd(a, full_matrices)) if compute_uv else dg.linalg.svdvals(a)


@implements(np.linalg.norm, convert=floating)
def norm(x: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return dg.linalg.norm(x, ord, axis, keepdims)


def _transforms(name: str) -> None:
    def run(suffix: str, a: Tensor, *options: Any) -> Any:
        return getattr(dg.fft, name + suffix)(a, *options)

    @implements(getattr(np.fft, name), convert=floating)
    def one(a: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
        return run("", a, n, axis, norm)

    @implements(getattr(np.fft, name + "2"), convert=floating)
    def two(a: Tensor, s: Any = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
        return run("n", a, s, axes, norm)

    @implements(getattr(np.fft, name + "n"), convert=floating)
    def many(a: Tensor, s: Any = None, axes: Axes = None, norm: str | None = None) -> Any:
        return run("n", a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _transforms(_name)
implements(np.fft.fftshift)(lambda x, axes=None: dg.fft.fftshift(x, axes))
implements(np.fft.ifftshift)(lambda x, axes=None: dg.fft.ifftshift(x, axes))
