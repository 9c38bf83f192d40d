"""Making one batch, in whichever process does the work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dualgrad.utils.data.collate import default_collate
from dualgrad.utils.data.dataset import IterableDataset, gather, resolve
from dualgrad.utils.data.sampler import BatchSampler


@dataclass
class Fetcher:
    """The part of a loader that a worker needs."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    #: How to cut a stream into batches.
    batch_size: int | None
    drop_last: bool

    @property
    def streams(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def stream(self) -> Iterator[Any]:
        """The batches of an `IterableDataset`."""
        size = self.batch_size
        items = self.dataset if size is None else BatchSampler(self.dataset, size, self.drop_last)
        return (self.collate(item) for item in items)

    def fetch(self, indices: Any) -> Any:
        """The batch of some indices or, without batching, the sample of one."""
        if not self.batched:
            return self.collate(self.dataset[indices])
        dataset, indices = resolve(self.dataset, indices)
        if self.collate is default_collate and (batch := gather(dataset, indices)) is not None:
            return batch
        together = getattr(dataset, "__getitems__", None)
        return self.collate(together(indices) if together else [dataset[i] for i in indices])
