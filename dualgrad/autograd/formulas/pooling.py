"""Formulas for pooling."""

from __future__ import annotations

import math

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Shape
from dualgrad.ops.creation.factories import _full
from dualgrad.ops.indexing.gather import add_along, shaped


def added_into_planes(values: Tensor, indices: Tensor, shape: Shape, counts: Shape) -> Tensor:
    """Zeros of the given shape, with values added at flat indices into each plane."""
    leading, size = shape[: -len(counts)], math.prod(shape[-len(counts) :])
    rows, planes = (*leading, math.prod(counts)), _full((*leading, size), 0, values.dtype)
    return shaped(
        add_along(planes, shaped(indices, rows), shaped(values, rows), len(leading)), shape
    )
