"""Products of matrices and vectors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Scalar, Shape
from dualgrad.native.products import product_of
from dualgrad.ops import promotion
from dualgrad.ops.creation.tables import table
from dualgrad.ops.families import BROADCASTING, Shortcut
from dualgrad.ops.indexing.gather import common_shape, take_along
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import ELEMENTWISE, METHOD, OUT, operator, primitive
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.splitting import ALL, subscript
from dualgrad.ops.shape.views import _reshape


def _product(input: Array, other: Array) -> Array:
    result: Array | None = product_of(dtype := input.dtype)(input, other)
    if result is not None:
        return result
    if input.ndim > other.ndim == 2:
        rows = _product(input.reshape(shapes.as_matrix(input.shape)), other)
        return rows.reshape(*input.shape[:-1], other.shape[1])
    if dtype in dtypes.WIDER:  # BLAS has no half precision, and NumPy's own loop is slow.
        wide = dtypes.WIDER[dtype]
        return _product(input.astype(wide), other.astype(wide)).astype(dtype)
    # NumPy does not send an outer product to BLAS.
    return input * other if input.shape[-1] == 1 else input @ other


@primitive(BROADCASTING)
def _matmul(input: Array, other: Array) -> Array:
    """Both operands have at least two dimensions."""
    return _product(input, other)


@primitive(BROADCASTING)
def matmul_transposed(input: Array, other: Array) -> Array:
    """`input @ other.mT`. It saves a layer one step, and its weight's gradient a transposition."""
    return _product(input, other.mT)


@primitive(Shortcut(lambda input, weight, bias: matmul_transposed(input, weight) + bias))
def affine(input: Array, weight: Array, bias: Array) -> Array:
    """`input @ weight.T + bias`, for a matrix of weights and a vector of biases."""
    result: Array | None = product_of(input.dtype)(input, weight.T, bias)
    if result is not None:
        return result
    wide = dtypes.WIDER.get(input.dtype, input.dtype)
    total = _product(input, weight.T).astype(wide, copy=False) + bias.astype(wide, copy=False)
    return total.astype(input.dtype, copy=False)


def _times_column(input: Tensor, vector: Tensor) -> Tensor:
    shape = input._data.shape
    rows = input.reshape(shapes.as_matrix(shape))
    return _reshape(_matmul(rows, subscript(vector, (ALL, None, ...))), shape[:-1])


@primitive(Shortcut(_times_column))
def _matvec(input: Array, vector: Array) -> Array:
    """Sums over the last dimension of `input`."""
    if input.ndim <= 2 and input.dtype.char in "fd" and vector.size > 1:
        return input @ vector
    return _product(np.atleast_2d(input), vector[:, None]).reshape(input.shape[:-1])


