"""Activation functions that work on each element alone.

At a kink the slope is that of the flatter side, and NaN stays NaN.
"""

from __future__ import annotations

import math

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator
from dualgrad.core.rows import fused
from dualgrad.core.shapes import wrap_dim
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand
from dualgrad.functional.common import floating, in_place, log1p_exp
from dualgrad.ops import promotion
from dualgrad.ops.indexing.gather import shaped
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.pointwise.elementary import sigmoid, tanh
from dualgrad.ops.random.basic import rand
from dualgrad.ops.registry import INPLACE, METHOD, OUT, operator
from dualgrad.ops.shape.splitting import along, subscript

__all__ = [
    "relu", "relu_", "relu6", "leaky_relu", "leaky_relu_", "prelu", "rrelu", "rrelu_",
    "elu", "elu_", "celu", "celu_", "selu", "selu_", "threshold", "threshold_",
    "hardtanh", "hardtanh_", "hardsigmoid", "hardswish", "hardshrink", "softshrink",
    "sigmoid", "tanh", "softplus", "logsigmoid", "softsign", "tanhshrink",
    "gelu", "silu", "mish", "glu",
]  # fmt: skip

#: With these, `selu` maps a standard normal input to mean 0 and variance 1.
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element if it is positive, else zero."""
    return input.relu_() if inplace else input.relu()


@fused()
def _sloped(input: Tensor, slope: Operand) -> Tensor:
    return where(input > 0, input, input * slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Each element if it is positive, else `negative_slope` times it."""
    if inplace:
        return leaky_relu_(input, negative_slope)
    return _sloped(floating("leaky_relu", input), negative_slope)


@operator(METHOD)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one for all, or one for each channel in dim 1."""
    promotion.same_dtype("prelu", floating("prelu", input), weight)
    shape, given = input._data.shape, weight._data.shape
    channels = shape[1] if len(shape) > 1 else 1
    if given not in ((), (1,), (channels,)):
        raise RuntimeError(
            f"prelu: needs one slope, or one for each of {channels} channels, got a weight of "
            f"shape {weight._data.shape}"
        )
    layout = (channels, *[1] * (len(shape) - 2)) if shape and given == (channels,) else ()
    return _sloped(input, shaped(weight, layout))


@operator(INPLACE, names="rrelu")
def random_relu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) in training, and else with their mean."""
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower slope {lower} is above the upper slope {upper}")
    if not training:
        return leaky_relu(floating("rrelu", input), (lower + upper) / 2)
    draws = rand(input.shape, dtype=floating("rrelu", input).dtype, generator=generator)
    return _sloped(input, draws * (upper - lower) + lower)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) in training, and else with their mean."""
    return (
        rrelu_(input, lower, upper, training)
        if inplace
        else random_relu(input, lower, upper, training)
    )


def _exponential_unit(name: str, input: Tensor, alpha: float, width: float = 1) -> Tensor:
    positive = floating(name, input) > 0
    tail = where(positive, 0, input if width == 1 else input / width).expm1()
    return where(positive, input, tail if alpha == 1 else tail * alpha)


@fused()
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element if it is positive, else `alpha * (exp(input) - 1)`."""
    return elu_(input, alpha) if inplace else _exponential_unit("elu", input, alpha)


@operator(INPLACE)
@fused()
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element if it is positive, else `alpha * (exp(input / alpha) - 1)`."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0; use relu, which is the limit")
    return celu_(input, alpha) if inplace else _exponential_unit("celu", input, alpha, alpha)


@operator(INPLACE)
@fused()
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return selu_(input) if inplace else _exponential_unit("selu", input, SELU_ALPHA) * SELU_SCALE


def _level(input: Tensor, value: float) -> float:
    """A number that leaves the dtype as it is: for integers, it is truncated."""
    return value if input.dtype.is_inexact else int(value)


@operator(INPLACE)
@fused()
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Each element if it is above the threshold, else `value`."""
    if inplace:
        return threshold_(input, threshold, value)
    return where(input <= _level(input, threshold), _level(input, value), input)


@fused()
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Each element limited to an interval. Unlike in `clamp`, the slope at its ends is 0."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val={min_val} is above max_val={max_val}")
    if inplace:
        return hardtanh_(input, min_val, max_val)
    low, high = _level(input, min_val), _level(input, max_val)
    return where(input >= high, high, threshold(input, low, low))


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element limited to the interval from 0 to 6."""
    return hardtanh(input, 0, 6, inplace)


@fused()
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A ramp from 0 at -3 to 1 at 3."""
    if inplace:
        return in_place(hardsigmoid)(input)
    return relu6(floating("hardsigmoid", input) + 3) / 6


@fused()
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    if inplace:
        return in_place(hardswish)(input)
    return input * hardsigmoid(floating("hardswish", input))


@operator(METHOD | OUT)
@fused()
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element if its magnitude is above `lambd`, else zero."""
    small = floating("hardshrink", input).detach().abs() <= lambd
    return where(small, 0, input) if lambd else input.clone()


@fused()
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element moved towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd cannot be negative, got {lambd}")
    fixed = floating("softshrink", input).detach()
    shrunk = input - fixed.clamp(-lambd, lambd)
    return where(fixed.abs() <= lambd, 0, shrunk) if lambd else shrunk


@fused()
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` where `beta * input` is above threshold."""
    scaled = floating("softplus", input) if beta == 1 else floating("softplus", input) * beta
    smooth = log1p_exp(scaled) if beta == 1 else log1p_exp(scaled) / beta
    if input.dtype is not dtypes.float64 and threshold >= 17 and beta == 1:
        return smooth  # In single precision, that far out, it rounds to the input anyway.
    return where(scaled > threshold, input, smooth)


@fused()
def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, accurate in both tails."""
    return -log1p_exp(-floating("logsigmoid", input))


@fused()
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    size, sign = input.abs() + 1, input.sgn()
    # The quotient's slope cancels for large inputs, and the difference's value for small ones.
    large = size > 2
    return where(large, sign - sign / size, where(large, 0, input) / size)


@fused()
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - input.tanh()


@fused()
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function at it, or with "tanh" an approximation."""
    floating("gelu", input)
    if approximate == "none":  # `1 + erf` would cancel in the left tail, and so would `1 + tanh`.
        return (input * 0.5) * (input * -math.sqrt(0.5)).erfc()
    if approximate != "tanh":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    near = input.clamp(-30, 30)  # The gate is exactly 0 or 1 beyond, where the cube may overflow.
    slope = math.sqrt(8 / math.pi)
    return input * (near * (near.square() * (0.044715 * slope) + slope)).sigmoid()


@fused()
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return in_place(silu)(input) if inplace else input * input.sigmoid()


@fused()
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return in_place(mish)(input) if inplace else input * log1p_exp(floating("mish", input)).tanh()


@fused()
def _gated(values: Tensor, gates: Tensor) -> Tensor:
    return values * gates.sigmoid()


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along a dimension, times the sigmoid of the second half."""
    shape, axis = input._data.shape, wrap_dim("glu", dim, input._data.ndim)
    if not shape or shape[axis] % 2:
        raise RuntimeError(f"glu: dim {dim} of shape {shape} must have an even size")
    half = shape[axis] // 2
    values = subscript(floating("glu", input), along(axis, slice(half)))
    return _gated(values, subscript(input, along(axis, slice(half, None))))


relu_, leaky_relu_, rrelu_ = in_place(relu), in_place(leaky_relu), in_place(rrelu)
elu_, celu_, selu_ = in_place(elu), in_place(celu), in_place(selu)
threshold_, hardtanh_ = in_place(threshold), in_place(hardtanh)
