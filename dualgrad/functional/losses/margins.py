"""Losses that ask for a margin between scores or distances. Exactly at it, the slope is 0."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.functional.common import (
    chosen,
    floating,
    log1p_exp,
    narrowed,
    reduced,
    reduction_of,
    widened,
)
from dualgrad.functional.distances import pairwise_distance
from dualgrad.functional.losses.classification import class_weights
from dualgrad.functional.samples import Samples
from dualgrad.native.elementwise import cast, maximum
from dualgrad.native.ir import Value
from dualgrad.native.loops import (
    Strided,
    converted,
    filled,
    loops,
    refuse_unless_below,
    shared,
    span,
    when,
)
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import primitive

__all__ = [
    "soft_margin_loss", "margin_ranking_loss", "hinge_embedding_loss", "cosine_embedding_loss",
    "multi_margin_loss", "multilabel_margin_loss",
    "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


def _check_alike(name: str, *tensors: Tensor) -> None:
    if len({x._data.ndim for x in tensors}) > 1:
        listed = ", ".join(str(x._data.shape) for x in tensors)
        raise RuntimeError(f"{name}: the tensors must have equally many dimensions, got {listed}")


@fused()
def _logistic(input: Tensor, target: Tensor) -> Tensor:
    return log1p_exp(-(input * target))


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The logistic loss `log(1 + exp(-target * input))`, for targets of 1 and -1."""
    name = "soft_margin_loss"
    losses = _logistic(floating(name, input), target)
    if losses._data.shape != input._data.shape:
        raise RuntimeError(
            f"{name}: a target of shape {target._data.shape} does not broadcast to the input's "
            f"shape {input._data.shape}"
        )
    return reduced(name, losses, reduction, size_average, reduce)


@fused()
def _shortfall(gap: Tensor, target: Tensor, margin: float) -> Tensor:
    return (target * gap + margin).relu()


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `input1` is from leading by the margin where the target is 1, or `input2` at -1."""
    _check_alike("margin_ranking_loss", input1, input2, target)
    losses = _shortfall(input2 - input1, target, margin * 1.0)
    return reduced("margin_ranking_loss", losses, reduction, size_average, reduce)


@fused()
def _by_distance(input: Tensor, alike: Tensor, unlike: Tensor, margin: float) -> Tensor:
    return where(unlike, 0, input) + where(alike, 0, (margin - input).relu())


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where the target is 1, and its shortfall from the margin at -1."""
    # What is fused saves its arguments, and the caller may change these two before backward.
    losses = _by_distance(input.clone(), target == 1, target == -1, margin)
    return reduced("hinge_embedding_loss", losses, reduction, size_average, reduce)


@fused()
def _by_cosine(
    dot: Tensor, square1: Tensor, square2: Tensor, alike: Tensor, unlike: Tensor, margin: float
) -> Tensor:
    cosine = dot * (square1 + 1e-12).rsqrt() * (square2 + 1e-12).rsqrt()
    return where(alike, 1 - cosine, where(unlike, (cosine - margin).relu(), 0))


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One less the rows' cosine where the target is 1, and its excess over the margin at -1."""
    name = "cosine_embedding_loss"
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"{name}: needs inputs of shape (N, D) and a target of shape (N,), or all without N; "
            f"got {input1._data.shape}, {input2._data.shape} and {target._data.shape}"
        )
    first, second = widened(input1), widened(input2)
    dot, square1, square2 = (x.sum(-1) for x in (first * second, first.square(), second.square()))
    losses = _by_cosine(dot, square1, square2, target == 1, target == -1, margin)
    return reduced(name, narrowed(losses, input1), reduction, size_average, reduce)


def _score_rows(name: str, input: Tensor) -> Tensor:
    shape = floating(name, input)._data.shape
    if len(shape) > 2 or shape[-1:] == (0,):
        raise RuntimeError(f"{name}: needs scores of shape (N, C) or (C,), got {shape}")
    return input if len(shape) == 2 else input.reshape(1, -1)


@loops
def _fill_hinges(
    scores: Strided, targets: Strided, margin: Value, hinges: Strided, totals: Strided, *, p: int
) -> None:
    def row_total(score: Strided, own: Value, row: Strided) -> Value:
        lead = converted(margin, score) - score[own]

        def add(rival: Value, total: Value) -> list[Value]:
            gap = score[rival] + lead
            hinge = row[rival] = rival.equals(own).select(0, maximum(gap, filled(0, row)))
            return [total + cast(hinge * hinge if p == 2 else hinge, "double")]

        return own.code.loop(0, classes, add, [own.code.constant("double", 0)])[0]

    rows, classes = scores.shape
    for n in shared(rows, classes * 4):
        refuse_unless_below(targets[n], classes)
        totals[n] = converted(row_total(scores.at(n), targets[n], hinges.at(n)), totals)


