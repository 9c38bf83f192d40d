"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np

from dualgrad.core.generator import Generator
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.ops.random.basic import randperm

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

T_co = TypeVar("T_co", covariant=True)


class Indexed(Protocol[T_co]):
    """Whatever can serve as a dataset without being one, such as a list."""

    def __getitem__(self, index: int, /) -> T_co: ...


class Dataset(Generic[T_co]):
    """Samples by index. A subclass defines `__getitem__` and `__len__`.

    It may also define `__getitems__(indices)`, to fetch the samples of a batch together.
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__()")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co]):
    """A stream of samples. A subclass defines `__iter__`, which every worker runs for itself."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__()")

    def __add__(self, other: Any) -> Dataset[T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"TensorDataset: expected tensors, got {type(tensor).__name__}; "
                    "convert it with dualgrad.as_tensor()"
                )
        if len(set(lengths := [len(tensor) for tensor in tensors])) != 1:
            raise AssertionError(f"TensorDataset: needs tensors of one length, got {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    """The samples of a dataset at some indices."""

    def __init__(self, dataset: Indexed[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = cast("Dataset[T_co]", dataset), indices

    def __getitem__(self, index: Any) -> T_co:
        many = isinstance(index, list)
        return self.dataset[[self.indices[i] for i in index] if many else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """Several datasets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(d, IterableDataset) for d in self.datasets):
            raise AssertionError(
                "ConcatDataset: needs indexed datasets; ChainDataset joins streams"
            )
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Any:
        if not -len(self) <= index < len(self):
            error = ValueError if index < 0 else IndexError
            raise error(f"index {index} is outside a ConcatDataset of {len(self)} samples")
        index = index % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """Several streams, one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[T_co]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(
    dataset: Indexed[T_co], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[T_co]]:
    """Deal a dataset into random subsets, with given lengths or with shares that add up to 1."""
    total, sizes = len(cast("Sized", dataset)), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * share) for share in lengths]
        for position in range(total - sum(sizes)):
            sizes[position % len(sizes)] += 1
    if sum(sizes) != total or any(length < 0 for length in lengths):
        raise ValueError(
            f"random_split: {list(lengths)} must add up to 1 or to the dataset's length, {total}"
        )
    order = iter(randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, size))) for size in sizes]


def _behaves_as(dataset: Any, kind: type[Dataset[Any]]) -> bool:
    """Whether a dataset is of a class, and has no way of its own to fetch samples."""
    fetch = getattr(type(dataset), "__getitem__", None)
    return fetch is kind.__getitem__ and not hasattr(dataset, "__getitems__")


def resolve(dataset: Any, indices: Any) -> tuple[Any, Any]:
    """The dataset under any subsets, and the same samples' indices in it."""
    while _behaves_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset.indices[i] for i in indices]
    return dataset, indices


def gather(dataset: Any, indices: Any) -> list[Tensor] | None:
    """The collated batch of a plain `TensorDataset`, by one gather from each tensor; else None."""
    if not (_behaves_as(dataset, TensorDataset) and {int, np.int64} >= set(map(type, indices))):
        return None
    rows = wrap(np.array(indices, np.int64))
    return [tensor[rows] for tensor in dataset.tensors]