@operator(METHOD | OUT, names="matmul linalg.matmul", symbol="matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast; a vector is a row or a column, as fits."""
    if not (isinstance(input, Tensor) and isinstance(other, Tensor)):
        input, other = promotion.promote("matmul", input, other)
    left, right = input._data.shape, other._data.shape
    if not (left and right) or left[-1] != right[-min(len(right), 2)]:
        raise RuntimeError(
            f"matmul: shapes {left} and {right} cannot be multiplied; the first needs as many "
            "columns as the second has rows, so one may have to be transposed"
        )
    promotion.same_dtype("matmul", input, other)
    if len(right) == 1:
        return _matvec(input, other)
    if len(left) == 1:
        return _matmul(subscript(input, (None, ...)), other).squeeze(-2)
    if len(right) > 2:
        shapes.broadcast("matmul", left[:-2], right[:-2])
    elif len(left) > 2:  # One large product is faster than many, in the gradient too.
        rows = input.reshape(math.prod(left[:-1]), left[-1])
        return _matmul(rows, other).reshape(*left[:-1], right[-1])
    return _matmul(input, other)


_rank_of = attrgetter("_data.ndim")


def _check_ranks(name: str, tensors: Sequence[Tensor], *ranks: int) -> None:
    if tuple(map(_rank_of, tensors)) != ranks:
        raise RuntimeError(
            f"{name}: expected {' and '.join(map(str, ranks))} dimensions, got shapes "
            f"{' and '.join(str(x._data.shape) for x in tensors)}; reshape the operands"
        )


def _fixed_product(name: str, input: Tensor, other: Tensor, *ranks: int) -> Tensor:
    """`matmul` for operands of the given ranks, with no broadcasting."""
    _check_ranks(name, (input, other), *ranks)
    left, right = input._data.shape, other._data.shape
    if left[:-2] != right[:-2] or left[-1] != right[-min(len(right), 2)]:
        raise RuntimeError(
            f"{name}: shapes {left} and {right} cannot be multiplied; the first needs as many "
            "columns as the second has rows, and batches must be of one size"
        )
    promotion.same_dtype(name, input, other)
    return (_matmul if len(right) > 1 else _matvec)(input, other)


@operator(METHOD | OUT)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _fixed_product("mm", input, mat2, 2, 2)


@operator(METHOD | OUT)
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    return _fixed_product("bmm", input, mat2, 3, 3)


@operator(METHOD | OUT)
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _fixed_product("mv", input, vec, 2, 1)


@operator(METHOD | OUT)
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements. Neither is conjugated."""
    return _fixed_product("dot", input, tensor, 1, 1)


@operator(METHOD | OUT)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, which conjugates the first."""
    return _fixed_product("vdot", input.conj(), other, 1, 1)


@operator(OUT, names="linalg.vecdot")
@numpy_keywords
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Inner products along a dimension, which conjugate `x`. The operands broadcast."""
    promotion.same_dtype("linalg.vecdot", x, y)
    ndim = len(common_shape("linalg.vecdot", x._data.shape, y._data.shape))
    return (x.conj() * y).sum(shapes.wrap_dim("linalg.vecdot", dim, ndim))


@operator(METHOD | OUT, names="outer ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    _check_ranks("outer", (input, vec2), 1, 1)
    return subscript(input, (ALL, None, ...)) * vec2


def _scaled(name: str, input: Tensor, factor: Scalar) -> Tensor:
    if factor == 1:
        return input
    if not input.dtype.is_inexact:
        factor = bool(factor) if input.dtype is dtypes.bool_ else int(factor.real)
    elif isinstance(factor, complex) and not input.dtype.is_complex:
        raise RuntimeError(f"{name}: {factor} cannot scale {input.dtype}; pass a real factor")
    return input * factor


def _accumulate(name: str, input: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """`beta * input + alpha * product`. If `beta` is 0, even a NaN in `input` is ignored."""
    promotion.same_dtype(name, input, product)
    have, want = input._data.shape, product._data.shape
    if have != want and common_shape(name, have, want) != want:
        raise RuntimeError(
            f"{name}: input of shape {have} does not broadcast to the product's {want}"
        )
    product = _scaled(name, product, alpha)
    if beta == 0:
        return where(promotion.constant(False, dtypes.bool_.numpy), input, product)
    return _scaled(name, input, beta) + product


@operator(ELEMENTWISE)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, for two matrices."""
    return _accumulate("addmm", input, _fixed_product("addmm", mat1, mat2, 2, 2), beta, alpha)


@operator(ELEMENTWISE)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`, for a matrix and a vector."""
    return _accumulate("addmv", input, _fixed_product("addmv", mat, vec, 2, 1), beta, alpha)


@operator(ELEMENTWISE)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`, for two batches of matrices."""
    product = _fixed_product("baddbmm", batch1, batch2, 3, 3)
    return _accumulate("baddbmm", input, product, beta, alpha)


@operator(ELEMENTWISE)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2).sum(0)`, for two batches of matrices."""
    _check_ranks("addbmm", (batch1, batch2), 3, 3)
    (count, rows, inner), right = batch1._data.shape, batch2._data.shape
    if (count, inner) != right[:2]:
        raise RuntimeError(
            f"addbmm: expected shapes (b, n, k) and (b, k, m), got {batch1._data.shape} and {right}"
        )
    promotion.same_dtype("addbmm", batch1, batch2)
    beside = _reshape(batch1.transpose(0, 1).contiguous(), (rows, count * inner))
    product = _matmul(beside, batch2.reshape(count * inner, right[2]))
    return _accumulate("addbmm", input, product, beta, alpha)


@operator(ELEMENTWISE)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    _check_ranks("addr", (vec1, vec2), 1, 1)
    input, vec1, vec2 = promotion.promote("addr", input, vec1, vec2)
    if not input.dtype.is_inexact and not (isinstance(beta, int) and isinstance(alpha, int)):
        raise RuntimeError(f"addr: {input.dtype} needs integer factors, got {beta} and {alpha}")
    return _accumulate("addr", input, outer(vec1, vec2), beta, alpha)


@functools.lru_cache(256)
def _interleaved(left: Shape, right: Shape) -> tuple[Shape, Shape, Shape]:
    """Two shapes spread out so that their dimensions alternate, and the shape of the blocks."""
    ndim = max(len(left), len(right))
    left, right = ((1,) * (ndim - len(shape)) + shape for shape in (left, right))
    return (
        tuple([n for size in left for n in (size, 1)]),
        tuple([n for size in right for n in (1, size)]),
        tuple([m * n for m, n in zip(left, right, strict=True)]),
    )


@operator(METHOD | OUT)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `x * other` for each element `x` of `input`."""
    left, right, shape = _interleaved(input._data.shape, other._data.shape)
    return (_reshape(input, left) * _reshape(other, right)).reshape(shape)


@table
def _cyclic(dim: int, ndim: int) -> Array:
    """The index that picks the next of three coordinates."""
    return np.array([1, 2, 0], np.int64).reshape(shapes.resized((1,) * ndim, dim, 3))


@operator(OUT, names="linalg.cross")
@numpy_keywords
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of vectors of length 3 along a dimension. The others broadcast."""
    dim = shapes.wrap_dim("cross", dim, input.ndim)
    left, right = input._data.shape, other._data.shape
    if len(left) != len(right) or not left or left[dim] != 3 or right[dim] != 3:
        raise RuntimeError(
            f"cross: the operands need the same number of dimensions and size 3 at dim {dim}, "
            f"got shapes {left} and {right}"
        )
    promotion.same_dtype("cross", input, other)
    common_shape("cross", left, right)
    turn = _cyclic(dim, len(left))
    turned = input * take_along(other, turn, dim) - take_along(input, turn, dim) * other
    return take_along(turned, turn, dim)


@operator(METHOD | OUT)
@numpy_keywords
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension of size 3."""
    if dim is None:
        shape = input._data.shape
        dim = shape.index(3) if 3 in shape else -1
    return linalg_cross(input, other, dim=dim)


@operator(names="linalg.diagonal")
def linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`diagonal`, by default of the last two dimensions."""
    return A.diagonal(offset, dim1, dim2)


@operator(names="linalg.vander")
def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to `N - 1` of each element, in a new last dimension. `N` makes it square."""
    column = (x if x.ndim else x.reshape(1)).unsqueeze(-1)
    count = column.shape[-2] if N is None else N
    if count < 1:
        raise RuntimeError(f"linalg.vander: N must be positive, got {count}")
    powers = column.expand(*column.shape[:-1], count - 1).cumprod(-1)
    return cat([powers.new_ones(column.shape), powers], -1)
