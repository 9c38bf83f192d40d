"""Formulas for losses that ask for a margin."""

from __future__ import annotations

from collections.abc import Sequence

from dualgrad.core.tensor import Tensor
from dualgrad.ops.indexing.gather import add_along
from dualgrad.ops.pointwise.comparison import where


def rival_hinges_backward(
    grad: Sequence[Tensor | None], targets: Tensor, hinges: Tensor, p: int
) -> Tensor:
    """An open hinge grows with its rival's score, and shrinks with the target's."""
    of_sums, of_hinges = grad
    parts = [] if of_hinges is None else [of_hinges]
    if of_sums is not None:
        parts.append(of_sums.unsqueeze(1) * (2 * hinges if p == 2 else 1))
    rivals = where(hinges <= 0, 0, sum(parts[1:], parts[0]))
    return add_along(rivals, targets.unsqueeze(1), -rivals.sum(1, keepdim=True), 1)
