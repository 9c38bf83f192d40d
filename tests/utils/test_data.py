"""Datasets, samplers and the loader, with and without workers."""

import collections
import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.native import threads
from dualgrad.utils import data
from dualgrad.utils.data import DataLoader, TensorDataset
from tests.helpers import assert_close

Point = collections.namedtuple("Point", "x y")


def _lists(loader):
    return [batch.tolist() for batch in loader]


class Sharded(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


class Calling(data.Dataset):
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.function(index)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"sampler": [4, 1]}, [[4], [1]]),
        ({"batch_sampler": [[3], [0, 0]]}, [[3], [0, 0]]),
        ({"batch_size": 3, "collate_fn": sum}, [3, 7]),
    ],
)
def test_batches(options, want, workers):
    loader = DataLoader(np.arange(5), num_workers=workers, **options)
    assert (_lists(loader), len(loader)) == (want, len(want))


def _threads(_):
    return dg.get_num_threads()


def test_workers_use_one_thread(monkeypatch):
    monkeypatch.setattr(threads, "_wanted", 3)
    loader = DataLoader(Calling(_threads), 4, num_workers=1)
    assert (_lists(loader), dg.get_num_threads()) == ([[1] * 4], 3)


def test_streams():
    assert _lists(DataLoader(Sharded() + Sharded(), 5, drop_last=True)) == [
        [0, 1, 2, 3, 4],
        [5, 6, 0, 1, 2],
    ]
    assert _lists(DataLoader(Sharded(), 3, num_workers=2)) == [[0, 2, 4], [1, 3, 5], [6]]


def test_a_tensor_dataset_is_gathered_unless_a_subclass_changes_samples(monkeypatch):
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return [x * 2 for x in super().__getitem__(index)]

    x, y, reads = dg.randn(6, 2), dg.arange(6), []
    want, read = [x[[5, 1]], y[[5, 1]]], dg.Tensor.__getitem__
    monkeypatch.setattr(dg.Tensor, "__getitem__", lambda *a: reads.append(1) or read(*a))
    assert_close(next(iter(DataLoader(data.Subset(TensorDataset(x, y), [5, 1]), 2))), want)
    assert len(reads) == 2
    doubled = next(iter(DataLoader(data.Subset(Doubled(x, y), [5, 1]), 2)))
    assert_close(doubled, [part * 2 for part in want])


def test_shuffles_are_seeded_and_do_not_depend_on_workers():
    def passes(workers):
        dg.manual_seed(1)
        loader = DataLoader(range(20), 20, shuffle=True, num_workers=workers)
        return _lists(loader) + _lists(loader)

    first, second = passes(0)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
    assert passes(2) == [first, second]


def _draws(_):
    return np.array([dg.rand(()).item(), np.random.rand(), random.random()])


def test_workers_draw_differently_but_reproducibly():
    def draws(persistent):
        options = {"persistent_workers": persistent, "generator": dg.Generator().manual_seed(3)}
        loader = DataLoader(Calling(_draws), num_workers=2, **options)
        return np.ravel(_lists(loader) + _lists(loader)).tolist()

    assert len(set(fresh := draws(False))) == 24
    assert draws(True) == fresh


def _pid(_):
    return os.getpid()


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_end_with_their_loader(persistent):
    loader = DataLoader(Calling(_pid), None, num_workers=1, persistent_workers=persistent)
    pids = {next(iter(loader)), next(iter(loader))}
    assert len(pids) == (1 if persistent else 2)
    del loader
    deadline = time.monotonic() + 30
    while pids & {child.pid for child in multiprocessing.active_children()}:
        assert time.monotonic() < deadline


def test_a_program_that_abandons_large_batches_exits():
    code = """
import dualgrad as dg
for _ in range(10):
    next(iter(dg.utils.data.DataLoader(dg.ones(8, 1_000_000), num_workers=2)))
"""
    root = Path(dg.__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def _oversleep(_):
    time.sleep(600)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dataset": Calling({0: 0}.__getitem__)}, KeyError, "1"),
        ({"dataset": Calling(os._exit)}, RuntimeError, "exited unexpectedly"),
        ({"dataset": Calling(_oversleep), "timeout": 0.05}, RuntimeError, "timed out"),
        ({"dataset": [1], "worker_init_fn": len}, TypeError, "len"),
    ],
)
def test_a_failing_worker_raises(options, error, message):
    with pytest.raises(error, match=message):
        list(DataLoader(num_workers=2, **options))


def test_spawned_workers():
    dataset = TensorDataset(dg.arange(3))
    ((batch,),) = DataLoader(dataset, 3, num_workers=1, multiprocessing_context="spawn")
    assert batch.tolist() == [0, 1, 2]


def test_collation():
    batch = data.default_collate(
        [{"p": Point(i, i / 2), "s": "ab"[i], "t": (np.float32(i), i > 0)} for i in range(2)]
    )
    assert_close(batch["p"].y, dg.tensor([0, 0.5], dtype=dg.float64))
    assert [x.dtype for x in (batch["p"].x, *batch["t"])] == [dg.int64, dg.float32, dg.bool]
    assert batch["s"] == ["a", "b"]


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda: data.default_collate([[1], [1, 2]]), RuntimeError),
        (lambda: data.default_collate([np.ones(1), np.ones(2)]), RuntimeError),
        (lambda: data.default_collate([None]), TypeError),
        (lambda: TensorDataset(dg.ones(2), dg.ones(3)), AssertionError),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ValueError),
        (lambda: DataLoader([], shuffle=True), ValueError),
        (lambda: DataLoader([1], 0), ValueError),
        (lambda: DataLoader(Sharded(), shuffle=True), ValueError),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), ValueError),
        (lambda: data.random_split(range(5), [2, 2]), ValueError),
        (lambda: data.DistributedSampler(range(5), 2, 2), ValueError),
    ],
)
def test_mistakes(action, error):
    with pytest.raises(error):
        action()


@pytest.mark.parametrize(("lengths", "want"), [([7, 4], [7, 4]), ([0.3, 0.3, 0.4], [4, 3, 4])])
def test_random_split(lengths, want):
    parts = data.random_split(range(11), lengths)
    assert list(map(len, parts)) == want
    joined = data.ConcatDataset(parts)
    assert list(joined) != sorted(joined) == list(range(11))
    assert joined[-1] == parts[-1][-1]


def test_samplers():
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.RandomSampler(range(3), True, 50)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]
    counts = np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 4000)))
    assert_close(counts / 4000, np.array([0.25, 0, 0.75]), 0.02)


@pytest.mark.parametrize(("drop_last", "length", "distinct"), [(False, 4, 10), (True, 3, 9)])
def test_ranks_share_the_indices(drop_last, length, distinct):
    samplers = [data.DistributedSampler(range(10), 3, r, drop_last=drop_last) for r in range(3)]
    shares = np.array([list(sampler) for sampler in samplers])
    assert (shares.shape, len(samplers[0]), len(np.unique(shares))) == (
        (3, length),
        length,
        distinct,
    )
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != shares[0].tolist()


def test_a_mapping_keeps_its_class_and_gets_only_the_batch():
    batch = data.default_collate([collections.Counter(a=1), collections.Counter(a=2)])
    assert (type(batch), batch["a"].tolist()) == (collections.Counter, [1, 2])
