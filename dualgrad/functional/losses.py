"""Loss functions."""

from __future__ import annotations

from dualgrad.core.tensor import Tensor
from dualgrad.functional.activations import log_softmax
from dualgrad.ops.indexing.gather import checked_index, take_along
from dualgrad.ops.pointwise.comparison import where

__all__ = ["cross_entropy"]


def cross_entropy(input: Tensor, target: Tensor, *, ignore_index: int = -100) -> Tensor:
    """The mean negative log-likelihood of class indices, given logits along dimension 1."""
    if input.ndim < 2 or target.shape != (input.shape[0], *input.shape[2:]):
        raise ValueError(
            f"cross_entropy: logits of shape {input._data.shape} do not fit targets of shape "
            f"{target._data.shape}, which must be the same without the classes"
        )
    classes = target.unsqueeze(1)
    counted = classes != ignore_index
    index = checked_index("cross_entropy", classes * counted, input.shape[1])
    return where(counted, take_along(log_softmax(input, 1), index, 1), 0).sum() / -counted.sum()
