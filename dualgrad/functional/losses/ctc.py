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

from dualgrad.core.primitive import Family, Params, Primitive
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.functional.common import floating, narrowed, reduced, widened
from dualgrad.ops.checks import require
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.families import ALONG_DIMS, all_batched
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import primitive

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int] | int


def _longest(argument: str, lengths: Array, limit: int) -> int:
    listed: list[int] = [0, *lengths.tolist()]
    if min(listed) < 0 or max(listed) > limit:
        raise RuntimeError(f"ctc_loss: {argument} must be from 0 to {limit}, got {listed[1:]}")
    return max(listed)


def _states(labels: Array, lengths: Array, blank: int) -> Array:
    """The class of each state, a column for each target. Two states that no path reaches lead."""
    width, count = labels.shape
    states = np.empty((2 * width + 3, count), np.int64)
    states.fill(blank)
    np.copyto(states[3::2], labels, "unsafe", np.arange(width)[:, None] < lengths)
    return states


class _Sequences(Family):
    """A batch of batches of sequences is one longer batch."""

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> tuple[Tensor, ...]:
        log_probs, *others = all_batched(operands, batched)
        joined = [log_probs.movedim(0, 1).flatten(1, 2), *[x.flatten(0, 1) for x in others]]
        sizes = others[0].shape[:2]
        return tuple([x.reshape(*sizes, *x.shape[1:]) for x in primitive.bind(joined, params)])


@primitive(_Sequences())
def alignment_paths(
    log_probs: Array, targets: Array, frames: Array, lengths: Array, blank: int
) -> tuple[Array, Array, Array, Array]:
    """The log-likelihoods, and what their derivative needs, each with the sequences first.

    That is the log-probability of all paths to each state, before each frame and after the last;
    the class of each state; and whether a move of 2 may reach it.
    """
    duration, count, classes = log_probs.shape
    spoken = _longest("input_lengths", frames, duration)
    width = min(targets.shape[1], duration + 1)  # No path gets further.
    if _longest("target_lengths", lengths, targets.shape[1]) > width:
        lengths = np.minimum(lengths, width)
    padded = _states(targets.T[:width], lengths, blank)
    states, sequences = padded[2:], np.arange(count)
    try:
        places = np.ravel_multi_index((sequences, states), (count, classes))
    except ValueError:
        raise RuntimeError(
            f"ctc_loss: targets must be among the {classes} classes, got some from "
            f"{states.min()} to {states.max()}"
        ) from None
    emitted = log_probs.reshape(duration, count * classes).take(places, 1)
    skips = states != padded[:-2]
    penalty = np.log(skips.astype(log_probs.dtype))

    table = np.empty((duration + 1, *padded.shape), log_probs.dtype)
    table.fill(-np.inf)
    table[0, 2] = 0
    paths, behind = table[:, 2:], table[:, 1:-1]
    for t in range(spoken):
        arrived = np.logaddexp(np.logaddexp(paths[t], behind[t]), table[t, :-2] + penalty)
        np.add(arrived, emitted[t], paths[t + 1])
    ends = frames, lengths + lengths, sequences
    return np.logaddexp(paths[ends], behind[ends]), paths.transpose(2, 0, 1), states.T, skips.T


@primitive(ALONG_DIMS)
def alignment_flow(shares: Array, values: Array, backward: bool) -> Array:
    """Running sums of `values` along the moves, or against them, each move with its share.

    `values` has shape (..., frames + 1, states), and `shares` (..., frames, 3, states).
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


def _lengths(name: str, given: Lengths, count: int) -> Tensor:
    """The lengths as a vector of `int64`."""
    if not isinstance(given, Tensor):
        given = constant(np.array(as_ints(name, given), np.int64))
    elif given._data.dtype.kind in "iu":
        given = flattened(given.long())
    if given._data.shape != (count,) or given._data.dtype.kind != "i":
        raise RuntimeError(
            f"{name} must be {count} integers, one for each sequence, got {given.dtype} of shape "
            f"{given._data.shape}"
        )
    return given


def _rows(joined: Tensor, lengths: Tensor, width: int) -> Tensor:
    """Targets that are joined in one vector, as rows of up to `width` labels."""
    message = f"ctc_loss: target_lengths must add up to the {len(joined)} joined targets"
    require((lengths.sum() == len(joined)) & (lengths >= 0), RuntimeError, message)
    index = (lengths.cumsum(0) - lengths).unsqueeze(1) + iota(min(width, len(joined)))
    return take_along(joined, index.minimum(len(joined) - 1).flatten(), 0).reshape(index.shape)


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
    count, joined = shape[1] if batched else 1, targets._data.ndim == 1
    if len(shape) not in (2, 3) or not (joined or targets._data.shape[:-1] == (count,)):
        raise RuntimeError(
            "ctc_loss: needs log_probs of shape (T, N, C) and targets of shape (N, S) or "
            f"(sum of lengths,), got {shape} and {targets._data.shape}"
        )
    if not 0 <= blank < shape[-1]:
        raise RuntimeError(f"ctc_loss: blank={blank} is not among the {shape[-1]} classes")
    frames = _lengths("ctc_loss: input_lengths", input_lengths, count)
    lengths = spelled = _lengths("ctc_loss: target_lengths", target_lengths, count)
    if joined:
        # A target that is longer than the input is as impossible with one label too many.
        listed = not isinstance(target_lengths, Tensor)
        longest = max(as_ints("ctc_loss", target_lengths), default=0) if listed else len(targets)
        targets = _rows(targets, lengths, width := max(min(longest, shape[0] + 1), 0))
        spelled = lengths.minimum(width)
    scores = widened(log_probs if batched else log_probs.unsqueeze(1))
    losses = -alignment_paths(scores, targets, frames, spelled, blank)[0]
    if zero_infinity:
        losses = where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / lengths.maximum(1)
    return narrowed(reduced("ctc_loss", losses if batched else losses[0], reduction), log_probs)
