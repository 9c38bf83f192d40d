"""Formulas for the paths of `ctc_loss`. See Note [Alignments]."""

from __future__ import annotations

import math

from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.factories import full, iota
from dualgrad.ops.shape.joining import cat, stack


def _origins(table: Tensor, outside: float) -> Tensor:
    """For each frame, move and state, the table's entry where that move began."""
    before = table[..., :-1, :]
    padded = cat([full((*before.shape[:-1], 2), outside, dtype=table.dtype), before], -1)
    return stack([before, padded[..., 1:-1], padded[..., :-2]], -2)


def arrival_shares(paths: Tensor, skips: Tensor) -> Tensor:
    """The share of each state's probability that came by each of the three moves."""
    allowed = skips[..., None, None, :] | (iota(3) < 2).unsqueeze(1)
    return _origins(paths, -math.inf).where(allowed, -math.inf).softmax(-2)


def flow_by_move(result: Tensor, adjoint: Tensor, backward: bool) -> Tensor:
    """A share carries the flow at one end of its move to the gradient at the other."""
    early, late = (adjoint, result) if backward else (result, adjoint)
    return _origins(early, 0) * late[..., 1:, None, :]
