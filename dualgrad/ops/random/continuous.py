"""Continuous distributions.

Each draws from a standard law and then shifts and scales, so that in a compiled function those
numbers may change from call to call.
"""

from __future__ import annotations

import functools
import math
from typing import Unpack

import numpy as np

from dualgrad.core import dtypes, shapes
from dualgrad.core.generator import Generator
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Dims, DType, Operand, Shape
from dualgrad.native.ir import Value
from dualgrad.native.lanes import lanewise
from dualgrad.native.vector_angles import tan
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.creation.factories import Options, make
from dualgrad.ops.pointwise.natively import one_pass
from dualgrad.ops.random.basic import check_inexact, normal_law, uniform_law
from dualgrad.ops.random.draws import Law, check_floats, draw, with_zero_slope
from dualgrad.ops.registry import OUT, operator
from dualgrad.ops.shape.views import view_as_real


def exponential_law(source: np.random.Generator, shape: Shape, _: DType) -> Array:
    """With rate 1."""
    return source.standard_exponential(shape)


def _cauchy_quantile(share: Value) -> Value:
    return tan(math.pi * (share - 0.5))


def _cauchy_law(source: np.random.Generator, shape: Shape, _: DType) -> Array:
    """In double precision, since single would cut off the tails below a probability of 6e-8."""
    return lanewise(_cauchy_quantile, 60)(source.random(shape))


@one_pass
def _moved(draws: Tensor, shift: Operand, scale: Operand) -> Tensor:
    return draws * scale + shift


@one_pass
def _moved_exponent(draws: Tensor, shift: Operand, scale: Operand) -> Tensor:
    return (draws * scale + shift).exp()


@one_pass
def _spread_between(draws: Tensor, low: Operand, high: Operand, width: Operand) -> Tensor:
    draws = draws * width + low
    return draws.where(draws < high, low)  # Rounding can reach the upper bound.


def _stretched(
    name: str, law: Law, like: Tensor, shift: float, scale: float, generator: Generator | None
) -> Tensor:
    """Draws in the shape of a tensor, and in the dtype that it is computed in."""
    draws = draw(name, law, like._data.shape, like.dtype.wide, generator)
    return draws if scale == 1 and shift == 0 else _moved(draws, shift, scale)


@functools.cache
def _largest(dtype: DType) -> float:
    return dtypes.finfo(dtype).max


def _check_positive(name: str, parameter: str, value: float) -> None:
    if not value > 0:
        raise RuntimeError(f"{name}: {parameter} must be positive, got {value}")


@operator(names="Tensor.uniform_")
def uniform_(
    input: Tensor, from_: float = 0.0, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn uniformly from `from_` up to, but without, `to`."""
    parts = view_as_real(input) if input.is_complex() else input
    check_floats("uniform_", parts)
    if not 0 <= to - from_ <= _largest(parts.dtype):
        raise RuntimeError(
            f"uniform_: needs rising bounds whose distance fits {parts.dtype}, got {from_} and {to}"
        )
    draws = draw("uniform_", uniform_law, parts._data.shape, parts.dtype, generator)
    if (from_, to) != (0, 1):
        draws = _spread_between(draws, from_, to, to - from_)
    parts.copy_(draws)
    return input


@operator(OUT)
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Dims | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draws from normal distributions, in the broadcast shape of the parameters, or in `size`.

    Their gradients are zero, as estimators built on log-probabilities need. To differentiate
    through the draw, write `mean + std * randn_like(mean)`.
    """
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: pass a size if, and only if, mean and std are both numbers")
    if isinstance(std, Tensor):
        check_floats("normal", std)
        require(std >= 0, RuntimeError, "normal: std cannot be negative or NaN")
    elif isinstance(std, complex) or not std >= 0:
        raise RuntimeError(f"normal: std must be a non-negative real number, got {std}")
    given = [x._data.shape for x in tensors]
    shape = shapes.broadcast("normal", *given) if size is None else shapes.as_shape("normal", size)
    centre, spread = [x.detach() if isinstance(x, Tensor) else x for x in (mean, std)]

    def build(dtype: DType) -> Tensor:
        check_inexact("normal", dtype)
        draws = _moved(draw("normal", normal_law, shape, dtype, generator), centre, spread)
        return with_zero_slope(promotion.convert(draws, dtype), mean, std)

    default = promotion.common_dtype(tensors) if tensors else dtypes.get_default_dtype()
    return make("normal", build, default, options)


@operator(names="Tensor.normal_")
def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from a normal distribution."""
    if not std >= 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    check_inexact("normal_", input.dtype)
    return input.copy_(_stretched("normal_", normal_law, input, mean, std, generator))


@operator(names="Tensor.log_normal_")
def log_normal_(
    input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normal, with the given mean and deviation."""
    check_floats("log_normal_", input)
    _check_positive("log_normal_", "std", std)
    draws = draw("log_normal_", normal_law, input._data.shape, input.dtype.wide, generator)
    return input.copy_(_moved_exponent(draws, mean, std))


@operator(names="Tensor.exponential_")
def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with waiting times between events of rate `lambd`."""
    check_floats("exponential_", input)
    _check_positive("exponential_", "lambd", lambd)
    return input.copy_(_stretched("exponential_", exponential_law, input, 0, 1 / lambd, generator))


@operator(names="Tensor.cauchy_")
def cauchy_(
    input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from a Cauchy distribution, with quartiles at `median ± sigma`."""
    check_floats("cauchy_", input)
    _check_positive("cauchy_", "sigma", sigma)
    return input.copy_(_stretched("cauchy_", _cauchy_law, input, median, sigma, generator))
