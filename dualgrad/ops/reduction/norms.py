"""Norms of vectors. At zero their slope is 0, the subgradient of least norm."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.shapes import as_ints, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.kernels import extremes
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.reduction.arguments import check_inexact
from dualgrad.ops.reduction.kernels import reduce_array
from dualgrad.ops.registry import EXPORTS, INPLACE, METHOD, OUT, operator, primitive

#: Below this norm in double precision, squares that matter may have underflowed.
_TOO_SMALL = 1e-145


@primitive(ALONG_DIMS)
def euclidean_norm(input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """The 2-norm in single or double precision, even where the squares are out of range."""
    sizes = np.abs(input) if input.dtype.kind == "c" else input
    norms = reduce_array(np.hypot, sizes, dims, keepdim)
    if sizes.itemsize == 4 or not input.size:  # Any such square is in range for a double.
        return norms
    least, most = extremes(norms) if norms.ndim else (float(norms),) * 2
    if least > _TOO_SMALL and most < math.inf:
        return norms
    _, exponent = np.frexp(reduce_array(np.maximum, np.abs(sizes), dims, True))
    norms = reduce_array(np.hypot, np.ldexp(sizes, -exponent), dims, keepdim)
    return np.ldexp(norms, exponent.reshape(norms.shape))


def squared_magnitude(input: Tensor) -> Tensor:
    """`abs(input) ** 2`, without the kink of `abs`."""
    return input.real.square() + input.imag.square() if input.is_complex() else input.square()


def _power_norm(input: Tensor, p: float, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    """The elements are first divided by the dominant one, so that no power overflows."""
    sizes = input.detach().abs()
    top = sizes.amax(dims, True) if p > 0 else sizes.amin(dims, True)
    degenerate = (top == 0) | (top == math.inf)
    scaled = where(degenerate, 1, input / where(degenerate, 1, top))
    if p > 0 and p % 2 == 0:  # A polynomial, whose higher derivatives `abs` would lose at 0.
        powers = squared_magnitude(scaled) ** (p / 2)
    elif p > 2:
        powers = scaled.abs() ** p
    else:
        at_zero = scaled == 0
        powers = where(at_zero, 0, where(at_zero, 1, scaled).abs() ** p)
    result = where(degenerate, top, powers.sum(dims, True) ** (1 / p) * top)
    return result if keepdim else result.squeeze(dims)


def p_norm(name: str, input: Tensor, p: float, dim: Dims | None, keepdim: bool) -> Tensor:
    """`vector_norm`, on behalf of the named operator."""
    if input._data.dtype.char not in "fdFD":
        check_inexact(name, dtype := input.dtype)
        return p_norm(name, input.to(dtype.wide), p, dim, keepdim).to(dtype.to_real())
    if isinstance(p, complex):
        raise RuntimeError(f"{name}: the order must be real, got {p}")
    shape = input._data.shape
    dims = wrap_dims(name, dim, len(shape))
    if p == 2:
        return euclidean_norm(input, dims, keepdim)
    if (p < 0 or p == math.inf) and any(shape[d] == 0 for d in dims):
        raise RuntimeError(f"{name}: an empty dim of shape {shape} has no norm of order {p}")
    if p == 1 or 0 in shape:
        return input.abs().sum(dims, keepdim)
    if p == 0:
        return where(input == 0, input.abs(), 1).sum(dims, keepdim)
    if p in (math.inf, -math.inf):
        return input.abs().amax(dims, keepdim) if p > 0 else input.abs().amin(dims, keepdim)
    return _power_norm(input, float(p), dims, keepdim)


def in_norm_dtype(name: str, input: Tensor, dtype: DType | None) -> Tensor:
    """The input in the `dtype` that a norm was asked for, which may only widen it."""
    if dtype is None:
        return input
    check_inexact(name, input.dtype)
    if dtype.category is not input.dtype.category or dtype.itemsize < input.dtype.itemsize:
        raise RuntimeError(
            f"{name}: dtype {dtype} must be of the same kind as the input's {input.dtype}, and no "
            "narrower; convert with .to() first"
        )
    return input.to(dtype)


@operator(OUT, names="linalg.vector_norm")
@numpy_keywords
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along dimensions, without overflow or underflow.

    Order `inf` is the largest magnitude, `-inf` the smallest, and 0 counts the nonzero elements.
    """
    return p_norm("vector_norm", in_norm_dtype("vector_norm", x, dtype), ord, dim, keepdim)


@operator(METHOD | OUT)
@numpy_keywords
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm of order `p`, or with `"fro"` and `"nuc"` a matrix norm."""
    input = in_norm_dtype("norm", input, dtype)
    if p == "nuc":
        dims = tuple(range(input.ndim)) if dim is None else as_ints("norm", dim)
        nuclear: Tensor = EXPORTS["linalg.matrix_norm"].value(input, p, dims, keepdim)
        return nuclear
    if p is None or p == "fro":
        return p_norm("norm", input, 2, dim, keepdim)
    if isinstance(p, str):
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', got {p!r}")
    return p_norm("norm", input, p, dim, keepdim)


@operator(METHOD)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of order `p` of `input - other`."""
    return p_norm("dist", input - other, p, None, False)


@fused()
def _shortening(norms: Tensor, limit: float) -> Tensor:
    too_long = norms > limit
    # The margin keeps rounding from leaving a slice just above the limit.
    return where(too_long, limit / (where(too_long, norms, 1) + 1e-7), 1)


@operator(METHOD | INPLACE | OUT)
@numpy_keywords
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose norm of order `p` is above `maxnorm`."""
    if isinstance(p, complex) or isinstance(maxnorm, complex) or p <= 0 or maxnorm < 0:
        raise RuntimeError(f"renorm: needs p > 0 and maxnorm >= 0, got {p} and {maxnorm}")
    if (ndim := input._data.ndim) < 2:
        raise RuntimeError(f"renorm: needs at least 2 dimensions, got shape {input._data.shape}")
    dim = wrap_dim("renorm", dim, ndim)
    norms = p_norm("renorm", input, p, (*range(dim), *range(dim + 1, ndim)), True)
    return input * _shortening(norms, maxnorm)
