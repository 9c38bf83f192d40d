"""An operator's scratch memory is in proportion to its job, not to the largest array in sight."""

import tracemalloc

import pytest

import dualgrad as dg
from dualgrad import functional as F
from tests.helpers import assert_close


def within(limit, job):
    """The job's result, for which it may allocate so many bytes once its code exists."""
    job()
    tracemalloc.start()
    try:
        result = job()
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
    return result


@pytest.mark.parametrize("dtype", [dg.int16, dg.int32, dg.int64])
def test_a_search_does_not_copy_a_long_sequence(dtype):
    sequence, keys = (dg.arange(200_000) // 10).to(dtype), dg.arange(100).to(dtype)
    assert within(50_000, lambda: dg.searchsorted(sequence, keys)).equal(dg.arange(100) * 10)


def test_a_bag_does_not_copy_a_transposed_table():
    table, rows = dg.arange(200_000.0).reshape(20, -1).T, dg.tensor([[7, 2], [2, 9000]])
    sums = within(50_000, lambda: F.embedding_bag(rows, table, mode="sum"))
    assert sums.equal(table[rows].sum(1))


def test_a_deep_filter_does_not_copy_the_volume_for_each_tap():
    volume, weight = dg.ones(1, 1, 400, 16, 16), dg.ones(1, 1, 200, 1, 1, requires_grad=True)
    (slope,) = within(10**7, lambda: dg.autograd.grad(F.conv3d(volume, weight).sum(), weight))
    assert_close(slope, dg.full(weight.shape, 201.0 * 16 * 16))
