"""The named tuples that the factorisations return."""

from __future__ import annotations

from typing import NamedTuple

from dualgrad.core.tensor import Tensor


class CholeskyWithInfo(NamedTuple):
    L: Tensor
    info: Tensor


class SolutionWithInfo(NamedTuple):
    result: Tensor
    info: Tensor


class InverseWithInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class SignedLogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class PackedLU(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedLUWithInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class PackedLDL(NamedTuple):
    LD: Tensor
    pivots: Tensor


class PackedLDLWithInfo(NamedTuple):
    LD: Tensor
    pivots: Tensor
    info: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class PackedQR(NamedTuple):
    a: Tensor
    tau: Tensor


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class SVDWithV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor
