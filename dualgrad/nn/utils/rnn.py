"""Batches of sequences that differ in length: padded, or packed without padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core.shapes import as_ints
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.creation.data import tensor
from dualgrad.ops.creation.factories import full
from dualgrad.ops.shape.joining import cat

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pad_packed_sequence",
    "pad_sequence", "unpad_sequence", "pack_sequence", "unpack_sequence",
]  # fmt: skip


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The first step of every sequence, then the second of those that have one, and so on.

    `batch_sizes` counts the rows of `data` at each step. Within a step the longest sequence comes
    first: `sorted_indices` is that order, and `unsorted_indices` its inverse.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences, with `data` converted as by `Tensor.to`."""
        return self._replace(data=self.data.to(*args, **kwargs))

    def float(self) -> PackedSequence:
        """The same sequences in `float32`."""
        return self._replace(data=self.data.float())

    def double(self) -> PackedSequence:
        """The same sequences in `float64`."""
        return self._replace(data=self.data.double())


def _lengths(name: str, lengths: Tensor | Sequence[int], count: int) -> Array:
    listed = lengths.tolist() if isinstance(lengths, Tensor | np.ndarray) else lengths
    found = np.array(as_ints(name, listed), np.int64)
    if len(found) != count:
        raise RuntimeError(
            f"{name}: needs a length for each of {count} sequences, got {len(found)}"
        )
    return found


def _spread(rows: Tensor, places: Array, padding_value: float) -> Tensor:
    """The rows that `places` names, and padding where it is -1."""
    padding = full((1, *rows.shape[1:]), padding_value, dtype=rows.dtype)
    result: Tensor = cat([rows, padding])[tensor(places)]
    return result


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack sequences of shape (L, N, ...), or (N, L, ...) with `batch_first`.

    Unless `enforce_sorted` is turned off, the longest must come first.
    """
    name = "pack_padded_sequence"
    if input.ndim < 2 or not input.numel():
        raise RuntimeError(
            f"{name}: needs a batch of sequences, got the shape {tuple(input.shape)}"
        )
    input = input.transpose(0, 1) if batch_first else input
    counts = _lengths(name, lengths, input.shape[1])
    if counts.min() < 1 or counts.max() > len(input):
        raise RuntimeError(
            f"{name}: lengths must be from 1 to {len(input)}, got {counts.min()} to {counts.max()}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            f"{name}: the longest sequence must come first; pass enforce_sorted=False"
        )
    order = np.argsort(-counts, kind="stable")
    present = np.arange(counts.max())[:, None] < counts[order]
    steps, ranks = present.nonzero()
    data = input[tensor(steps), tensor(order[ranks])]
    return PackedSequence(data, tensor(present.sum(1)), None if enforce_sorted else tensor(order))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`. Returns the padded batch and the lengths."""
    sizes = np.array(sequence.batch_sizes.tolist(), np.int64)
    if total_length is not None:
        if total_length < len(sizes):
            raise ValueError(
                f"pad_packed_sequence: total_length={total_length} is below the longest "
                f"sequence's length {len(sizes)}"
            )
        sizes = np.pad(sizes, (0, total_length - len(sizes)))
    inverse = sequence.unsorted_indices
    ranks = np.arange(sizes[0]) if inverse is None else np.array(inverse.tolist())
    present = ranks < sizes[:, None]
    places = np.where(present, (sizes.cumsum() - sizes)[:, None] + ranks, -1)
    padded = _spread(sequence.data, places.T if batch_first else places, padding_value)
    return padded, tensor(present.sum(0))


def pad_sequence(
    sequences: Tensor | Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of shapes (length, ...) as (L, N, ...), padded to the longest."""
    parts = list(sequences)
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side is 'left' or 'right', got {padding_side!r}")
    if not parts or any(not x.ndim or x.shape[1:] != parts[0].shape[1:] for x in parts):
        raise RuntimeError(
            "pad_sequence: needs sequences whose shapes differ only in the first dimension, "
            f"got {[tuple(x.shape) for x in parts]}"
        )
    counts = np.array([len(x) for x in parts])
    steps = np.arange(counts.max())[:, None] - (counts.max() - counts) * (padding_side == "left")
    places = np.where((steps >= 0) & (steps < counts), counts.cumsum() - counts + steps, -1)
    return _spread(cat(parts), places.T if batch_first else places, padding_value)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    """Undo `pad_sequence`."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    counts = _lengths("unpad_sequence", lengths, len(sequences)).tolist()
    return [x.narrow(0, 0, count).clone() for x, count in zip(sequences, counts, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences. See `pack_padded_sequence`."""
    lengths = [len(x) for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
