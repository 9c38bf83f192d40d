"""Dropping elements or whole channels at random."""

from __future__ import annotations

from collections.abc import Callable

from dualgrad.core import dtypes
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType, Shape
from dualgrad.functional.activations import SELU_ALPHA, SELU_SCALE
from dualgrad.functional.common import in_place
from dualgrad.ops.creation.factories import ones
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.random.basic import rand
from dualgrad.ops.registry import operator

__all__ = [
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "alpha_dropout",
    "feature_alpha_dropout",
]


def check_probability(name: str, p: float, error: type[Exception] = ValueError) -> None:
    """Refuse a chance of dropping that is no probability."""
    if not 0 <= p <= 1:
        raise error(f"{name}: the probability of dropping must be from 0 to 1, got {p}")


def _draws(name: str, input: Tensor, shape: Shape) -> Tensor:
    """An element is dropped where its draw is below the probability."""
    if not input.dtype.is_inexact:
        raise RuntimeError(
            f"{name}: expected floating-point numbers, got {input.dtype}; use .float()"
        )
    return rand(shape, dtype=dtypes.float32)


@fused()
def _factors(draws: Tensor, p: float, dtype: DType) -> Tensor:
    return (draws >= p).to(dtype) * (1 / (1 - p) if p < 1 else 0)


def _zeroed(input: Tensor, draws: Tensor, p: float) -> Tensor:
    """Drops to zero, and keeps the mean."""
    return input * _factors(draws, p, input.dtype)


def _saturated(input: Tensor, draws: Tensor, p: float) -> Tensor:
    """Drops to the least value of `selu`, and keeps a mean of 0 and a variance of 1."""
    floor = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0
    return (where(draws >= p, input, floor) - p * floor) * scale


def _drop(
    name: str,
    rule: Callable[[Tensor, Tensor, float], Tensor],
    input: Tensor,
    p: float,
    training: bool,
    inplace: bool,
    leading: int | None = None,
) -> Tensor:
    """Draw for each place in the leading dimensions; the rest of them share the draw."""
    check_probability(name, p)
    if not training or p == 0:
        return input
    shape = input._data.shape
    if leading is not None:
        if len(shape) < leading:
            raise RuntimeError(f"{name}: needs an input with channels, got the shape {shape}")
        shape = shape[:leading] + (1,) * (len(shape) - leading)
    return (in_place(rule) if inplace else rule)(input, _draws(name, input, shape), p)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and divide the rest by `1 - p`."""
    return _drop("dropout", _zeroed, input, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, L) or (C, L)."""
    if input.ndim not in (2, 3):
        raise RuntimeError(
            f"dropout1d: needs the shape (N, C, L) or (C, L), got {input._data.shape}"
        )
    return _drop("dropout1d", _zeroed, input, p, training, inplace, input.ndim - 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, H, W) or (N, C, L)."""
    return _drop("dropout2d", _zeroed, input, p, training, inplace, 2)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, D, H, W) or (C, D, H, W)."""
    return _drop("dropout3d", _zeroed, input, p, training, inplace, 2 if input.ndim == 5 else 1)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for `selu` networks, which keeps a mean of 0 and a variance of 1."""
    return _drop("alpha_dropout", _saturated, input, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels, for an input of shape (N, C, ...)."""
    return _drop("feature_alpha_dropout", _saturated, input, p, training, inplace, 2)


def _publish(name: str, function: Callable[..., Tensor], inplace: bool) -> None:
    def spelled(input: Tensor, p: float, train: bool) -> Tensor:
        check_probability(name, p, RuntimeError)
        return function(input, p, train, inplace)

    note = "\n\nThe result is written into the input." if inplace else ""
    spelled.__doc__ = f"{function.__doc__}{note}"
    operator(names=name)(spelled)


for _name, _function in {
    "dropout": dropout,
    "feature_dropout": dropout2d,
    "alpha_dropout": alpha_dropout,
    "feature_alpha_dropout": feature_alpha_dropout,
}.items():
    _publish(_name, _function, False)
    _publish(f"{_name}_", _function, True)


@operator()
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The result of `dropout`, and the mask of the elements that it kept."""
    check_probability("native_dropout", p, RuntimeError)
    if not (train is None or train):
        return input.clone(), ones(input.shape, dtype=dtypes.bool_)
    draws = _draws("native_dropout", input, input._data.shape)
    return _zeroed(input, draws, p), draws >= p
