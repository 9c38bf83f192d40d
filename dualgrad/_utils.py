"""Packing several tensors into one vector, and back."""

from __future__ import annotations

from collections.abc import Sequence

from dualgrad.core.tensor import Tensor
from dualgrad.ops.shape.joining import cat


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """The elements of all the tensors in one vector. That of a single tensor may be a view."""
    vectors = [x.ravel() for x in tensors]
    return vectors[0] if len(vectors) == 1 else cat(vectors)


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views of consecutive parts of a vector, in the shapes of the given tensors."""
    sizes = [x.numel() for x in tensors]
    parts = flat.narrow(0, 0, sum(sizes)).split(sizes)
    return tuple([part.view_as(x) for part, x in zip(parts, tensors, strict=True)])
