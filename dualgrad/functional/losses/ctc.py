"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core import dtypes
from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.functional.common import floating, narrowed, reduced, widened
from dualgrad.ops.checks import require
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import full, iota, zeros
from dualgrad.ops.indexing.gather import checked_index, take_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.shape.joining import cat, stack

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int] | int

#: Stands for the logarithm of 0. It is finite, so that no derivative meets `inf - inf`.
_NEVER = -1e30


def _lengths(argument: str, given: Lengths, count: int, limit: int) -> tuple[Tensor, int]:
    """The lengths as a column, and a bound on them that is known without reading a tensor."""
    name, longest = f"ctc_loss: {argument}", limit
    if not isinstance(given, Tensor):
        listed = as_ints(name, given)
        given, longest = tensor(listed, dtype=dtypes.int64), max(listed, default=0)
    if given.numel() != count or given._data.dtype.kind not in "iu":
        raise RuntimeError(
            f"{name} must be {count} integers, one for each sequence, got {given.dtype} of shape "
            f"{given._data.shape}"
        )
    column = given.long().reshape(count, 1)
    require((column >= 0) & (column <= limit), RuntimeError, f"{name} must be from 0 to {limit}")
    return column, longest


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


def _log_likelihoods(emitted: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    """Sum over all alignments, given the log-probability of each state at each frame.

    The states are a blank, the first label, a blank, the second label, and so on. At each frame a
    path stays, moves on by one, or skips the blank between two labels that differ.
    """
    (_, count, states), dtype = emitted.shape, emitted.dtype
    earlier = cat([labels[:, :2], labels[:, :-2]], 1)
    skip = zeros((), dtype=dtype).where(labels != earlier, _NEVER)
    margin = full((count, 2), _NEVER, dtype=dtype)
    paths = [zeros(count, states, dtype=dtype).where(iota(states) == 0, _NEVER)]
    for frame in emitted.unbind(0):
        behind = cat([margin, paths[-1]], 1)
        arriving = behind[:, 1:-1].logaddexp(behind[:, :-2] + skip)
        paths.append(paths[-1].logaddexp(arriving) + frame)
    last = take_along(stack(paths, 1), frames.unsqueeze(2), 1).squeeze(1)
    # A path ends in the last label or in the blank after it.
    ends = take_along(cat([margin[:, :1], last], 1), 2 * lengths + iota(2), 1)
    return ends[:, 0].logaddexp(ends[:, 1])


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
    labels = _labels(targets, lengths, width, blank)
    blanks = full((count, width + 1), blank)
    labels = cat([stack([blanks[:, 1:], labels], 2).flatten(1), blanks[:, :1]], 1)
    labels = checked_index("ctc_loss: targets", labels, shape[-1], error=RuntimeError)

    scores = widened(log_probs if batched else log_probs.unsqueeze(1))[:duration]
    emitted = take_along(scores, labels.unsqueeze(0), 2).clamp(min=_NEVER)
    emitted = where(iota(duration)[:, None, None] < frames, emitted, 0)
    likelihoods = _log_likelihoods(emitted, labels, frames, lengths.clamp(max=width))
    lengths = lengths.squeeze(1)
    impossible = (likelihoods < _NEVER / 2) | (lengths > width)
    losses = where(impossible, 0 if zero_infinity else math.inf, -likelihoods)
    if reduction == "mean":
        losses = losses / lengths.clamp(min=1)
    return narrowed(reduced("ctc_loss", losses if batched else losses[0], reduction), log_probs)
