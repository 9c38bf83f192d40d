"""Formulas for the paths of `ctc_loss`. See Note [Alignments]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.core import dtypes
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.creation.factories import _full, iota
from dualgrad.ops.indexing.gather import add_along, shaped
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.lattice import lattice, step_along


def _origins(before: Tensor, outside: float) -> Tensor:
    """For each frame, move and state, the entry where that move began."""
    *outer, size = before._data.shape
    padded, last = cat([_full((*outer, 2), outside, before.dtype), before], -1), len(outer)
    steps = [step_along(last + 1, dim) for dim in range(last + 1)]
    steps.insert(last, step_along(last + 1, last, by=-1))
    return lattice(padded, (*outer, 3, size), tuple(steps), step_along(last + 1, last, by=2))


@fused()
def _reached(paths: Tensor, spoken: Tensor) -> Tensor:
    """Finite, so that no `inf - inf` arises."""
    return where(spoken, paths, 0).maximum(dtypes.finfo(paths.dtype).min)


@fused()
def _allowed(origins: Tensor, move: Tensor, skips: Tensor) -> Tensor:
    return where(skips | (move < 2), origins, -math.inf)


def _arrival_shares(paths: Tensor, spoken: Tensor, skips: Tensor) -> Tensor:
    """The share of each state's probability that came by each of the three moves."""
    count, size = skips._data.shape
    origins, move = _origins(_reached(paths, spoken), -math.inf), shaped(iota(3), (3, 1))
    return _allowed(origins, move, shaped(skips, (count, 1, 1, size))).softmax(-2)


@fused()
def _at_end(
    row: Tensor, state: Tensor, grad: Tensor, likelihood: Tensor, frames: Tensor, length: Tensor
) -> Tensor:
    is_end = (row == frames + 1) & (state == 2 * length)
    return where(is_end & (likelihood != -math.inf), grad, 0)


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
    count, rows, size = paths._data.shape
    row, column = shaped(iota(rows + 1), (rows + 1, 1)), (count, 1, 1)
    spoken = row[:-1] <= shaped(frames, column)
    parts = []
    if grad[0] is not None:
        each = [shaped(x, column) for x in (grad[0], likelihoods, frames, lengths)]
        parts.append(_at_end(row, iota(size), *each))
    if grad[1] is not None:
        parts.append(cat([where(spoken, grad[1], 0), _full((count, 1, size), 0, paths.dtype)], 1))
    shares, seeds = _arrival_shares(paths, spoken, skips), sum(parts[1:], parts[0])
    flow = PRIMITIVES["alignment_flow"].call(shares, seeds, True)
    emitted = where(spoken[:, 1:], flow[:, 1:-1], 0).transpose(0, 1)
    return add_along(_full(shape, 0, paths.dtype), shaped(states, (1, count, size)), emitted, 2)


def flow_by_move(result: Tensor, adjoint: Tensor, backward: bool) -> Tensor:
    """A share carries the flow at one end of its move to the gradient at the other."""
    early, late = (adjoint, result) if backward else (result, adjoint)
    return _origins(early[..., :-1, :], 0) * late[..., 1:, None, :]
