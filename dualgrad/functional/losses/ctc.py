"""Connectionist temporal classification.

Note [Alignments]
A target's states are a blank, its first label, a blank, its second label, and so on. At each frame
a path makes a move of 0, 1 or 2 states; a move of 2 skips the blank between labels that differ.
Two primitives loop over the frames: one sums the paths, and the other is its linearisation, whose
derivatives are made of itself again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.functional.common import floating, narrowed, reduced, widened
from dualgrad.functional.samples import Samples
from dualgrad.native.elementwise import FUNCTIONS
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, refuse_unless_below, shared, span, together, when
from dualgrad.ops import promotion
from dualgrad.ops.checks import require
from dualgrad.ops.creation.data import constant
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.indexing.gather import flattened, take_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.registry import primitive

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int] | int


@loops
def _lay_out_states(targets: Strided, lengths: Strided, states: Strided, skips: Strided) -> None:
    """Put the labels among the blanks, as far as there is room."""
    for n in span(targets.shape[0]):
        refuse_unless_below(lengths[n], targets.shape[1] + 1)
        state, skip = states.at(n), skips.at(n)
        for j in span(lengths[n].intrinsic("smin", states.shape[1] // 2)):
            state[2 * j + 1] = targets.at(n)[j]
            with when(j > 0):
                skip[2 * j + 1] = state[2 * j + 1].differs(state[2 * j - 1])


def _log_of_sum(*terms: Value) -> Value:
    return functools.reduce(FUNCTIONS["logaddexp"][1], terms)


@loops
def _sum_paths(
    log_probs: Strided,
    frames: Strided,
    lengths: Strided,
    states: Strided,
    skips: Strided,
    paths: Strided,
    likelihoods: Strided,
) -> None:
    def behind(row: Strided, s: Value, move: int, allowed: Value) -> Value:
        return allowed.select(row[(s - move).intrinsic("smax", 0)], -math.inf)

    for n in shared(states.shape[0], paths.shape[1] * paths.shape[2] * 20):
        state, table = states.at(n), paths.at(n)
        last = (2 * lengths[n]).intrinsic("smin", states.shape[1] - 1)
        refuse_unless_below(frames[n], log_probs.shape[0] + 1)
        for s in span(last + 1):
            refuse_unless_below(state[s], log_probs.shape[2])
        for t in span(frames[n]):
            before, after, emitted = table.at(t), table.at(t + 1), log_probs.at(t).at(n)
            for s in together(last + 1):
                moves = before[s], behind(before, s, 1, s > 0), behind(before, s, 2, skips.at(n)[s])
                after[s] = _log_of_sum(*moves) + emitted[state[s]]
        final = table.at(frames[n])
        likelihoods[n] = _log_of_sum(final[last], behind(final, last, 1, last > 0))


@primitive(Samples(first_dim=1))
def alignment_paths(
    log_probs: Array, targets: Array, frames: Array, lengths: Array, blank: int
) -> tuple[Array, Array, Array, Array]:
    """The log-likelihoods, and what their derivative needs, each with the sequences first.

    That is the log-probability of all paths to each state, before each frame and after the last;
    the class of each state; and whether a move of 2 may reach it.
    """
    duration, count, classes = log_probs.shape
    size = 2 * min(targets.shape[1], duration + 1) + 1  # No path gets further.
    states, skips = np.empty((count, size), np.int64), np.zeros((count, size), bool)
    paths = np.empty((count, duration + 1, size), log_probs.dtype)
    states.fill(blank)
    paths.fill(-math.inf)
    paths[:, 0, 0] = 0
    likelihoods = np.empty(count, log_probs.dtype)
    if not _lay_out_states(targets, lengths, states, skips):
        raise RuntimeError(
            f"ctc_loss: target_lengths must be from 0 to {targets.shape[1]}, got {lengths.tolist()}"
        )
    if not _sum_paths(log_probs, frames, lengths, states, skips, paths, likelihoods):
        raise RuntimeError(
            f"ctc_loss: needs input_lengths from 0 to {duration} and targets among the {classes} "
            f"classes, got {frames.tolist()} and targets from {states.min()} to {states.max()}"
        )
    return likelihoods, paths, states, skips


@loops
def _flow(shares: Strided, sums: Strided, *, backward: bool) -> None:
    count, frames, _, size = shares.shape
    for n in shared(count, frames * size * 6):
        for step in span(frames):
            t = frames - 1 - step if backward else step
            early, late = sums.at(n).at(t), sums.at(n).at(t + 1)
            for move in range(3):
                share = shares.at(n).at(t).at(move)
                for s in span(size - move):
                    if backward:
                        early[s] += share[s + move] * late[s + move]
                    else:
                        late[s + move] += share[s + move] * early[s]


@primitive(Samples())
def alignment_flow(shares: Array, values: Array, backward: bool) -> Array:
    """Running sums of `values` along the moves, or against them, each move with its share.

    `values` has shape (sequences, frames + 1, states), and `shares` (sequences, frames, 3, states).
    """
    result = values.copy()
    _flow(shares, result, backward=backward)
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
    losses = -alignment_paths(scores, targets.long(), frames, spelled, blank)[0]
    if zero_infinity:
        losses = where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / promotion.convert(lengths, losses.dtype).maximum(1)
    return narrowed(reduced("ctc_loss", losses if batched else losses[0], reduction), log_probs)
