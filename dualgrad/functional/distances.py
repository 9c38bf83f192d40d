"""Distances and angles between vectors."""

from __future__ import annotations

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.functional.common import floating, narrowed, widened
from dualgrad.ops import promotion
from dualgrad.ops.indexing.gather import common_shape
from dualgrad.ops.keywords import numpy_keywords
from dualgrad.ops.reduction.distances import pdist
from dualgrad.ops.reduction.norms import p_norm
from dualgrad.ops.registry import operator

__all__ = ["cosine_similarity", "pairwise_distance", "pdist"]


@fused()
def _unit_products(x1: Tensor, norm1: Tensor, x2: Tensor, norm2: Tensor, eps: float) -> Tensor:
    return x1 / norm1.clamp(min=eps) * (x2 / norm2.clamp(min=eps))


@operator()
@numpy_keywords
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along a dimension. No norm counts below `eps`."""
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps cannot be negative, got {eps}")
    shape = common_shape("cosine_similarity", x1._data.shape, x2._data.shape)
    x1, x2 = promotion.promote("cosine_similarity", x1, x2)
    floating("cosine_similarity", x1)

    def with_norm(x: Tensor) -> tuple[Tensor, Tensor]:
        # A vector that only repeats across the other dimensions is measured once.
        x = widened(x)
        if x._data.shape != shape:
            x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
            if -len(shape) <= dim < len(shape) and x.shape[dim] != shape[dim]:
                x = x.expand(shape)
        return x, p_norm("cosine_similarity", x, 2, dim, True)

    return narrowed(_unit_products(*with_norm(x1), *with_norm(x2), eps).sum(dim), x1)


@operator()
@numpy_keywords
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)
