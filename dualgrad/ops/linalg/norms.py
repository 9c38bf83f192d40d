"""Norms, traces and condition numbers of matrices."""

from __future__ import annotations

import functools
import math

from dualgrad.core.shapes import as_ints, kept, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, DType
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.linalg.matrices import check_matrices, check_square, diagonals
from dualgrad.ops.linalg.spectral import svdvals
from dualgrad.ops.linalg.systems import invert
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import widened
from dualgrad.ops.reduction.norms import in_norm_dtype, p_norm
from dualgrad.ops.reduction.sums import _sum
from dualgrad.ops.registry import METHOD, OUT, operator

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _check_order(name: str, order: float | str) -> None:
    if order not in _ORDERS:
        raise RuntimeError(f"{name}: the order must be one of {_ORDERS}, got {order!r}")


@functools.lru_cache(64)
def _two_dims(name: str, given: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    dims = tuple([wrap_dim(name, dim, ndim) for dim in given])
    if len(dims) != 2 or dims[0] == dims[1]:
        raise RuntimeError(f"{name}: dim must name two different dimensions, got {given}")
    return dims


@operator(OUT, names="linalg.matrix_norm")
@numpy_keywords
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of the matrices whose rows and columns are the two dimensions `dim`.

    "fro" is the length of all elements, and "nuc" the sum of the singular values. 2 is the largest
    singular value, 1 the largest sum of sizes in a column, and `inf` that in a row. Their negatives
    give the smallest. Ties share the gradient equally.
    """
    name = "linalg.matrix_norm"
    shape = check_matrices(name, input, inexact=False)
    _check_order(name, ord)
    dims = _two_dims(name, as_ints(name, dim), len(shape))
    input = in_norm_dtype(name, input, dtype)
    if ord == "fro":
        return p_norm(name, input, 2, dims, keepdim)
    matrices = input if dims == (len(shape) - 2, len(shape) - 1) else input.movedim(dims, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(matrices).abs()  # Gives a zero the slope 0, the subgradient of least norm.
    else:
        sizes = p_norm(name, matrices, 1, -2 if ord in (1, -1) else -1, False)
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape(kept(shape, dims)) if keepdim else result


@operator(OUT, names="linalg.norm")
@numpy_keywords
def linalg_norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`linalg.vector_norm` over one dimension, or `linalg.matrix_norm` over two.

    With neither `ord` nor `dim`, it is the length of all elements, whatever their shape.
    """
    dims = tuple(range(input._data.ndim)) if dim is None else as_ints("linalg.norm", dim)
    if len(dims) not in (1, 2) and not (ord is None and dim is None):
        raise RuntimeError(
            f"linalg.norm: dim must name one or two dimensions of shape {input._data.shape}, "
            f"got {dim}; linalg.vector_norm takes any number"
        )
    if ord is not None and (len(dims) == 2 or isinstance(ord, str)):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    input = in_norm_dtype("linalg.norm", input, dtype)
    return p_norm("linalg.norm", input, 2 if ord is None else ord, dim, keepdim)


@operator(OUT)
@numpy_keywords
def frobenius_norm(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """The length of the elements along one or two dimensions."""
    if len(as_ints("frobenius_norm", dim)) > 2:
        raise RuntimeError(f"frobenius_norm: dim must name at most two dimensions, got {dim}")
    return p_norm("frobenius_norm", input, 2, dim, keepdim)


@operator(OUT)
@numpy_keywords
def nuclear_norm(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """The sum of the singular values of a matrix, or of those in the two dimensions `dim`."""
    if isinstance(dim, bool):  # Called as `nuclear_norm(input, keepdim)`.
        return nuclear_norm(input, None, dim)
    return matrix_norm(input, "nuc", [*range(input.ndim)] if dim is None else dim, keepdim)


@operator(METHOD)
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input._data.ndim != 2:
        raise RuntimeError(f"trace: expected 2 dimensions, got shape {input._data.shape}")
    return _sum(widened(diagonals(input), None), (0,), False)


@operator(OUT, names="linalg.cond")
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The norm `p` of a matrix times that of its inverse, or `inf` if it has none.

    By default, it is the largest singular value over the smallest, for a matrix of any shape.
    """
    order = 2 if p is None else p
    _check_order("linalg.cond", order)
    (check_matrices if order in (2, -2) else check_square)("linalg.cond", input)
    if not input.numel():
        return input.real.sum((-2, -1))
    if order in (2, -2):
        values = svdvals(input)
        largest, smallest = values.amax(-1), values.amin(-1)
        return largest / smallest if order == 2 else smallest / largest
    inverse = invert(input)
    singular = input.isfinite().all((-2, -1)) & ~inverse.isfinite().all((-2, -1))
    finite = where(singular[..., None, None], 0, inverse)
    return where(singular, math.inf, matrix_norm(input, order) * matrix_norm(finite, order))
