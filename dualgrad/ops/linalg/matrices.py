"""Checks and small pieces that the operators on stacks of matrices share."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core import shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Shape
from dualgrad.ops import promotion
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import primitive
from dualgrad.ops.shape.diagonals import diagonal_lattice, on_or_below
from dualgrad.ops.shape.lattice import lattice


def check_matrices(name: str, input: Tensor, *, inexact: bool = True) -> Shape:
    """The shape of a stack of matrices. If `inexact`, LAPACK must have their dtype."""
    shape: Shape = input._data.shape
    if len(shape) < 2:
        raise RuntimeError(f"{name}: expected a matrix or a stack of them, got shape {shape}")
    if inexact and input._data.dtype.char not in "fdFD":
        raise RuntimeError(
            f"{name}: expected real or complex numbers of single or double precision, got "
            f"{input.dtype}; convert with .float() or .double()"
        )
    return shape


def check_square(name: str, input: Tensor, *, inexact: bool = True) -> int:
    """The order of a stack of square matrices."""
    shape = check_matrices(name, input, inexact=inexact)
    if shape[-1] != shape[-2]:
        raise RuntimeError(f"{name}: expected square matrices, got shape {shape}")
    return shape[-1]


def check_system(name: str, matrices: Tensor, sides: Tensor, left: bool = True) -> None:
    """Refuse what does not make a system `A @ X = B` or, unless `left`, `X @ A = B`."""
    size, shape = check_square(name, matrices), check_matrices(name, sides)
    promotion.same_dtype(name, matrices, sides)
    if shape[-2 if left else -1] != size:
        raise RuntimeError(
            f"{name}: a matrix of shape {matrices._data.shape} needs a right-hand side with "
            f"{size} {'rows' if left else 'columns'}, got shape {shape}"
        )
    if len(shape) > 2:
        shapes.broadcast(name, matrices._data.shape[:-2], shape[:-2])


def holds_vectors(matrices: Tensor, sides: Tensor) -> bool:
    """Whether the right-hand side of a system is a vector, or one for each matrix."""
    return sides._data.ndim == 1 or sides._data.shape == matrices._data.shape[:-1]


@table
def identity(rows: int, columns: int, dtype: np.dtype[Any]) -> Array:
    """A matrix with ones on its diagonal."""
    return np.eye(rows, columns, dtype=dtype)


def identity_like(input: Tensor) -> Tensor:
    """One shared matrix of the size and dtype of those in a stack, with ones on its diagonal."""
    return identity(*input._data.shape[-2:], input._data.dtype)


def diagonals(input: Tensor) -> Tensor:
    """The diagonal of each matrix."""
    return lattice(input, *diagonal_lattice(input._data.shape, 0, -2, -1))


def hermitian_part(input: Tensor) -> Tensor:
    """The nearest Hermitian matrices."""
    return (input + input.mH) * 0.5


def mirror_lower(input: Tensor) -> Tensor:
    """The Hermitian matrices that have the lower triangles of these."""
    mirrored = where(on_or_below("mirror_lower", input._data.shape, 0), input, input.mH)
    return hermitian_part(mirrored) if input.is_complex() else mirrored


@primitive(BROADCASTING, differentiable=False)
def first_bad_pivot(factors: Array, positive: bool) -> Array:
    """LAPACK's `info`: where a diagonal is first zero, or not `positive`, counted from 1; or 0."""
    pivots = factors.diagonal(0, -2, -1)
    good = pivots.real > 0 if positive else pivots
    if np.count_nonzero(good) == good.size:
        return np.zeros(good.shape[:-1], np.int32)
    return np.where(good.all(-1), 0, (good == 0).argmax(-1) + 1).astype(np.int32)
