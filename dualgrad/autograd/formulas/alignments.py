"""Formulas for the paths of `ctc_loss`. See Note [Alignments]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core import dtypes
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.creation.factories import full, iota, zeros
from dualgrad.ops.indexing.gather import add_along
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.shape.joining import cat, stack


def _origins(before: Tensor, outside: float) -> Tensor:
    """For each frame, move and state, the entry where that move began."""
    padded = cat([full((*before.shape[:-1], 2), outside, dtype=before.dtype), before], -1)
    return stack([before, padded[..., 1:-1], padded[..., :-2]], -2)


def _arrival_shares(paths: Tensor, skips: Tensor) -> Tensor:
    """The share of each state's probability that came by each of the three moves."""
    allowed = skips[:, None, None] | (iota(3) < 2).unsqueeze(1)
    reached = paths.maximum(dtypes.finfo(paths.dtype).min)  # So that no `inf - inf` arises.
    return _origins(reached, -math.inf).where(allowed, -math.inf).softmax(-2)


def alignment_paths_backward(
    grad: Sequence[Tensor | None],
    shape: Shape,
    frames: Tensor,
    lengths: Tensor,
    result: Sequence[Tensor],
) -> Tensor:
    """The gradient flows back along the moves, divided as the probability arrived.

    A sequence's likelihood is what would arrive at its last blank in one more frame.
    """
    likelihoods, paths, states, skips = result
    count, rows, size = paths.shape
    row, last = iota(rows + 1).unsqueeze(1), frames.reshape(count, 1, 1)
    spoken = row[:-1] <= last
    seeds = zeros(count, rows + 1, size, dtype=paths.dtype)
    if grad[1] is not None:
        seeds = cat([where(spoken, grad[1], 0), seeds[:, :1]], 1)
    if grad[0] is not None:
        ends = (row == last + 1) & (iota(size) == 2 * lengths.reshape(count, 1, 1))
        spelled = where(likelihoods == -math.inf, 0, grad[0])
        seeds = seeds + where(ends, spelled.reshape(count, 1, 1), 0)
    shares = _arrival_shares(where(spoken, paths, 0), skips)
    flow = PRIMITIVES["alignment_flow"].call(shares, seeds, True)
    emitted = where(spoken[:, 1:], flow[:, 1:-1], 0).transpose(0, 1)
    return add_along(zeros(shape, dtype=paths.dtype), states.unsqueeze(0), emitted, 2)


def flow_by_move(result: Tensor, adjoint: Tensor, backward: bool) -> Tensor:
    """A share carries the flow at one end of its move to the gradient at the other."""
    early, late = (adjoint, result) if backward else (result, adjoint)
    return _origins(early[..., :-1, :], 0) * late[..., 1:, None, :]
