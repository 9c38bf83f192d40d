"""Views of a part of a tensor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from operator import index as as_integer
from typing import Any

from dualgrad.core.devices import memory_format
from dualgrad.core.shapes import as_ints, wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, Shape
from dualgrad.native.copies import copy_into, zeros
from dualgrad.ops.families import Reindexing, View
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.registry import COPY, METHOD, operator, primitive

#: Integers, slices and None for NumPy, closed by an Ellipsis so that the result is an array.
Key = tuple[Any, ...]
ALL = slice(None)


@primitive(View(lambda size, key: ((ALL, *key),)))
def subscript(input: Array, key: Key) -> Array:
    """Basic indexing, with a key that is known to be in range."""
    return input[key]


@primitive(Reindexing(lambda size, shape, key: ((size, *shape), (ALL, *key))))
def embed(input: Array, shape: Shape, key: Key) -> Array:
    """Zeros of the given shape, with `input` at `key`: the adjoint of `subscript`."""
    result = zeros(shape, input.dtype)
    copy_into(result[key], input)
    return result


def along(dim: int, index: int | slice) -> Key:
    """The key that indexes one dimension."""
    return (*(ALL,) * dim, index, ...)


def existing_dim(name: str, input: Tensor, dim: int, error: type[Exception] = RuntimeError) -> int:
    """Like `wrap_dim`, for operators that make no sense on a 0-d tensor."""
    if not input._data.ndim:
        raise error(f"{name}: a 0-d tensor has no dimension to work along; unsqueeze it first")
    return wrap_dim(name, dim, input._data.ndim)


def check_position(name: str, index: int, size: int, dim: int) -> None:
    """Refuse an index outside a dimension."""
    if not -size <= index < size:
        raise IndexError(f"{name}: index {index} is out of range for dim {dim} of size {size}")


@operator(METHOD | COPY)
@numpy_keywords
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at one index, without that dimension."""
    dim = existing_dim("select", input, dim, IndexError)
    check_position("select", index := int(index), input.shape[dim], dim)
    return subscript(input, along(dim, index))


@operator(METHOD | COPY)
@numpy_keywords
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """`length` consecutive slices along a dimension."""
    dim = existing_dim("narrow", input, dim)
    size, first = input._data.shape[dim], int(start)
    if not -size <= first <= size:
        raise IndexError(f"narrow: start {first} is out of range for dim {dim} of size {size}")
    first += size if first < 0 else 0
    if not 0 <= length <= size - first:
        raise RuntimeError(f"narrow: {length} slices from {first} do not fit in size {size}")
    return subscript(input, along(dim, slice(first, first + length)))


@operator(names="Tensor.narrow_copy")
@numpy_keywords
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A contiguous copy of `length` consecutive slices along a dimension."""
    return narrow(input, dim, start, length).clone(memory_format=memory_format.contiguous_format)


def _keys(dim: int, cuts: Iterable[int | None]) -> list[Key]:
    return [along(dim, slice(*pair)) for pair in itertools.pairwise(cuts)]


def _between(input: Tensor, dim: int, cuts: Iterable[int | None]) -> tuple[Tensor, ...]:
    return tuple([subscript(input, key) for key in _keys(dim, cuts)])


_few_keys = functools.lru_cache(256)(_keys)


def _in_parts_of(input: Tensor, dim: int, size: int) -> tuple[Tensor, ...]:
    cuts = range(0, (input._data.shape[dim] or 1) + size, size)
    keys = _few_keys(dim, cuts) if len(cuts) <= 16 else _keys(dim, cuts)
    return tuple([subscript(input, key) for key in keys])


@operator(COPY)
@numpy_keywords
def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Consecutive parts along a dimension: of one size, but for the last, or of given sizes."""
    dim = existing_dim("split", tensor, dim)
    total, sizes = tensor._data.shape[dim], as_ints("split", split_size_or_sections)
    if not isinstance(split_size_or_sections, (list, tuple)) and sizes[0] > 0:
        return _in_parts_of(tensor, dim, sizes[0])
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: sizes {sizes} must be non-negative and add up to {total}")
    return _between(tensor, dim, itertools.accumulate(sizes, initial=0))


@operator(METHOD, names="unsafe_split Tensor.split")
@numpy_keywords
def split_method(input: Tensor, split_size: Dims, dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive parts along a dimension: of one size, but for the last, or of given sizes."""
    return split(input, split_size, dim)


@operator(METHOD, names="unsafe_split_with_sizes")
@operator(METHOD | COPY)
@numpy_keywords
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive parts of the given sizes along a dimension."""
    return split(input, as_ints("split_with_sizes", split_sizes), dim)


@operator(METHOD, names="chunk unsafe_chunk")
@numpy_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` parts of equal size along a dimension; the last may be shorter."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: chunks must be positive, got {chunks}")
    dim = existing_dim("chunk", input, dim)
    size = -(-input._data.shape[dim] // as_integer(chunks))
    return _in_parts_of(input, dim, size) if size else split(input, [0] * chunks, dim)


@operator(METHOD | COPY)
@numpy_keywords
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """All slices along a dimension."""
    dim = existing_dim("unbind", input, dim, IndexError)
    before = (ALL,) * dim
    return tuple([subscript(input, (*before, i, ...)) for i in range(input._data.shape[dim])])


@operator(METHOD)
@numpy_keywords
def tensor_split(
    input: Tensor,
    indices_or_sections: Dims | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
) -> tuple[Tensor, ...]:
    """A number of nearly equal parts along a dimension, or the parts between given indices."""
    dim = existing_dim("tensor_split", input, dim)
    given = next((x for x in (indices, sections) if x is not None), indices_or_sections)
    if isinstance(given, Tensor):
        if given.ndim > 1 or given.dtype.is_inexact:
            raise RuntimeError(
                f"tensor_split: expected an integer or a vector of them, got {given.dtype} "
                f"of shape {given._data.shape}"
            )
        given = given.tolist()
    if isinstance(given, Sequence):
        return _between(input, dim, (0, *as_ints("tensor_split", given), None))
    (count,) = as_ints("tensor_split", given)
    if count <= 0:
        raise RuntimeError(f"tensor_split: the number of parts must be positive, got {count}")
    size, longer = divmod(input._data.shape[dim], count)
    return _between(input, dim, [i * size + min(i, longer) for i in range(count + 1)])


def _splitting(name: str, least_ndim: int, dim: int, doc: str) -> Callable[..., tuple[Tensor, ...]]:
    def function(input: Tensor, indices_or_sections: Dims) -> tuple[Tensor, ...]:
        shape, given = input._data.shape, indices_or_sections
        if len(shape) < least_ndim:
            raise RuntimeError(f"{name}: needs at least {least_ndim} dimensions, got shape {shape}")
        axis = min(dim, len(shape) - 1)
        if not isinstance(given, Sequence) and (given <= 0 or shape[axis] % given):
            raise RuntimeError(
                f"{name}: size {shape[axis]} does not divide into {given} equal parts; "
                "tensor_split allows unequal ones"
            )
        return tensor_split(input, given, axis)

    function.__doc__ = f"Equal parts, or those between given indices, along {doc}."
    return operator(METHOD, names=name)(function)


vsplit = _splitting("vsplit", 2, 0, "the first dimension")
hsplit = _splitting("hsplit", 1, 1, "the second dimension, or a vector's only one")
dsplit = _splitting("dsplit", 3, 2, "the third dimension")
