"""Indexing: subscripts beside NumPy's, repeated indices, writes in place, and errors."""

import math
import tracemalloc

import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import assert_close, doubles, leaf

ALL = slice(None)
MASK = np.array([[True, False, True, True], [False, False, True, False], [True] * 4])


@pytest.mark.parametrize(
    "key",
    [
        (ALL, MASK),
        ([1], MASK),
        (np.array([[0], [1]]), MASK, slice(1, None)),
        ([0, 1], ALL, [3, -1]),
        (ALL, MASK[:, 0], None, ALL, [0, 1]),
        (..., np.zeros((0, 2), int)),
        (True, ALL, [2]),
    ],
)
@pytest.mark.parametrize("tracked", [False, True])
def test_subscripts_agree_with_numpy(key, tracked):
    array = np.arange(48.0).reshape(2, 3, 4, 2)
    x = doubles(array).requires_grad_(tracked).clone()
    assert_close(x[key], array[key])
    x[key] = -x[key]
    array[key] = -array[key]
    assert_close(x, array)


def test_only_the_last_of_repeated_writes_has_a_gradient():
    x, values = leaf([1, 2]), leaf([3, 4])
    result = x.index_copy(0, dg.tensor([1, 1]), values)
    assert_close(result, [1, 4])
    result.sum().backward()
    assert (x.grad.tolist(), values.grad.tolist()) == ([1, 0], [0, 1])


@pytest.mark.parametrize(("include_self", "shares"), [(True, [1, 1, 1, 0]), (False, [0, 1, 1, 0])])
def test_ties_for_an_extreme_share_the_gradient(include_self, shares):
    x = leaf([2, 2, 2, 1])
    index = dg.tensor([0, 0, 0])
    x[:1].scatter_reduce(0, index, x[1:], "amax", include_self=include_self).backward()
    assert_close(x.grad, np.array(shares) / sum(shares))


def test_an_infinite_factor_stays_with_its_own_index():
    values = leaf([math.inf, 2, 3, 5])
    dg.ones(2).double().index_reduce(0, dg.tensor([0, 0, 1, 1]), values, "prod")[1].backward()
    assert_close(values.grad[2:], [5, 3])


INDEX, ROWS = dg.tensor([5, 2, 5]), dg.ones(3, 500)
WRITES = {
    "index_add_": lambda x: x.index_add_(0, INDEX, ROWS),
    "index_copy_": lambda x: x.index_copy_(0, INDEX, ROWS),
    "index_fill_": lambda x: x.index_fill_(1, INDEX, 1),
    "index_reduce_": lambda x: x.index_reduce_(0, INDEX, ROWS, "amax", include_self=False),
    "index_put_": lambda x: x.index_put_((INDEX, INDEX), ROWS[:, 0], accumulate=True),
    "scatter_": lambda x: x.scatter_(1, INDEX[None], 1),
    "scatter_add_": lambda x: x.scatter_add_(0, INDEX[None], ROWS),
    "put_": lambda x: x.put_(INDEX, ROWS[:, 0]),
    "fill_diagonal_": lambda x: x.fill_diagonal_(1),
    "setitem": lambda x: x.__setitem__(INDEX, 1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_untracked_writes_cost_only_the_part_written(write):
    tracked = dg.zeros(500, 500, requires_grad=True).clone()
    write(tracked)
    x = dg.zeros(500, 500)
    tracemalloc.start()
    try:
        write(x)
        assert tracemalloc.get_traced_memory()[1] < 500 * 500 * 4 / 10
    finally:
        tracemalloc.stop()
    assert x.any() and x._version
    assert_close(x, tracked)


def test_a_write_may_read_its_own_target():
    x = doubles([1, 2, 3])
    order = dg.tensor([2, 0, 1])
    assert_close(x.index_add_(0, order, x), [3, 5, 4])
    assert_close(x.scatter_(0, order, x), [5, 4, 3])
    assert_close(x.index_reduce_(0, order, x, "prod", include_self=False), [4, 3, 5])
    assert order.index_reduce_(0, order, order + 1, "amax", include_self=False).tolist() == [
        1,
        2,
        3,
    ]


def test_overlapping_strided_scatter_keeps_the_last_value():
    x, src = leaf([0, 0, 0, 0]), leaf([[1, 2], [3, 4]])
    result = x.as_strided_scatter(src, (2, 2), (1, 1))
    assert_close(result, [1, 3, 4, 0])
    result.sum().backward()
    assert (x.grad.tolist(), src.grad.tolist()) == ([0, 0, 0, 1], [[1, 0], [1, 1]])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("rows", [3, 40])
def test_searches_in_many_rows(rows, side):
    drawn = np.random.default_rng(0).choice([0, 1, 2, 3, math.inf, math.nan], (rows, 16))
    sequences, values = np.sort(drawn[:, :11]), drawn[:, 11:]
    want = [row.searchsorted(keys, side) for row, keys in zip(sequences, values, strict=True)]
    assert_close(dg.searchsorted(doubles(sequences), doubles(values), side=side), want)


def test_empty_segments():
    data, lengths = doubles([1, 3]), dg.tensor([0, 2])
    wants = {"sum": [0, 4], "prod": [1, 3], "mean": [math.nan, 2], "max": [-math.inf, 3]}
    for reduce, want in wants.items():
        assert_close(dg.segment_reduce(data, reduce, lengths=lengths), want)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(("reduce", "ufunc"), [("prod", np.multiply), ("amax", np.maximum)])
def test_long_slices_combine_with_their_own_old_values(reduce, ufunc, dim):
    old = np.random.default_rng(0).standard_normal((3, 2000))
    want, x = old.copy(), dg.tensor(old).transpose(0, dim)
    ufunc.at(want, [1, 2, 1], old)
    x.index_reduce_(dim, dg.tensor([1, 2, 1]), x, reduce)
    assert_close(x.transpose(0, dim), want)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "complex128"])
