"""Uniform and normal numbers, integers and permutations."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.shapes import as_ints, as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType, Operand, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import Options, make
from dualgrad.ops.families import RANDOM
from dualgrad.ops.registry import OUT, operator, primitive
from dualgrad.ops.shape.views import view_as_complex


@primitive(RANDOM)
def _rand(shape: Shape, dtype: DType, generator: Generator) -> Array:
    if dtype.is_half:  # Rounding a wider draw could give 1.
        steps = integer_limits(dtype)[1]
        return (generator.numpy.integers(0, steps, shape) / steps).astype(dtype.numpy)
    return generator.numpy.random(shape, dtype.numpy)


@primitive(RANDOM)
def _randn(shape: Shape, dtype: DType, generator: Generator) -> Array:
    drawn = np.promote_types(dtype.numpy, np.float32)
    return generator.numpy.standard_normal(shape, drawn).astype(dtype.numpy, copy=False)


@primitive(RANDOM)
def _randint(shape: Shape, low: int, high: int, generator: Generator) -> Array:
    return generator.numpy.integers(low, high, shape, np.int64)


@primitive(RANDOM)
def _randperm(shape: Shape, generator: Generator) -> Array:
    """A permutation along the last dimension."""
    ordered = np.broadcast_to(np.arange(shape[-1], dtype=np.int64), shape)
    return generator.numpy.permuted(ordered, axis=-1)


def _floats(
    draw: Callable[..., Tensor], shape: Shape, generator: Generator | None, options: Options
) -> Tensor:
    def build(dtype: DType) -> Tensor:
        if not dtype.is_inexact:
            raise NotImplementedError(f"{name} is not defined for {dtype}; use randint")
        check_fits(name, shape, dtype)
        source = generator or default_generator
        if not dtype.is_complex:
            return draw(shape, dtype, source)
        parts = draw((*shape, 2), dtype.to_real(), source)
        return view_as_complex(parts * math.sqrt(0.5) if draw is _randn else parts).clone()

    name = draw.__name__.lstrip("_")
    return make(name, build, dtypes.get_default_dtype(), options)


@operator(OUT)
def rand(
    *sizes: Dims,
    size: Dims | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn uniformly from [0, 1)."""
    return _floats(_rand, as_shape("rand", sizes if size is None else size), generator, options)


@operator(OUT)
def randn(
    *sizes: Dims,
    size: Dims | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Numbers drawn from the normal distribution with mean 0 and variance 1."""
    return _floats(_randn, as_shape("randn", sizes if size is None else size), generator, options)


def _like(input: Tensor, options: Options) -> Options:
    return {**options, "dtype": options.get("dtype") or input.dtype}


@operator()
def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`rand` with the shape and dtype of a tensor."""
    return _floats(_rand, input._data.shape, generator, _like(input, options))


@operator()
def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """`randn` with the shape and dtype of a tensor."""
    return _floats(_randn, input._data.shape, generator, _like(input, options))


@functools.cache
def integer_limits(dtype: DType) -> tuple[int, int]:
    """The ends of the run of integers that a dtype holds exactly."""
    if dtype.is_inexact:
        return -(top := 2 ** (dtypes.limits(dtype.numpy).nmant + 1)), top
    return (0, 1) if dtype is dtypes.bool_ else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)


def _integers(
    name: str, shape: Shape, bounds: Any, generator: Generator | None, options: Options
) -> Tensor:
    low, high = as_ints(name, bounds)
    if low >= high:
        raise RuntimeError(f"{name}: needs low < high, got {low} and {high}")

    def build(dtype: DType) -> Tensor:
        least, greatest = integer_limits(dtype)
        if low < least or high - 1 > greatest:
            raise RuntimeError(
                f"{name}: {dtype} cannot hold every integer from {low} to {high - 1}; "
                "use a wider dtype"
            )
        check_fits(name, shape, dtypes.int64)
        return _randint(shape, low, high, generator or default_generator).to(dtype)

    return make(name, build, dtypes.int64, options)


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
    return _integers("randint", as_shape("randint", size), (low, high), generator, options)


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
    return _integers("randint_like", input._data.shape, bounds, generator, _like(input, options))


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
    return input.copy_(_integers("random_", input.shape, bounds, generator, _like(input, {})))


@operator(OUT)
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    shape = as_shape("randperm", n)

    def build(dtype: DType) -> Tensor:
        check_fits("randperm", shape, dtypes.int64)
        if n - 1 > integer_limits(dtype)[1]:
            raise RuntimeError(f"randperm: {dtype} cannot count to {n - 1}; use a wider dtype")
        return _randperm(shape, generator or default_generator).to(dtype)

    return make("randperm", build, dtypes.int64, options)


def unit_doubles(shape: Shape, generator: Generator | None) -> Tensor:
    """Uniform draws to make others from. Single precision would cut off tails below 6e-8."""
    check_fits("rand", shape, dtypes.float64)
    return _rand(tuple(shape), dtypes.float64, generator or default_generator)


def with_zero_slope(draw: Tensor, *parameters: Operand) -> Tensor:
    """A draw that stays on the tape of its parameters, though their gradients are zero."""
    for parameter in parameters:
        if isinstance(parameter, Tensor) and parameter.requires_grad:
            draw = draw.where(promotion.convert(True, dtypes.bool_), parameter.to(draw.dtype))
    return draw


def check_floats(name: str, *tensors: Tensor) -> None:
    """Refuse integers and complex numbers."""
    for x in tensors:
        if not x.dtype.is_floating_point:
            raise NotImplementedError(f"{name} is not defined for {x.dtype}; convert with .float()")
