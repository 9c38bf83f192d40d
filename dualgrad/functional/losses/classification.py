"""Losses on predicted probabilities, their logarithms, or logits."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from dualgrad.core.dtypes import int64
from dualgrad.core.rows import Rows, fused
from dualgrad.core.shapes import broadcast, resized
from dualgrad.core.tensor import Tensor
from dualgrad.functional.common import (
    floating,
    log1p_exp,
    narrowed,
    reduced,
    reduction_of,
    total,
    weighted_mean,
    widened,
)
from dualgrad.functional.softmaxes import log_softmax, shifted
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.indexing.gather import checked_index, flattened, take_along
from dualgrad.ops.pointwise.comparison import ne, where
from dualgrad.ops.registry import unchecked

__all__ = [
    "cross_entropy", "nll_loss", "kl_div",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss",
]  # fmt: skip

_reshape = unchecked("reshape")

_FIRST = promotion.convert(0, int64)


def class_weights(name: str, input: Tensor, weight: Tensor) -> Tensor:
    """A weight for each class, shaped to broadcast against the input."""
    classes = input.shape[min(input.ndim - 1, 1)]
    if weight.shape != (classes,):
        raise RuntimeError(
            f"{name}: needs a weight for each of {classes} classes, got shape {weight._data.shape}"
        )
    promotion.same_dtype(name, input, weight)
    return weight if input.ndim <= 2 else _reshape(weight, (classes, *[1] * (input.ndim - 2)))


def _classes(name: str, input: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The targets as an index into the input's classes, and which of them count."""
    shape, targets = floating(name, input)._data.shape, target._data.shape
    if target._data.dtype.kind not in "iu":
        raise RuntimeError(
            f"{name}: targets of shape {targets} for an input of shape {shape} must be class "
            f"indices, got {target.dtype}; convert them with .long()"
        )
    dim = min(len(shape) - 1, 1)
    wanted = shape[:dim] + shape[dim + 1 :]
    if not shape or (targets != wanted and (shape[1:], targets) != ((), (1,))):
        error = RuntimeError if dim == 1 and shape[:1] == targets[:1] else ValueError
        raise error(
            f"{name}: an input of shape {shape}, with classes along dim {dim}, needs targets of "
            f"shape {wanted}, got {targets}"
        )
    classes = _reshape(promotion.convert(target, int64), resized(shape, dim, 1))
    counted = ne(classes, ignore_index)
    return checked_index(name, where(counted, classes, _FIRST), shape[dim]), counted


