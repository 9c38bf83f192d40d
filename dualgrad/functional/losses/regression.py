"""Losses on predicted values."""

from __future__ import annotations

import math
import warnings

from dualgrad.core.rows import fused
from dualgrad.core.shapes import broadcast
from dualgrad.core.tensor import Tensor
from dualgrad.functional.common import floating, reduced
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.pointwise.comparison import where

__all__ = [
    "l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss",
    "poisson_nll_loss", "gaussian_nll_loss",
]  # fmt: skip


def _check_shapes(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
    shape, targets = input._data.shape, target._data.shape
    if weight is not None and weight._data.shape != shape:
        raise ValueError(
            f"{name}: the weight must have the input's shape {shape}, got {weight._data.shape}"
        )
    if shape != targets:
        warnings.warn(
            f"{name}: an input of shape {shape} and a target of shape {targets} broadcast to "
            f"{broadcast(name, shape, targets)}, which is seldom meant; give them one shape",
            stacklevel=4,
        )


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute errors. With a weight for each, the mean is the weighted mean."""
    _check_shapes("l1_loss", input, target, weight)
    losses = (input - target).abs()
    losses = losses if weight is None else losses * weight
    return reduced("l1_loss", losses, reduction, size_average, reduce, weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared errors. With a weight for each, the mean is the weighted mean."""
    _check_shapes("mse_loss", input, target, weight)
    losses = floating("mse_loss", input - target).square()
    losses = losses if weight is None else losses * weight
    return reduced("mse_loss", losses, reduction, size_average, reduce, weight)


@fused()
def _huber(input: Tensor, target: Tensor, width: float) -> Tensor:
    size = (error := input - target).abs()
    near = size < width
    return where(near, where(near, error, 0).square() * 0.5, (size - width / 2) * width)


@fused()
def _smooth_l1(input: Tensor, target: Tensor, beta: float) -> Tensor:
    size = (error := input - target).abs()
    near = size < beta  # Not `_huber / beta`, which is 0 / 0 where `beta` underflows.
    inner = where(near, error, 0)
    return where(near, inner / beta * inner * 0.5, size - beta / 2)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with `delta=beta`, divided by `beta`. At `beta=0` it is `l1_loss`."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    _check_shapes("smooth_l1_loss", input, target)
    losses = _smooth_l1(input, target, beta) if beta else (input - target).abs()
    return reduced("smooth_l1_loss", losses, reduction, size_average, reduce)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to `delta`, continued in a straight line beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    _check_shapes("huber_loss", input, target, weight)
    losses = _huber(input, target, delta)
    return reduced("huber_loss", losses if weight is None else losses * weight, reduction)


@fused()
def _poisson(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float) -> Tensor:
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if not full:
        return losses
    several = target > 1
    n = where(several, target, 1)
    return losses + where(several, (n + 0.5) * n.log() - n + math.log(math.tau) / 2, 0)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of counts, given the logarithms of their rates, or the rates.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    # What is fused saves its arguments, and the caller may change the input before backward.
    losses = _poisson(input.clone(), target, bool(log_input), bool(full), eps)
    return reduced("poisson_nll_loss", losses, reduction, size_average, reduce)


@fused()
def _gaussian(error: Tensor, var: Tensor, full: bool, eps: float) -> Tensor:
    var = where(var < eps, (var - var.detach()) + eps, var)
    losses = (var.log() + error.square() / var) * 0.5
    return losses + math.log(math.tau) / 2 if full else losses


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-density of the targets, given normal means and variances.

    `var` may lack the input's last dimension. A variance below `eps` counts as `eps`, and has the
    derivatives there, so that it can still grow. `full` adds the constant term.
    """
    name, shape = "gaussian_nll_loss", input._data.shape
    if not isinstance(var, Tensor):
        var = promotion.convert(var, floating(name, input).dtype)
    elif var.shape != shape:
        var = var.unsqueeze(-1) if var.shape == shape[:-1] else var
        if var.ndim != len(shape) or any(
            n not in (1, m) for n, m in zip(var.shape, shape, strict=True)
        ):
            raise ValueError(
                f"{name}: variances of shape {var._data.shape} do not fit the input's {shape}; "
                "each size must be the input's or 1"
            )
    require(~(var < 0), ValueError, f"{name}: a variance is negative")
    # What is fused saves its arguments, and the caller may change all three before backward.
    return reduced(name, _gaussian(input - target, var.clone(), bool(full), eps), reduction)
