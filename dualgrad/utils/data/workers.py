"""Making batches in other processes.

Each worker is a pool of one process, and they take turns. So which worker makes which batch, and
with it every random draw, is the same from run to run.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualgrad.core.generator import manual_seed
from dualgrad.native.threads import set_num_threads
from dualgrad.utils.data.fetch import Fetcher


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this process is, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class _Worker:
    """What a worker process keeps between tasks."""

    fetcher: Fetcher
    setup: Callable[[int], object] | None = None
    info: WorkerInfo | None = None
    stream: Iterator[Any]
    told_to_stop = False


_here = _Worker()


def get_worker_info() -> WorkerInfo | None:
    """Facts about the loader's worker that runs this code; None in the main process."""
    return _here.info


def _start(fetcher: Fetcher, setup: Callable[[int], object] | None) -> None:
    _here.fetcher, _here.setup = fetcher, setup
    set_num_threads(1)  # The workers are the parallelism, and share the cores with the training.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process deals with Ctrl-C.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextlib.contextmanager
def _terminable() -> Iterator[None]:
    """A worker may die only within a task. Half a result would block its pool's reader for ever."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _here.told_to_stop:
        os._exit(0)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, lambda *_: setattr(_here, "told_to_stop", True))


@_terminable()
def _begin_pass(number: int, count: int, seed: int) -> None:
    _here.info = WorkerInfo(number, count, seed, _here.fetcher.dataset)
    manual_seed(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    if _here.setup is not None:
        setup, _here.setup = _here.setup, None
        setup(number)
    if _here.fetcher.streams:
        _here.stream = _here.fetcher.stream()


@_terminable()
def _next_batch(indices: Any) -> list[Any]:
    """A list of one batch, or of none at the end of a stream."""
    if _here.fetcher.streams:
        return list(itertools.islice(_here.stream, 1))
    return [_here.fetcher.fetch(indices)]


def _stop(pools: list[ProcessPoolExecutor], owner: int) -> None:
    if os.getpid() != owner:  # A forked copy.
        return
    for pool in pools:
        # A worker may be stuck in the dataset, and `Executor` has no way to end one before 3.14.
        for process in list((pool._processes or {}).values()):
            process.terminate()
        pool.shutdown(wait=False, cancel_futures=True)


class Workers:
    """Processes that live until `stop` is called or this object is dropped."""

    def __init__(
        self, fetcher: Fetcher, count: int, setup: Callable[[int], object] | None, context: Any
    ) -> None:
        context = multiprocessing.get_context(context) if isinstance(context, str) else context
        self.pools = [
            ProcessPoolExecutor(1, context, _start, (fetcher, setup)) for _ in range(count)
        ]
        self.stop = weakref.finalize(self, _stop, self.pools, os.getpid())

    def batches(
        self, tasks: Iterable[Any], seed: int, prefetch: int, timeout: float
    ) -> Iterator[Any]:
        """One pass, with `prefetch` batches under way in each worker."""
        tasks, count = iter(tasks), len(self.pools)
        pending: deque[tuple[ProcessPoolExecutor, Future[Any]]] = deque()

        def ask(pool: ProcessPoolExecutor) -> None:
            pending.extend((pool, pool.submit(_next_batch, x)) for x in itertools.islice(tasks, 1))

        try:
            starts = [p.submit(_begin_pass, i, count, seed + i) for i, p in enumerate(self.pools)]
            for start in starts:
                start.result()
            for pool in self.pools * prefetch:
                ask(pool)
            while pending:
                pool, future = pending.popleft()
                if timeout and not wait([future], timeout).done:
                    raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
                for batch in future.result():
                    ask(pool)
                    yield batch
        except BrokenProcessPool as error:
            raise RuntimeError(
                "DataLoader: a worker exited unexpectedly; pass num_workers=0 to see why"
            ) from error