@primitive(Samples())
def _rival_hinges(scores: Array, targets: Array, margin: float, p: int) -> tuple[Array, Array]:
    """The sum of each row's hinges to the power `p`, and the hinges."""
    hinges, totals = np.empty(scores.shape, scores.dtype), np.empty(len(scores), scores.dtype)
    if not _fill_hinges(scores, targets, margin, hinges, totals, p=p):
        raise RuntimeError(
            f"multi_margin_loss: targets must be among the {scores.shape[1]} classes, got some "
            f"from {targets.min()} to {targets.max()}"
        )
    return totals, hinges


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the target class is from leading each other by the margin, to the power `p`.

    The sum is divided by the number of classes, and multiplied by the target class's `weight`.
    """
    name = "multi_margin_loss"
    chosen(name, "p", p, 1, 2)
    scores = _score_rows(name, input)
    (count, classes), shape = scores._data.shape, target._data.shape
    if len(shape) > 1 or math.prod(shape) != count or target.dtype.kind not in "iu":
        raise RuntimeError(
            f"{name}: needs {count} integers as targets, got {target.dtype} of shape {shape}"
        )
    index = flattened(target.long())
    losses = narrowed(_rival_hinges(widened(scores), index, float(margin), p)[0] / classes, input)
    if weight is not None:
        losses = losses * take_along(class_weights(name, scores, weight), index, 0)
    return reduced(name, losses if shape else losses[0], reduction, size_average, reduce)


@loops
def _sum_hinges(
    scores: Strided,
    labels: Strided,
    lengths: Strided,
    listed: Strided,
    slopes: Strided,
    totals: Strided,
) -> None:
    def compare(own: Value, count: Value) -> Value:
        """The sum of one target's hinges."""

        def add(rival: Value, total: Value, opened: Value) -> list[Value]:
            hinge = maximum(1 - score[own] + score[rival], filled(0, score))
            hinge = times[rival].equals(0).select(hinge, 0)
            step = converted(hinge.differs(0), slope) * count  # NaN counts as open.
            slope.at(rival).add(step)
            return [total + converted(hinge, totals), opened + step]

        total, opened = own.code.loop(0, classes, add, [filled(0, totals), filled(0, slope)])
        slope[own] -= opened
        return total

    rows, classes = scores.shape
    for n in shared(rows, classes * 16):
        score, label, times, slope = scores.at(n), labels.at(n), listed.at(n), slopes.at(n)
        for j in span(classes):
            refuse_unless_below(label[j] + 1, classes + 1)
            with when(lengths[n].equals(j) & (label[j] >= 0)):
                lengths[n] += 1
                times[label[j]] += 1
        for own in span(classes):
            with when((count := times[own]) > 0):
                totals[n] += compare(own, count) * converted(count, totals)


@primitive(Samples())
def _multilabel_hinges(scores: Array, labels: Array) -> tuple[Array, Array]:
    """The sum of each row's hinges, and its slope by each score."""
    listed, slopes = np.zeros(scores.shape, np.int64), np.zeros(scores.shape, np.int64)
    lengths, totals = np.zeros(len(scores), np.int64), np.zeros(len(scores))
    if not _sum_hinges(scores, labels, lengths, listed, slopes, totals):
        raise RuntimeError(
            f"multilabel_margin_loss: targets must be among the {scores.shape[1]} classes, or -1 "
            f"to end a list; got some from {labels.min()} to {labels.max()}"
        )
    return totals.astype(scores.dtype), slopes


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far each target class is from leading each other class by 1, over the number of classes.

    The target has the input's shape. A row of it lists classes, up to its first -1.
    """
    name = "multilabel_margin_loss"
    scores = widened(_score_rows(name, input))
    if (target._data.shape or (1,)) != (input._data.shape or (1,)) or target.dtype.kind not in "iu":
        raise RuntimeError(
            f"{name}: the target must be integers in the input's shape {input._data.shape}, "
            f"got {target.dtype} of shape {target._data.shape}"
        )
    shape, batched = scores._data.shape, input._data.ndim == 2
    totals, _ = _multilabel_hinges(scores, (target if batched else target.reshape(shape)).long())
    losses = narrowed(totals / shape[1], input)
    return reduced(name, losses if batched else losses[0], reduction, size_average, reduce)


@fused()
def _excess(near: Tensor, far: Tensor, margin: float) -> Tensor:
    return (near - far + margin).relu()


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """How far the positive is from being nearer to the anchor than the negative, by the margin.

    With `swap`, the negative's distance from the positive counts if it is the smaller one.
    """
    name, distance = "triplet_margin_loss", distance_function or pairwise_distance
    if margin <= 0:
        raise ValueError(f"{name}: the margin must be positive, got {margin}")
    _check_alike(name, anchor, positive, negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduced(name, _excess(near, far, margin), reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` for `pairwise_distance` in the `p`-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=functools.partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=reduction_of(reduction, size_average, reduce),
    )
