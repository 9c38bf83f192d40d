"""Several tensors as one vector of real numbers, and the directions in which it is checked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Shape


@dataclass(frozen=True)
class Block:
    """One tensor's part of the vector. A complex element takes two places."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    #: Its places in the vector, and the numbers of the directions that move it.
    places: slice
    directions: range

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def flat(self, array: Array, rows: Shape = ()) -> Array:
        """The elements as doubles, under leading dimensions `rows`."""
        wide = np.ascontiguousarray(array, complex if self.is_complex else float)
        return wide.reshape(*rows, math.prod(self.shape)).view(float)

    def shaped(self, flat: Array) -> Array:
        """The inverse of `flat`, in new memory."""
        wide = np.ascontiguousarray(flat).view(complex if self.is_complex else float)
        return wide.reshape((*flat.shape[:-1], *self.shape)).astype(self.dtype)


class Space:
    """Its directions are the elements or, if it is `sampled`, one random vector for each block."""

    def __init__(self, names: Sequence[str], tensors: Sequence[Tensor], sampled: bool) -> None:
        self.blocks: list[Block] = []
        self.size = self.count = 0
        for name, tensor in zip(names, tensors, strict=True):
            size = tensor.numel() * (1 + tensor.is_complex())
            count = min(size, 1) if sampled else size
            places, numbers = (
                slice(self.size, self.size + size),
                range(self.count, self.count + count),
            )
            self.blocks.append(Block(name, tensor._data.shape, tensor._data.dtype, places, numbers))
            self.size, self.count = places.stop, numbers.stop
        #: The random vectors, side by side.
        self.weights: Array | None = None
        if sampled:
            self.weights = np.random.default_rng(self.size).uniform(0.5, 1.5, self.size)

    def flat(self, tensors: Sequence[Tensor | None], rows: Shape = ()) -> Array:
        """The vector of a tensor for each block, where None is zero."""
        vector = np.zeros((*rows, self.size))
        for block, tensor in zip(self.blocks, tensors, strict=True):
            if tensor is not None:
                vector[..., block.places] = block.flat(tensor._data, rows)
        return vector

    def chunks(self, limit: int) -> Iterator[tuple[int, range]]:
        """All directions, in runs of at most `limit` within one block, with that block's number."""
        for number, block in enumerate(self.blocks):
            for start in range(0, len(block.directions), limit):
                yield number, block.directions[start : start + limit]

    def vectors(self, number: int, directions: range) -> Array:
        """A row for each of some directions of a block, over that block's places."""
        block = self.blocks[number]
        if self.weights is not None:
            return self.weights[None, block.places]
        return np.eye(len(directions), len(block.directions), directions[0] - block.directions[0])

    def components(self, vectors: Array, absolute: bool = False) -> Array:
        """The inner products with each direction, along the last dimension."""
        if self.weights is None:
            return vectors
        starts = [block.places.start for block in self.blocks if block.directions]
        return np.add.reduceat(
            vectors * (abs(self.weights) if absolute else self.weights), starts, -1
        )

    def combination(self, factors: Array) -> Array:
        """The sum of the directions, each times its factor."""
        if self.weights is None:
            return factors
        sizes = [
            block.places.stop - block.places.start for block in self.blocks if block.directions
        ]
        return self.weights * np.repeat(factors, sizes)

    def locate(self, number: int, by_place: bool = False) -> tuple[Block, slice, str]:
        """The block of a direction or a place, all the numbers of that block, and a description."""
        for block in self.blocks:
            span = (
                block.places if by_place else slice(block.directions.start, block.directions.stop)
            )
            if number < span.stop:
                break
        if self.weights is not None and not by_place:
            return block, span, f"{block.name} along a random direction"
        element, part = divmod(number - span.start, 1 + block.is_complex)
        index = ", ".join(map(str, np.unravel_index(element, block.shape)))
        suffix = (".real", ".imag")[part] if block.is_complex else ""
        return block, span, f"{block.name}{f' at [{index}]' if index else ''}{suffix}"
