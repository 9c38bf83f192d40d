"""Formulas for pooling."""

from __future__ import annotations

import math

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.creation.factories import zeros
from dualgrad.ops.indexing.gather import add_along


def added_into_planes(values: Tensor, indices: Tensor, shape: Shape, counts: Shape) -> Tensor:
    """Zeros of the given shape, with values added at flat indices into each plane."""
    rank = len(counts)
    planes = zeros(*shape[:-rank], math.prod(shape[-rank:]), dtype=values.dtype)
    total = add_along(planes, indices.flatten(-rank), values.flatten(-rank), len(shape) - rank)
    return total.reshape(shape)
