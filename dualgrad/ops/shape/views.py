"""Views that keep every element: reshaping, permuting and broadcasting."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints, wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor, physical
from dualgrad.core.types import Array, Dims, DType, Shape
from dualgrad.native.copies import SMALL, copied
from dualgrad.ops.families import View
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import COPY, METHOD, attribute, operator, primitive
from dualgrad.ops.shape.bits import reinterpret


@operator(METHOD | COPY)
@primitive(View(), differentiable=False)
def detach(input: Array) -> Array:
    """The same memory with no history: a constant to every kind of derivative."""
    return input


def _fits(array: Array, shape: Shape) -> bool:
    """Whether the strides allow a view of this shape."""
    try:
        array.reshape(shape, copy=False)
    except ValueError:
        return False
    return True


@primitive(View(lambda size, shape: ((size, *shape),), inverse=np.reshape))
def _reshape(input: Array, shape: Shape) -> Array:
    return (input if input.size < SMALL or _fits(input, shape) else copied(input)).reshape(shape)


@primitive(View(lambda size, order: ((0, *[dim + 1 for dim in order]),)))
def _permute(input: Array, order: tuple[int, ...]) -> Array:
    return input.transpose(order)


@functools.lru_cache(1024)
def _repeating(shape: Shape, strides: Shape) -> Shape:
    return tuple([0 if size == 1 else step for size, step in zip(shape, strides, strict=True)])


@primitive(View(lambda size, shape: ((size, *shape),)))
def _expand(input: Array, shape: Shape) -> Array:
    """Repeat along the dimensions of size 1. The number of dimensions stays."""
    strides = _repeating(input.shape, input.strides)
    if input.flags.c_contiguous and input.size:  # Five times faster than `as_strided`.
        return np.ndarray(shape, input.dtype, input, 0, strides)
    return dtypes.as_strided(input, shape, strides)


def _pairs_of(numbers: Array, shape: Shape = ()) -> Array:
    return numbers[..., None].view(dtypes.real_part(numbers).dtype)


@primitive(View())
def _view_as_real(input: Array) -> Array:
    return _pairs_of(input)


@primitive(View(inverse=_pairs_of))
def _view_as_complex(input: Array) -> Array:
    pairs = input if input.strides[-1] == input.itemsize else input.copy()
    return pairs.view(dtypes.BY_NAME[f"complex{16 * input.itemsize}"].numpy)[..., 0]


def _resolve(name: str, old: Shape, sizes: Any) -> Shape:
    """Fill in a size of -1."""
    return _filled_in(name, old, as_ints(name, sizes))


@functools.lru_cache(1024)
def _filled_in(name: str, old: Shape, sizes: Shape) -> Shape:
    shape, count, known = sizes, math.prod(old), -math.prod(sizes)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple([count // known if size == -1 else size for size in shape])
    if math.prod(shape) != count or (shape and min(shape) < 0):
        raise RuntimeError(
            f"{name}: cannot arrange the {count} elements of shape {old} as "
            f"{sizes}; the sizes must multiply to {count}, and one may be -1"
        )
    return shape


def standalone(view: Tensor) -> Tensor:
    """A view of a tensor that nothing else refers to, as a tensor in its own right."""
    view._view = None
    return view


def _can_view(input: Tensor, shape: Shape) -> bool:
    array = input._data if type(input._data) is np.ndarray else physical(input)._data
    return array.flags.c_contiguous or _fits(
        array, (*array.shape[: array.ndim - input.ndim], *shape)
    )


@operator(METHOD)
def reshape(input: Tensor, *sizes: Dims, shape: Dims | None = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow it, else a copy."""
    given = as_ints("reshape", sizes if shape is None else shape)
    return _reshaped(input, _filled_in("reshape", input._data.shape, given))


def _reshaped(input: Tensor, shape: Shape) -> Tensor:
    if _can_view(input, shape):
        return _reshape(input, shape)
    return standalone(_reshape(input.contiguous(), shape))


