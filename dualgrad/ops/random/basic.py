"""Uniform and normal numbers, integers and permutations."""

from __future__ import annotations

import functools
import math
import types
from typing import Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator
from dualgrad.core.shapes import as_ints, as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType, Shape
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.native.lanes import lanewise
from dualgrad.native.vector_angles import sin_and_cos_of_turn
from dualgrad.native.vector_math import log, packed
from dualgrad.ops import promotion
from dualgrad.ops.creation.factories import Options, make
from dualgrad.ops.random import counted
from dualgrad.ops.random.draws import Law, draw, integer_limits
from dualgrad.ops.registry import OUT, operator

#: From this many normal singles, vector code is faster than NumPy's ziggurat.
_MANY = 512


def _paired(parts: Array, dtype: DType) -> Array:
    """Complex numbers, from their two parts along the last dimension."""
    return parts.astype(dtype.to_real().numpy, copy=False).view(dtype.numpy)[..., 0]


def uniform_law(source: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """From 0 up to, but without, 1."""
    if dtype.is_complex:
        return _paired(uniform_law(source, (*shape, 2), dtype.to_real()), dtype)
    if dtype.is_half:  # Rounding a wider draw could give 1.
        steps = integer_limits(dtype)[1]
        return source.integers(0, steps, shape) / steps
    return source.random(shape, dtype.numpy)


def _normal_pair(word: Value) -> Value:
    """Box and Muller's two singles, in place of the word. Its top 40 bits reach 7.5 deviations."""
    high, low = (((word >> n) & 0xFFFFF).convert("trunc", "i32") for n in (44, 24))
    uniform = cast(high, "float") * 2.0**-20 + (cast(low, "float") + 0.5) * 2.0**-40
    radius = (-2 * log(uniform)).intrinsic("sqrt")
    parts = sin_and_cos_of_turn((word.convert("trunc", "i32") << 8) | 0x80)
    return packed(*(radius * part for part in parts))


def normal_law(source: np.random.Generator, shape: Shape, dtype: DType) -> Array:
    """With mean 0 and variance 1."""
    if dtype.is_complex:
        return _paired(normal_law(source, (*shape, 2), dtype.to_real()) * math.sqrt(0.5), dtype)
    if dtype is dtypes.float64 or (count := math.prod(shape)) < _MANY:
        return source.standard_normal(shape, dtype.wide.numpy)
    words = source.bit_generator.random_raw((count + 1) // 2).view(np.int64)
    return lanewise(_normal_pair, 60)(words).view(np.float32)[:count].reshape(shape)


def _integer_law(source: np.random.Generator, shape: Shape, _: DType, low: int, high: int) -> Array:
    """NumPy's `integers` takes longer over its arguments than a small draw needs.

    In a narrow range, the remainder of a 64-bit word is uniform to one part in 2 ** 32.
    """
    if high - low > 2**32:
        return source.integers(low, high, shape)
    words = source.bit_generator.random_raw(shape).view(np.int64)
    offsets = lanewise(Value.__mod__, 60)(words, promotion.constant(high - low, words.dtype)._data)
    return offsets + low if low else offsets


def _permutation_law(source: np.random.Generator, shape: Shape, _: DType) -> Array:
    """Along the last dimension."""
    ordered = np.empty(shape, np.int64)
    ordered[...] = np.arange(shape[-1])
    return source.permuted(ordered, axis=-1, out=ordered)


def check_inexact(name: str, dtype: DType) -> None:
    """Refuse to draw fractions in an integer dtype."""
    if not dtype.is_inexact:
        raise NotImplementedError(f"{name} is not defined for {dtype}; use randint")


def _floats(
    name: str, law: Law, shape: Shape, dtype: DType, generator: Generator | None, options: Options
) -> Tensor:
    if options:
        return make(name, lambda d: _floats(name, law, shape, d, generator, {}), dtype, options)
    check_inexact(name, dtype)
    if law is uniform_law and counted.suits(shape, dtype):
        return counted.uniform_singles(name, shape, generator)
    return draw(name, law, shape, dtype, generator)


@operator(OUT)
def rand(
    *sizes: Dims,
    size: Dims | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn uniformly from [0, 1)."""
    shape = as_shape("rand", sizes if size is None else size)
    return _floats("rand", uniform_law, shape, dtypes.get_default_dtype(), generator, options)


@operator(OUT)
def randn(
    *sizes: Dims,
    size: Dims | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn from the normal distribution with mean 0 and variance 1."""
    shape = as_shape("randn", sizes if size is None else size)
    return _floats("randn", normal_law, shape, dtypes.get_default_dtype(), generator, options)


@operator()
def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`rand` with the shape and dtype of a tensor."""
    return _floats("rand_like", uniform_law, input._data.shape, input.dtype, generator, options)


@operator()
def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`randn` with the shape and dtype of a tensor."""
    return _floats("randn_like", normal_law, input._data.shape, input.dtype, generator, options)


def _integers(
    name: str,
    shape: Shape,
    bounds: tuple[object, object],
    generator: Generator | None,
    dtype: DType,
) -> Tensor:
    (low, high), (least, greatest) = as_ints(name, bounds), integer_limits(dtype)
    if low >= high:
        raise RuntimeError(f"{name}: needs low < high, got {low} and {high}")
    if low < least or high - 1 > greatest:
        raise RuntimeError(
            f"{name}: {dtype} cannot hold every integer from {low} to {high - 1}; use a wider dtype"
        )
    return draw(name, _integer_law, shape, dtype, generator, low, high)


@operator(OUT)
def randint(
    low: int = 0,
    high: int | Dims | None = None,
    size: Dims | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers drawn uniformly from `low` up to, but without, `high`. `low` may be left out."""
    if size is None or high is None:
        low, high, size = 0, low, high if size is None else size
    build = functools.partial(
        _integers, "randint", as_shape("randint", size), (low, high), generator
    )
    return make("randint", build, dtypes.int64, options)


@operator()
def randint_like(
    input: Tensor,
    low: int | Tensor = 0,
    high: int | Tensor | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint` with the shape and dtype of a tensor. `low` may be left out."""
    bounds = (0, low) if high is None else (low, high)
    build = functools.partial(_integers, "randint_like", input._data.shape, bounds, generator)
    return make("randint_like", build, input.dtype, options)


@operator(names="Tensor.random_")
def random_(
    input: Tensor,
    from_: int | None = None,
    to: int | types.EllipsisType | None = ...,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with integers from `from_` up to, but without, `to`. One argument is `to`.

    With none, or with `to=None`, they reach as high as the dtype can count.
    """
    low, high = (0, from_) if to is ... else (from_ or 0, to)
    bounds = low, integer_limits(input.dtype)[1] + 1 if high is None else high
    return input.copy_(_integers("random_", input._data.shape, bounds, generator, input.dtype))


@operator(OUT)
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    shape = as_shape("randperm", n)

    def build(dtype: DType) -> Tensor:
        if n - 1 > integer_limits(dtype)[1]:
            raise RuntimeError(f"randperm: {dtype} cannot count to {n - 1}; use a wider dtype")
        return draw("randperm", _permutation_law, shape, dtype, generator)

    return make("randperm", build, dtypes.int64, options)
