"""The primitives that draw, and what the random operators share.

A law is a function on arrays whose first argument is NumPy's generator.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Operand, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.families import RANDOM
from dualgrad.ops.registry import primitive

Law = Callable[..., Array]


@primitive(RANDOM)
def _draw(
    shape: Shape, dtype: DType, law: Law, options: tuple[float, ...], generator: Generator
) -> Array:
    return np.asarray(law(generator.numpy, shape, dtype, *options), dtype.numpy)


def draw(
    name: str, law: Law, shape: Shape, dtype: DType, generator: Generator | None, *options: float
) -> Tensor:
    """`law(source, shape, dtype, *options)`, rounded to the dtype."""
    check_fits(name, shape, dtype)
    return _draw(shape, dtype, law, options, generator or default_generator)


@primitive(RANDOM, differentiable=False)
def _draw_given(
    parameter: Array, law: Law, options: tuple[int, ...], generator: Generator
) -> Array:
    return law(generator.numpy, parameter, *options)


def draw_given(law: Law, parameter: Tensor, generator: Generator | None, *options: int) -> Tensor:
    """`law(source, parameter, *options)`, which checks the parameter and chooses the dtype."""
    return _draw_given(parameter, law, options, generator or default_generator)


def check_floats(name: str, *tensors: Tensor) -> None:
    """Refuse integers and complex numbers."""
    for x in tensors:
        if x._data.dtype.kind not in dtypes.FLOATING:
            raise NotImplementedError(f"{name} is not defined for {x.dtype}; convert with .float()")


@functools.cache
def integer_limits(dtype: DType) -> tuple[int, int]:
    """The ends of the run of integers that a dtype holds exactly."""
    if dtype.is_inexact:
        return -(top := 2 ** (dtypes.limits(dtype.numpy).nmant + 1)), top
    return (0, 1) if dtype is dtypes.bool_ else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)


def with_zero_slope(draws: Tensor, *parameters: Operand) -> Tensor:
    """Draws that stay on the tape of their parameters, though the gradients are zero."""
    for parameter in parameters:
        if isinstance(parameter, Tensor) and parameter.requires_grad:
            draws = draws.where(promotion.convert(True, dtypes.bool_), parameter.to(draws.dtype))
    return draws
