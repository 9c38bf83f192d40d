"""Determinants, whose derivatives of every order exist at singular matrices too."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.indexing.kernels import extremes
from dualgrad.ops.linalg.lapack import pivoted_lu
from dualgrad.ops.linalg.matrices import check_square
from dualgrad.ops.linalg.results import SignedLogDeterminant
from dualgrad.ops.linalg.threads import lapack_primitive
from dualgrad.ops.registry import METHOD, OUT, operator

#: Up to this condition number, the determinant times the inverse is an accurate adjugate.
_WELL_CONDITIONED = 1e5


@lapack_primitive
def _det(input: Array) -> Array:
    if input.ndim == 2 and input.size:  # NumPy goes through logarithms, which round.
        factors, pivots = pivoted_lu(input, "")
        products = np.multiply.accumulate(factors.diagonal())
        product, (least, most) = products[-1], extremes(abs(products))
        if np.finfo(input.dtype).tiny <= least and most < math.inf:  # Else digits were lost.
            return -product if np.count_nonzero(pivots - np.arange(len(pivots))) % 2 else product
    return np.linalg.det(input)


@lapack_primitive
def _slogdet(input: Array) -> tuple[Array, Array]:
    return tuple(np.linalg.slogdet(input))


def _products_without(values: Array, count: int) -> Array:
    """The product of all values but `count` of them, for each choice. A repeated choice gives 0."""
    size, zero = values.shape[-1], values == 0
    logs = np.log(np.where(zero, 1, values))  # The product of all might leave the range.
    places, widen = np.ix_(*[np.arange(size)] * count), (..., *[None] * count)
    total, zeros_left = logs.sum(-1)[widen], zero.sum(-1)[widen]
    for place in places:
        total, zeros_left = total - logs[..., place], zeros_left - zero[..., place]
    vanishes = zeros_left > 0
    for first, second in itertools.combinations(places, 2):
        vanishes = vanishes | (first == second)
    return np.where(vanishes, 0, np.exp(total))


def _adjugate_by_svd(input: Array, directions: Sequence[Array]) -> Array:
    """Leibniz's formula in the basis where `input` is diagonal, which divides by nothing.

    Each direction, and the entry of the result, takes the place of one row of that diagonal matrix.
    """
    finite = np.isfinite(input).all((-2, -1), keepdims=True)
    u, values, vh = np.linalg.svd(np.where(finite, input, 0))
    turned = [u.conj().mT @ direction @ vh.conj().mT for direction in directions]
    rows = range(len(directions) + 1)
    weights, total = _products_without(values, len(rows)), 0
    for columns in itertools.permutations(rows):
        terms: list[Any] = [weights, [..., *rows]]
        for row, direction in enumerate(turned, 1):
            terms += [direction, [..., row, columns[row]]]
        if columns[0]:
            term = np.einsum(*terms, [..., columns[0], 0])
        else:
            term = np.einsum(*terms, [..., 0])[..., None] * np.eye(input.shape[-1])
        swaps = sum(a > b for a, b in itertools.combinations(columns, 2))
        total = total - term if swaps % 2 else total + term
    phase = np.linalg.slogdet(u @ vh)[0][..., None, None]
    return np.where(finite, phase * (vh.conj().mT @ total @ u.conj().mT), np.nan)


def _adjugate_of_any(input: Array, directions: Sequence[Array]) -> Array:
    """An SVD would drown small rows and columns, so powers of two first bring all to one size."""
    rows = np.frexp(abs(input).max(-1, keepdims=True, initial=0))[1]
    columns = np.frexp(np.ldexp(abs(input), -rows).max(-2, keepdims=True, initial=0))[1]
    powers = rows + columns
    balanced = [_ldexp(matrix, -powers) for matrix in (input, *directions)]
    total = powers.trace(0, -2, -1)[..., None, None]
    return _ldexp(_adjugate_by_svd(balanced[0], balanced[1:]), total - powers.mT)


def _ldexp(input: Array, powers: Array) -> Array:
    real = np.ldexp(input.real, powers, dtype=float)
    return real + 1j * np.ldexp(input.imag, powers, dtype=float) if np.iscomplexobj(input) else real


def _largest(matrices: Array) -> Array:
    return np.maximum.reduce(abs(matrices), (-2, -1), initial=0)


@lapack_primitive
def adjugate(matrices: Sequence[Array]) -> Array:
    """The transposed cofactors of the first matrix, differentiated along each of the others.

    With `k` others, it takes time and memory of the order of `n ** (k + 1)` beyond an SVD.
    """
    input, dtype = matrices[0], matrices[0].dtype
    input = input.astype(np.promote_types(dtype, np.float64), copy=False)
    if len(matrices) == 1:
        with contextlib.suppress(np.linalg.LinAlgError):
            inverse, det = np.linalg.inv(input), np.linalg.det(input)
            result = det[..., None, None] * inverse
            in_range = (abs(det) >= np.finfo(float).tiny) & (abs(det) < math.inf)
            hard = ~(in_range & (_largest(input) * _largest(inverse) < _WELL_CONDITIONED))
            if hard.any():
                result[hard] = _adjugate_of_any(input[hard], ())
            return result.astype(dtype, copy=False)
    return _adjugate_of_any(input, matrices[1:]).astype(dtype, copy=False)


@operator(OUT, names="linalg.det")
def linalg_det(A: Tensor) -> Tensor:
    """The determinant of a square matrix."""
    check_square("det", A)
    return _det(A)


@operator(METHOD | OUT)
def det(input: Tensor) -> Tensor:
    """The older name of `linalg.det`."""
    return linalg_det(input)


@operator(OUT, names="linalg.slogdet")
def linalg_slogdet(A: Tensor) -> SignedLogDeterminant:
    """The determinant's sign and the logarithm of its size: 0 and `-inf` if it is zero."""
    check_square("slogdet", A)
    return SignedLogDeterminant(*_slogdet(A))


@operator(METHOD | OUT)
def slogdet(input: Tensor) -> SignedLogDeterminant:
    """The older name of `linalg.slogdet`."""
    return linalg_slogdet(input)


@operator(METHOD)
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant. It is NaN where a real determinant is negative."""
    check_square("logdet", input)
    sign, logarithm = _slogdet(input)
    return sign.log() + logarithm