def _over_counted(name: str, losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    """Reduce losses that, like their weights, are 0 for the targets that do not count."""
    if reduction == "mean":
        return weighted_mean(losses, weights)
    result = reduced(name, losses, reduction)
    return result.squeeze(min(result.ndim - 1, 1)) if reduction == "none" else result


def _row_of_classes(input: Tensor, *_: Any) -> int | None:
    shape = input._data.shape
    return 1 if len(shape) == 2 and shape[1] <= 4096 else None


#: A model has one number of classes, so that is worth compiling for at any size.
_CLASSES = Rows(_row_of_classes, count=2, least=1, block=512)


def _weighted(
    name: str, losses: Tensor, input: Tensor, index: Tensor, counted: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The losses times their classes' weights, and each one's weight in the mean."""
    if weight is None:
        return losses, counted
    table = flattened(class_weights(name, input, weight))
    each = _reshape(take_along(table, flattened(index), 0), index._data.shape)
    return losses * each, where(counted, each, 0)


@fused(replace(_CLASSES, height=8))
def _picked_losses(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    index, counted = _classes("nll_loss", input, target, ignore_index)
    losses = -take_along(input, index, min(input._data.ndim - 1, 1))
    losses, weights = _weighted("nll_loss", losses, input, index, counted, weight)
    return where(counted, losses, 0), weights


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target class. The classes lie along dim 1.

    The mean is over the targets other than `ignore_index`, each with its class's `weight`.
    """
    losses, weights = _picked_losses(input, target, weight, ignore_index)
    return _over_counted("nll_loss", losses, weights, reduction_of(reduction, size_average, reduce))


def _expected(weights: Tensor, logarithms: Tensor) -> Tensor:
    """Their product, in which a weight of 0 cancels an infinite logarithm."""
    return weights * where((weights == 0) & logarithms.isinf(), 0, logarithms)


@fused(_CLASSES)
def _cross_entropies(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each target's loss and weight, or 0 if it does not count. The classes' dimension stays."""
    name, dim = "cross_entropy", min(input._data.ndim - 1, 1)
    index, counted = _classes(name, input, target, ignore_index)
    logits = shifted(widened(input), dim)
    normaliser = total(logits.exp(), dim).log()
    losses = normaliser - take_along(logits, index, dim)
    losses, weights = _weighted(name, losses, input, index, counted, weight)
    if smoothing:
        spread = normaliser - logits
        if weight is not None:
            spread = _expected(class_weights(name, input, weight), spread)
        losses = losses * (1 - smoothing) + spread.mean(dim, True) * smoothing
    return where(counted, losses, 0), weights


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax` of logits.

    The target holds class indices, or probabilities in the input's shape. `label_smoothing` is
    the share of it that is spread evenly over all classes.
    """
    name, reduction = "cross_entropy", reduction_of(reduction, size_average, reduce)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    shape = input._data.shape
    dim = min(len(shape) - 1, 1)
    if shape and target._data.shape == shape and target.dtype.is_floating_point:
        if ignore_index >= 0:
            raise RuntimeError(f"{name}: ignore_index needs class indices, not probabilities")
        if label_smoothing:
            target = target * (1 - label_smoothing) + label_smoothing / (shape[dim] or 1)
        if weight is not None:
            target = target * class_weights(name, input, weight)
        losses = -_expected(target, log_softmax(floating(name, widened(input)), dim)).sum(dim)
        return narrowed(reduced(name, losses, reduction), input)
    losses, weights = _cross_entropies(input, target, weight, ignore_index, label_smoothing)
    return narrowed(_over_counted(name, losses, weights, reduction), input)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, given log-probabilities in `input`.

    With `reduction="batchmean"` it is the mean Kullback-Leibler divergence; "mean" divides by the
    number of classes too. With `log_target`, the target holds logarithms as well.
    """
    floating("kl_div", input), floating("kl_div", target)
    if log_target:
        losses = target.exp() * where(target == -math.inf, 0, target - input)
    else:
        losses = target.xlogy(target) - _expected(target, input)
    reduction = reduction_of(reduction, size_average, reduce)
    if reduction == "batchmean":
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduced("kl_div", losses, reduction)


def _check_elementwise(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    shape = floating(name, input)._data.shape
    if target._data.shape != shape:
        raise ValueError(
            f"{name}: the target must have the input's shape {shape}, got {target._data.shape}"
        )
    for weight in weights:
        if weight is not None and broadcast(name, shape, weight.shape) != shape:
            raise RuntimeError(
                f"{name}: weights of shape {weight._data.shape} do not broadcast to {shape}"
            )


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-target * log(input) - (1 - target) * log(1 - input)`, with no logarithm below -100."""
    name = "binary_cross_entropy"
    _check_elementwise(name, input, target, weight)
    promotion.same_dtype(name, input, target)
    for label, x in (("input", input), ("target", target)):
        message = f"{name}: the {label} must be from 0 to 1; for logits use {name}_with_logits"
        require((x >= 0) & (x <= 1), RuntimeError, message)
    never, always = input <= math.exp(-100), input == 1
    log_yes = where(never, -100, where(never, 1, input).log())
    log_no = where(always, -100, where(always, 0, -input).log1p())
    losses = (target - 1) * log_no - target * log_yes
    return reduced(
        name, losses if weight is None else losses * weight, reduction, size_average, reduce
    )


@fused()
def _binary_from_logits(input: Tensor, target: Tensor, pos_weight: Tensor | None = None) -> Tensor:
    """Each outcome has a term of its own, so that nothing cancels for a confident prediction."""
    target = target if target.is_floating_point() else target.to(input.dtype)
    positive = target if pos_weight is None else target * pos_weight
    return positive * log1p_exp(-input) + (1 - target) * log1p_exp(input)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`. `pos_weight` scales the term of target 1."""
    name = "binary_cross_entropy_with_logits"
    _check_elementwise(name, input, target, weight, pos_weight)
    losses = _binary_from_logits(input, target, pos_weight)
    return reduced(
        name, losses if weight is None else losses * weight, reduction, size_average, reduce
    )


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the labels along the last dimension."""
    name = "multilabel_soft_margin_loss"
    losses = _binary_from_logits(floating(name, input), target)
    losses = losses if weight is None else losses * weight
    return reduced(name, losses.mean(-1), reduction, size_average, reduce)
