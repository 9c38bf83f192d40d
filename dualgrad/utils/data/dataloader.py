"""`DataLoader`: the batches of a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar, cast

from dualgrad.core.generator import Generator, default_generator
from dualgrad.utils.data.collate import default_collate, default_convert
from dualgrad.utils.data.dataset import Indexed, IterableDataset
from dualgrad.utils.data.fetch import Fetcher
from dualgrad.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from dualgrad.utils.data.workers import Workers

__all__ = ["DataLoader"]

T_co = TypeVar("T_co", covariant=True)
#: The settings that the samplers were built from.
_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler")


class DataLoader(Generic[T_co]):
    """Iterates over batches, made by `collate_fn` from `batch_size` samples each.

    `batch_size=None` yields single samples. With `num_workers`, that many processes make batches
    ahead, which always arrive in order. Each is seeded from `generator` for every pass, in
    dualgrad, NumPy and `random`. `pin_memory` and `in_order` are accepted and change nothing.
    """

    def __init__(
        self,
        dataset: Indexed[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streams = isinstance(dataset, IterableDataset)
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        mistakes = {
            "num_workers and timeout cannot be negative": min(num_workers, timeout) < 0,
            "prefetch_factor must be positive": prefetch_factor is not None and prefetch_factor < 1,
            "give only one of shuffle, sampler and batch_sampler": orders > 1,
            "an IterableDataset has its own order; drop shuffle and samplers": streams and orders,
            "drop_last needs a batch_size": batch_size is None and drop_last,
            "a batch_sampler replaces batch_size and drop_last": (
                batch_sampler is not None and (batch_size != 1 or drop_last)
            ),
        }
        for message, made in mistakes.items():
            if made:
                raise ValueError(f"DataLoader: {message}")
        if batch_sampler is not None:
            batch_size = None
        elif sampler is None and not streams:
            sized = cast("Sized", dataset)
            sampler = (
                RandomSampler(sized, generator=generator) if shuffle else SequentialSampler(sized)
            )
        if batch_size is not None:
            items: Any = dataset if streams else sampler
            batch_sampler = BatchSampler(items, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler, self.batch_sampler, self.generator = sampler, batch_sampler, generator
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.pin_memory = multiprocessing_context, pin_memory
        self.prefetch_factor, self.persistent_workers = prefetch_factor or 2, persistent_workers
        self._idle: list[Workers] = []

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed; make a new loader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    def _tasks(self) -> Any:
        """Something with an entry for each batch."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return self.dataset if self.sampler is None else self.sampler

    def __len__(self) -> int:
        return len(self._tasks())

    def __iter__(self) -> Iterator[Any]:
        batched = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)
        # Drawn with or without workers, so that their number does not change the shuffle.
        seed = int((self.generator or default_generator).numpy.integers(2**62))
        if self.num_workers:
            return self._from_workers(fetcher, seed)
        return fetcher.stream() if fetcher.streams else (fetcher.fetch(x) for x in self._tasks())

    def _from_workers(self, fetcher: Fetcher, seed: int) -> Iterator[Any]:
        settings = (self.num_workers, self.worker_init_fn, self.multiprocessing_context)
        workers = self._idle.pop() if self._idle else Workers(fetcher, *settings)
        tasks, healthy = itertools.repeat(None) if fetcher.streams else self._tasks(), False
        try:
            yield from workers.batches(tasks, seed, self.prefetch_factor, self.timeout)
            healthy = True
        except GeneratorExit:
            healthy = True
            raise
        finally:
            if healthy and self.persistent_workers:
                self._idle.append(workers)
            else:
                workers.stop()