@pytest.mark.parametrize("whole_slices", [False, True])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_many_elements_at_an_index(dim, whole_slices, dtype):
    rng = np.random.default_rng(0)
    old, new = rng.integers(-2, 3, (2, 11, 12, 13)).astype(dtype)
    index = rng.integers(0, 11, old.shape)
    if whole_slices:
        index[...] = index[tuple(slice(None if d == dim else 1) for d in range(3))]
    key = tuple(index if d == dim else grid for d, grid in enumerate(np.indices(old.shape)))
    added, written = old.copy(), old.copy()
    np.add.at(added, key, new)
    written[key] = new
    x, places, values = map(dg.tensor, (old, index, new))
    assert_close(x.mT.contiguous().mT.gather(dim, places), old[key])
    assert_close(x.scatter(dim, places, values), written)
    if whole_slices:
        assert_close(x.index_add(dim, places.movedim(dim, -1)[0, 0], values), added)
    else:
        assert_close(x.scatter_add(dim, places, values), added)


def test_a_compiled_strided_scatter_follows_its_input_through_memory():
    memory = dg.arange(8.0)
    compiled = dg.compile(lambda x: x.as_strided_scatter(dg.zeros(2), (2,), (1,), 2))
    assert compiled(memory[:4]).tolist() == [0, 1, 0, 0]
    assert compiled(memory[2:6]).tolist() == [0, 0, 4, 5]


def test_put_reaches_a_tensor_that_has_no_flat_view():
    x = dg.zeros(2, 3)
    x.T.put_(dg.tensor([1]), dg.ones(1))
    assert x.tolist() == [[0, 0, 0], [1, 0, 0]]


PAST = dg.tensor([0, 3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x[:, PAST], IndexError, "index 3 is out of range"),
        (lambda x: x[PAST % 2, [0, 1, 2]], IndexError, "do not broadcast"),
        (lambda x: x.index_select(1, -PAST), IndexError, "index_select: index -3"),
        (lambda x: x.gather(1, PAST[None]), RuntimeError, "gather: index 3"),
        (lambda x: x.index_add_(1, PAST, x[:, :2]), IndexError, "index_add: index 3"),
        (lambda x: x.index_add_(1, PAST % 2, x), RuntimeError, "need a source of shape"),
        (lambda x: x.index_fill_(1, PAST.float(), 0), IndexError, "must be integers"),
        (lambda x: x.scatter_(1, PAST[None], 0), RuntimeError, "scatter: index 3"),
        (lambda x: x.scatter_(1, PAST[None] % 2, x.double()), RuntimeError, "one dtype"),
        (lambda x: x.scatter_reduce_(1, PAST[None] % 2, x, "or"), RuntimeError, "must be one of"),
        (lambda x: x[:1].expand(2, 3).index_fill_(0, PAST % 2, 0), RuntimeError, "share one"),
        (lambda x: x.put_(PAST, x), IndexError, "put: 2 indices need as many values"),
        (lambda x: x.masked_fill_(x, 0), RuntimeError, "mask must be boolean"),
        (lambda x: x.masked_fill_(x[:, :2] > 0, 0), RuntimeError, "masked_fill: shapes"),
        (lambda x: x.char().masked_fill(x > 0, 300), RuntimeError, "cannot hold"),
        (lambda x: x.masked_scatter_(x > 0, x[0]), RuntimeError, "picks 6 elements"),
        (lambda x: x.select_scatter(x, 0, 0), RuntimeError, "src must have the shape"),
        (lambda x: x.as_strided_scatter(x[0], (3,), (3,)), RuntimeError, "reaches outside"),
        (lambda x: dg.segment_reduce(x, "sum", lengths=PAST), RuntimeError, "must fit"),
        (lambda x: dg.searchsorted(x, x.T), RuntimeError, "searchsorted: the sorted sequence"),
    ],
)
def test_errors_change_nothing(call, error, message):
    x = dg.ones(2, 3)
    with pytest.raises(error, match=message):
        call(x)
    assert_close(x, np.ones((2, 3)))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "bool"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [1, 2, 7, 64])
def test_many_searches_agree_with_numpy(size, side, dtype):
    rng = np.random.default_rng(0)
    rows, keys = (rng.integers(-9, 9, (3, n)).astype(dtype) for n in (size, 101))
    if dtype == "float32":
        rows[0, -2:], keys[:, :3] = np.nan, (np.nan, np.inf, -np.inf)
    rows.sort(1)
    expected = np.stack([row.searchsorted(key, side) for row, key in zip(rows, keys, strict=True)])
    sequences, values = dg.tensor(rows), dg.tensor(keys)
    assert_close(dg.searchsorted(sequences, values, side=side), expected)
    assert_close(dg.searchsorted(sequences[0], values, side=side), rows[0].searchsorted(keys, side))


def test_a_write_reads_its_index_and_values_first():
    x = dg.tensor([1, 2, 0])
    assert x.scatter_(0, x, x.flip(0)).tolist() == [1, 0, 2]
    x[x] = x
    assert x.tolist() == [0, 1, 2]
    assert x.index_add_(0, x[:2], x[1:]).tolist() == [1, 3, 2]


@pytest.mark.parametrize("shape", [(), (0, 2), (37,), (5, 6, 7)])
def test_nonzero_lists_places_in_order(shape):
    mask = np.asarray(np.random.default_rng(0).random(shape) < 0.7).T
    assert_close(dg.tensor(mask).nonzero(), np.argwhere(mask))