def _view_as_dtype(input: Tensor, dtype: DType) -> Tensor:
    """Derivatives flow where the numbers stay the same, and are only paired up or parted."""
    bits = reinterpret(input, dtype)
    if dtype.to_real() is not input.dtype.to_real():
        return bits
    if dtype.is_complex > input.dtype.is_complex:
        return _view_as_complex(_reshape(input, (*bits.shape, 2)))
    return _reshape(input if dtype is input.dtype else _view_as_real(input), bits._data.shape)


@operator(COPY, names="Tensor.view")
def view(
    input: Tensor, *sizes: Dims | DType, size: Dims | None = None, dtype: DType | None = None
) -> Tensor:
    """The same memory in another shape, or with its bytes read as another dtype."""
    if sizes and isinstance(sizes[0], DType):
        dtype = sizes[0]
    if dtype is not None:
        return _view_as_dtype(input, dtype)
    shape = _resolve("view", input._data.shape, sizes if size is None else size)
    if not _can_view(input, shape):
        raise RuntimeError(
            f"view: shape {input._data.shape} with strides {input.stride()} cannot be viewed as "
            f"{shape}; use reshape(), which copies when it has to"
        )
    return _reshape(input, shape)


@operator(names="Tensor.view_as")
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """The same memory in the shape of another tensor."""
    return view(input, other._data.shape)


@operator(names="Tensor.reshape_as")
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """The same elements in the shape of another tensor."""
    return reshape(input, other._data.shape)


@operator(METHOD)
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
    dense = input.contiguous()
    flat = _reshape(dense, (input.numel(),))
    return flat if dense is input else standalone(flat)


@operator(METHOD)
@numpy_keywords
def unflatten(input: Tensor, dim: int, sizes: Dims) -> Tensor:
    """Split one dimension into several. One size may be -1."""
    shape, dim = input._data.shape, wrap_dim("unflatten", dim, input.ndim)
    if not (parts := _resolve("unflatten", shape[dim : dim + 1], sizes)):
        raise RuntimeError("unflatten: needs at least one size, got none")
    return _reshape(input, (*shape[:dim], *parts, *shape[dim + 1 :]))


@operator(METHOD)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a range of dimensions into one."""
    shape = input._data.shape
    start, end = (
        wrap_dim("flatten", start_dim, len(shape)),
        wrap_dim("flatten", end_dim, len(shape)),
    )
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if start == end and shape:
        return input
    return _reshaped(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@operator(METHOD | COPY)
@numpy_keywords
def squeeze(input: Tensor, dim: Dims | None = None, *more: int) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among the given ones."""
    given = None if dim is None else as_ints("squeeze", (dim, *more) if more else dim)
    return _reshape(input, _squeezed(input._data.shape, given))


@functools.lru_cache(1024)
def _squeezed(shape: Shape, given: Shape | None) -> Shape:
    dims = () if given == () else wrap_dims("squeeze", given, len(shape))
    return tuple([n for d, n in enumerate(shape) if n != 1 or d not in dims])


@operator(METHOD | COPY)
@numpy_keywords
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    shape = input._data.shape
    dim = wrap_dim("unsqueeze", dim, len(shape) + 1)
    return _reshape(input, (*shape[:dim], 1, *shape[dim:]))


@operator(METHOD | COPY)
def permute(input: Tensor, *order: Dims, dims: Dims | None = None) -> Tensor:
    """Reorder the dimensions."""
    given = as_ints("permute", order if dims is None else dims)
    return _permute(input, _permutation(given, input._data.ndim))


@functools.lru_cache(256)
def _permutation(given: Shape, ndim: int) -> Shape:
    wrapped = tuple([wrap_dim("permute", dim, ndim) for dim in given])
    if sorted(wrapped) != list(range(ndim)):
        raise RuntimeError(f"permute: {given} must name each of the {ndim} dimensions once")
    return wrapped


