"""Connectionist temporal classification.

Note [Alignments]
A target's states are a blank, its first label, a blank, its second label, and so on. At each frame
a path makes a move of 0, 1 or 2 states; a move of 2 skips the blank between labels that differ.
Two primitives loop over the frames: one sums the paths, and the other is its linearisation, whose
derivatives are made of itself again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.functional.common import floating, narrowed, reduced, widened
from dualgrad.ops.checks import require
from dualgrad.ops.creation.data import constant, tensor
from dualgrad.ops.creation.factories import full, iota
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.indexing.gather import checked_index, take_along
from dualgrad.ops.indexing.lanes import search_lanes
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import primitive
from dualgrad.ops.shape.joining import cat

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int] | int

#: Stands for the logarithm of 0. It is finite, so that no derivative meets `inf - inf`.
_NEVER = -1e30


def _lengths(argument: str, given: Lengths, count: int, limit: int) -> tuple[Tensor, int]:
    """The lengths as a column, and a bound on them that is known without reading a tensor."""
    name = f"ctc_loss: {argument}"
    if not isinstance(given, Tensor):
        listed = as_ints(name, given)
        if len(listed) == count and all(0 <= n <= limit for n in listed):
            return constant(np.array(listed, np.int64)[:, None]), max(listed, default=0)
        given = tensor(listed, dtype=dtypes.int64)
    if given.numel() != count or given._data.dtype.kind not in "iu":
        raise RuntimeError(
            f"{name} must be {count} integers, one for each sequence, got {given.dtype} of shape "
            f"{given._data.shape}"
        )
    column = given.long().reshape(count, 1)
    require((column >= 0) & (column <= limit), RuntimeError, f"{name} must be from 0 to {limit}")
    return column, limit


def _labels(targets: Tensor, lengths: Tensor, width: int, blank: int) -> Tensor:
    """The targets as `width` columns, padded with blanks."""
    place = iota(width)
    used = place < lengths
    if targets.ndim == 1:
        message = f"ctc_loss: target_lengths must add up to the {len(targets)} joined targets"
        require(lengths.sum() == len(targets), RuntimeError, message)
        index = where(used, lengths.cumsum(0) - lengths + place, 0)
        targets = take_along(targets, index.flatten(), 0).reshape(index.shape)
    return where(used, targets[:, :width].long(), blank)


@primitive(ALONG_DIMS)
def alignment_paths(emitted: Array, skips: Array) -> Array:
    """The log-probability of all paths to each state, before each frame and after the last.

    `emitted` has shape (..., frames, states). `skips` says which states a move of 2 may reach.
    """
    *leading, frames, states = emitted.shape
    table = np.full((frames + 1, *leading, 2 + states), _NEVER, emitted.dtype)
    paths, penalty = table[..., 2:], np.where(skips, 0, -np.inf).astype(emitted.dtype)
    paths[0, ..., 0] = 0
    moves = np.empty((3, *paths.shape[1:]), emitted.dtype)
    for t in range(frames):
        moves[0], moves[1] = paths[t], table[t, ..., 1:-1]
        np.add(table[t, ..., :-2], penalty, moves[2])
        peak = np.maximum.reduce(moves)
        moves -= peak
        peak += emitted[..., t, :]
        np.add(np.log(np.add.reduce(np.exp(moves, moves))), peak, paths[t + 1])
    return paths.transpose(*range(1, paths.ndim - 1), 0, -1).copy()


@primitive(ALONG_DIMS)
def alignment_flow(shares: Array, values: Array, backward: bool) -> Array:
    """Running sums of `values` along the moves, or against them, each move with its share.

    `values` is shaped like `alignment_paths`' result, and `shares` (..., frames, 3, states).
    """
    result = values.copy()
    frames = range(shares.shape[-3])
    for t in reversed(frames) if backward else frames:
        early, late, share = result[..., t, :], result[..., t + 1, :], shares[..., t, :, :]
        for move in range(3):
            start, end = early[..., : -move or None], late[..., move:]
            if backward:
                start += share[..., move, move:] * end
            else:
                end += share[..., move, move:] * start
    return result


def _states(labels: Array, blank: int) -> Array:
    """The labels with a blank before, between and after them."""
    states = np.full((*labels.shape[:-1], 2 * labels.shape[-1] + 1), blank, np.int64)
    states[..., 1::2] = labels
    return states


def _may_skip(states: Array) -> Array:
    return np.not_equal(states, np.concatenate([states[..., :2], states[..., :-2]], -1))


def _log_likelihoods(emitted: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    """The log-probability of all paths that end in the last label or in the blank after it."""
    skips = search_lanes(labels, 1, _may_skip, ())
    last = take_along(alignment_paths(emitted, skips), frames.unsqueeze(2), 1).squeeze(1)
    margin = full((len(last), 1), _NEVER, dtype=last.dtype)
    ends = take_along(cat([margin, last], 1), 2 * lengths + iota(2), 1)
    return Tensor.logaddexp(*ends.unbind(1))


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that the frames spell the targets, once repeats and blanks go.

    `log_probs` has shape (T, N, C) or (T, C). The targets are padded rows, or joined in one vector.
    The mean is of the losses divided by the targets' lengths. A target that no alignment spells has
    an infinite loss, or 0 with `zero_infinity`, and no gradient.
    """
    shape = floating("ctc_loss", log_probs)._data.shape
    batched = len(shape) == 3
    if not batched and targets.ndim == 1:
        targets = targets.unsqueeze(0)
    count = shape[1] if batched else 1
    if len(shape) not in (2, 3) or not (targets.ndim == 1 or targets.shape[:-1] == (count,)):
        raise RuntimeError(
            "ctc_loss: needs log_probs of shape (T, N, C) and targets of shape (N, S) or "
            f"(sum of lengths,), got {shape} and {targets._data.shape}"
        )
    if not 0 <= blank < shape[-1]:
        raise RuntimeError(f"ctc_loss: blank={blank} is not among the {shape[-1]} classes")
    frames, duration = _lengths("input_lengths", input_lengths, count, shape[0])
    lengths, width = _lengths("target_lengths", target_lengths, count, targets.shape[-1])
    width = min(width, duration)  # No longer target can be spelled.
    labels = search_lanes(_labels(targets, lengths, width, blank), 1, _states, (blank,))
    labels = checked_index("ctc_loss: targets", labels, shape[-1], error=RuntimeError)

    scores = widened(log_probs if batched else log_probs.unsqueeze(1))[:duration]
    emitted = take_along(scores.transpose(0, 1), labels.unsqueeze(1), 2).clamp(min=_NEVER)
    emitted = where((iota(duration) < frames).unsqueeze(2), emitted, 0)
    likelihoods = _log_likelihoods(emitted, labels, frames, lengths.minimum(width))
    lengths = lengths.squeeze(1)
    impossible = (likelihoods < _NEVER / 2) | (lengths > width)
    losses = where(impossible, 0 if zero_infinity else math.inf, -likelihoods)
    if reduction == "mean":
        losses = losses / lengths.maximum(1)
    return narrowed(reduced("ctc_loss", losses if batched else losses[0], reduction), log_probs)
