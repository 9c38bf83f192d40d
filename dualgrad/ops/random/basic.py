"""Uniform and normal numbers, integers and permutations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType, Shape
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.creation.factories import Options, make
from dualgrad.ops.families import RANDOM
from dualgrad.ops.registry import METHOD, OUT, operator, primitive
from dualgrad.ops.shape.views import view_as_complex


@primitive(RANDOM)
def _rand(shape: Shape, dtype: DType, generator: Generator) -> Array:
    if dtype is dtypes.float16:  # Rounding a wider draw could give 1.
        return (generator.numpy.integers(0, 2048, shape) / 2048).astype(np.float16)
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
    if not isinstance(high, int | np.integer) or low >= high:
        raise RuntimeError(f"randint: needs integers with low < high, got {low} and {high}")
    shape, source = as_shape("randint", size), generator or default_generator
    return make(
        "randint", lambda d: _randint(shape, low, high, source).to(d), dtypes.int64, options
    )


@operator(OUT)
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    shape, source = as_shape("randperm", n), generator or default_generator
    return make("randperm", lambda dtype: _randperm(shape, source).to(dtype), dtypes.int64, options)


@operator(names="Tensor.uniform_")
def uniform_(
    input: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn uniformly from [a, b)."""
    if a > b:
        raise RuntimeError(f"uniform_: the lower bound {a} is above the upper bound {b}")
    draws = rand(input.shape, dtype=input.dtype, generator=generator)
    return input.copy_(draws * (b - a) + (complex(a, a) if input.is_complex() else a))


@operator(names="Tensor.normal_")
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from a normal distribution."""
    if std < 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    return input.copy_(randn(input.shape, dtype=input.dtype, generator=generator) * std + mean)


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


def with_zero_slope(draw: Tensor, *parameters: Tensor) -> Tensor:
    """A discrete draw as a step function of its parameters, so that it stays on their tape."""
    for parameter in parameters:
        if parameter.requires_grad:
            draw = draw.where(promotion.convert(True, dtypes.bool_), parameter.to(draw.dtype))
    return draw


@operator(METHOD | OUT)
def bernoulli(
    input: Tensor, p: Tensor | float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, else zeros. Given `p`, `input` is only a template."""
    chance = input if p is None else p
    if isinstance(chance, Tensor):
        if not chance.is_floating_point():
            raise NotImplementedError(
                f"bernoulli: probabilities must be floats, got {chance.dtype}"
            )
        chance = chance.expand(input.shape)
        require((chance >= 0) & (chance <= 1), RuntimeError, "bernoulli: p must lie in [0, 1]")
    elif not 0 <= chance <= 1:
        raise RuntimeError(f"bernoulli: p must lie in [0, 1], got {chance}")
    # Single precision would round a small probability up to 6e-8.
    hits = rand(input._data.shape, dtype=dtypes.float64, generator=generator) < chance
    return with_zero_slope(hits.to(input.dtype), input)


@operator(names="Tensor.bernoulli_")
def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones with probability `p`, and zeros otherwise."""
    return input.copy_(bernoulli(input, p, generator=generator))