@operator(METHOD | COPY)
@operator(METHOD, names="swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    order = list(range(input._data.ndim))
    a, b = wrap_dim("transpose", dim0, len(order)), wrap_dim("transpose", dim1, len(order))
    if order:
        order[a], order[b] = b, a
    return _permute(input, tuple(order))


@operator(METHOD)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swap two dimensions, under NumPy's name."""
    return transpose(input, axis0, axis1)


@operator(METHOD, names="movedim moveaxis")
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """Move dimensions to new places, and keep the others in order."""
    given = as_ints("movedim", source), as_ints("movedim", destination)
    return _permute(input, _moved_order(*given, input._data.ndim))


@functools.lru_cache(256)
def _moved_order(source: Shape, destination: Shape, ndim: int) -> Shape:
    sources, places = ([wrap_dim("movedim", d, ndim) for d in x] for x in (source, destination))
    if not len(sources) == len(set(sources)) == len(places) == len(set(places)):
        raise RuntimeError(
            f"movedim: source {source} and destination {destination} must list the same number "
            "of dimensions, each once"
        )
    order = [dim for dim in range(ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return tuple(order[:ndim])


@operator(METHOD | COPY)
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix; vectors and scalars stay as they are."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got {input.ndim}; use mT or permute")
    return reversed_dims(input)


@attribute("T")
def reversed_dims(input: Tensor) -> Tensor:
    """The dimensions in reverse order."""
    return _permute(input, tuple(range(input._data.ndim - 1, -1, -1)))


@attribute("mT")
def matrix_transpose(input: Tensor) -> Tensor:
    """The transpose of each matrix in the last two dimensions."""
    ndim = input._data.ndim
    if ndim == 1:
        raise RuntimeError("mT: a vector has no matrix transpose; unsqueeze it first")
    return _permute(input, (*range(ndim - 2), ndim - 1, ndim - 2) if ndim else ())


@attribute("mH")
@operator(METHOD)
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix in the last two dimensions."""
    return matrix_transpose(input).conj()


@attribute("H")
def hermitian(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, got shape {input._data.shape}; use mH")
    return adjoint(input)


@operator(COPY, names="Tensor.expand")
def expand(input: Tensor, *sizes: Dims, size: Dims | None = None) -> Tensor:
    """Repeat along new leading dimensions and those of size 1, without copying. -1 keeps a size."""
    old = input._data.shape
    padded, shape = _expansion(old, as_ints("expand", sizes if size is None else size))
    return _expand(input if len(old) == len(shape) else _reshape(input, padded), shape)


@functools.lru_cache(1024)
def _expansion(old: Shape, wanted: Shape) -> tuple[Shape, Shape]:
    """The old shape with as many dimensions as the new one, and the new one."""
    extra = len(wanted) - len(old)
    padded = (1,) * extra + old
    shape = tuple([padded[d] if n == -1 and d >= extra else n for d, n in enumerate(wanted)])
    if extra < 0 or any(n < 0 or have not in (1, n) for have, n in zip(padded, shape, strict=True)):
        raise RuntimeError(
            f"expand: shape {old} cannot be expanded to {wanted}; only sizes of 1 can grow, "
            "and new dimensions go in front"
        )
    return padded, shape


@operator(COPY)
def view_as_real(input: Tensor) -> Tensor:
    """Complex numbers as pairs of real and imaginary parts, along a new last dimension."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"view_as_real: expected a complex tensor, got {input.dtype}")
    return _view_as_real(input)


@operator(COPY)
def view_as_complex(input: Tensor) -> Tensor:
    """Pairs along the last dimension as complex numbers."""
    if input._data.dtype.kind != "f" or input._data.shape[-1:] != (2,):
        raise RuntimeError(
            "view_as_complex: expected float16, float32 or float64 with a last dimension of 2, "
            f"got {input.dtype} of shape {input._data.shape}"
        )
    if input._data.strides[-1] != input._data.dtype.itemsize and input.numel():
        raise RuntimeError("view_as_complex: the pairs must lie side by side; call contiguous()")
    return _view_as_complex(input)


@attribute("real", lambda input, value: input.real.copy_(value))
@operator()
def real(input: Tensor) -> Tensor:
    """The real part, as a view."""
    return _view_as_real(input)[..., 0] if input.dtype.is_complex else input


@attribute("imag", lambda input, value: input.imag.copy_(value))
@operator()
def imag(input: Tensor) -> Tensor:
    """The imaginary part of a complex tensor, as a view."""
    if not input.dtype.is_complex:
        raise RuntimeError(f"imag: expected a complex tensor, got {input.dtype}")
    return _view_as_real(input)[..., 1]
