"""The nested tensor: a batch of tensors whose shapes may differ, packed end to end."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Self

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Layout, Shape
from dualgrad.ops.compound import Compound
from dualgrad.ops.shape.joining import cat


class Nested(Compound, kind="nested", remedy="unbind() or to_padded_tensor()"):
    """Its `shape` has -1 for each dimension in which the components differ.

    The last dimensions, on which all of them agree, are those of the stored values too. The ones
    before those, and always the first, are merged into the values' first.
    """

    def __init__(self, elements: Tensor, shapes: Sequence[Shape], layout: Layout) -> None:
        common = [sizes[0] if len({*sizes}) == 1 else -1 for sizes in zip(*shapes, strict=True)]
        merged = max([1, *(dim + 1 for dim, size in enumerate(common) if size < 0)])
        #: The components' shapes, and how many rows of the values each takes.
        self._shapes, self._lengths = tuple(shapes), [math.prod(x[:merged]) for x in shapes]
        self._layout = layout
        values = elements.reshape(sum(self._lengths), *common[merged:])
        super().__init__(values[...], (len(shapes), *common))

    @property
    def layout(self) -> Layout:
        """The layout that was asked for. Both are stored alike."""
        return self._layout

    def _size_along(self, dim: builtins.int) -> builtins.int:
        if (size := super()._size_along(dim)) < 0:
            raise RuntimeError(f"size: the components differ in dim {dim}; call unbind() first")
        return size

    def numel(self) -> builtins.int:
        """The number of elements in all the components."""
        return self._stored.numel()

    def values(self) -> Tensor:
        """The components end to end, as a view that derivatives flow through."""
        return self._stored[...]

    def contiguous(self, memory_format: object = None) -> Self:
        """The tensor itself, whose components always lie end to end."""
        return self

    @property
    def _parts(self) -> list[Tensor]:
        pieces = self._stored.split(self._lengths) if self._shapes else ()
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def _is_regular(self, dim: builtins.int) -> bool:
        """Whether a dimension, counted from the end, is one of the stored values' own."""
        return -dim < self._stored.ndim

    def _with_rows(self, values: Tensor) -> Nested:
        """The same components, with other last dimensions."""
        if values.shape == self._stored.shape:
            return self._holding(values)
        merged = self.ndim - self._stored.ndim
        shapes = [(*shape[:merged], *values.shape[1:]) for shape in self._shapes]
        return Nested(values, shapes, self._layout)

    def _aligned(self, other: Tensor) -> Tensor:
        if not isinstance(other, Nested) or other._shapes != self._shapes:
            raise RuntimeError(f"expected a nested tensor of the shapes {[*self._shapes]}")
        return other._stored

    def __repr__(self) -> str:
        parts = {f"[{i}]": part for i, part in enumerate(self.detach()._parts)}
        return self._printed(parts, nested=True)


def packed(name: str, parts: Sequence[Tensor], layout: Layout) -> Nested:
    """A nested tensor with a copy of these components, which derivatives flow through."""
    if len(ndims := sorted({part.ndim for part in parts})) != 1:
        raise RuntimeError(
            f"{name}: needs components with one number of dimensions, got {ndims or 'none'}"
        )
    elements = cat([part.reshape(part.numel()) for part in parts])
    return Nested(elements, [tuple(part.shape) for part in parts], layout)


def as_nested(name: str, input: Tensor) -> Nested:
    """The tensor, which must be nested."""
    if not isinstance(input, Nested):
        raise RuntimeError(f"{name}: expected a nested tensor; make one with nested_tensor()")
    return input
