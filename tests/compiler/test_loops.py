"""Kernels written as plain loops stay inside their arrays, whatever they are given."""

import math

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.native.loops import (
    Variable,
    converted,
    loops,
    refuse_unless_below,
    shared,
    span,
    together,
)

F = dg.functional
WILD = [-(2**63), -(2**32), -2, 3, 2**31, 2**62, 2**63 - 1]


@loops
def gather(table, index, result, *, checked):
    for i in span(index.shape[0]):
        if checked:
            refuse_unless_below(index[i], table.shape[0])
        result[i] = table[index[i]]


@loops
def double(values):
    flat = values.merged(0)
    for i in span(flat.shape[0]):
        flat[i] *= 2


@loops
def scaled_sums(table, index, factor, count, result):
    for rows in together(result.shape[0], count * 100):
        refuse_unless_below(index[rows], table.shape[0])
        total = Variable(converted(rows * 0, result))
        for column in span(count):
            total.add(table.at(index[rows])[column] * converted(factor, result))
        result[rows] = total.value()


@loops
def count_turns(turns):
    for i in shared(turns.shape[0], 1000):
        turns[i] += 1


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 5003])
def test_shared_and_vector_loops_reach_every_index_once(size):
    turns = np.zeros(size, np.int64)
    assert count_turns(turns) and (turns == 1).all()
    for dtype in (np.float32, np.float64):
        table, index = np.arange(15, dtype=dtype).reshape(3, 5).T, np.arange(size) % 5
        assert scaled_sums(table, index, 0.5, 2, result := np.empty(size, dtype))
        assert (result == table[index, :2].sum(1) / 2).all()


def test_any_thread_can_refuse_or_fault():
    table, index, result = np.ones((5, 3)), np.zeros(5003, np.int64), np.empty(5003)
    for count in (4, 2**64):
        with pytest.raises(AssertionError, match="scaled_sums: the kernel does not fit"):
            scaled_sums(table, index, 1.0, count, result)
    index[-1] = 5
    assert not scaled_sums(table, index, 1.0, 3, result)


def test_an_equal_dtype_is_as_good_as_the_usual_one():
    for dtype in (np.int64, np.longlong, np.dtype(np.int64, metadata={"a": 1})):
        assert double(values := np.ones(2, dtype)) and (values == 2).all()


def test_loops_follow_strides_and_take_any_size():
    table = np.arange(6.0)[::-2]
    for index in ([], [2], [0, 2, 1, 1]):
        result = np.zeros(len(index))
        assert gather(table, np.array(index, np.int64), result, checked=True)
        assert result.tolist() == table[index].tolist()


@pytest.mark.parametrize("bad", [-1, *WILD])
def test_an_index_out_of_range_is_refused_or_raises(bad):
    arguments = np.ones(3), np.array([bad]), np.zeros(1)
    assert not gather(*arguments, checked=True)
    with pytest.raises(AssertionError, match="gather: the kernel does not fit"):
        gather(*arguments, checked=False)


@pytest.mark.parametrize(
    "values", [np.ones((2, 3)).T, np.float64(1), np.ones(2, ">f8"), np.ones(2, np.float16)]
)
def test_arrays_that_a_kernel_cannot_take_raise(values):
    with pytest.raises(AssertionError):
        double(values)
    assert (values == 1).all()


@pytest.mark.parametrize("bad", WILD)
@pytest.mark.parametrize(
    "call",
    [
        lambda x, bad: F.ctc_loss(x[:, None], dg.tensor([[bad]]), [2], [1]),
        lambda x, bad: F.ctc_loss(x[:, None], dg.tensor([[1]]), [bad], [1]),
        lambda x, bad: F.ctc_loss(x[:, None], dg.tensor([[1]]), [2], [bad]),
        lambda x, bad: F.ctc_loss(x[:, None], dg.tensor([1]), [2], dg.tensor([bad])),
        lambda x, bad: F.multi_margin_loss(x, dg.tensor([0, bad])),
        lambda x, bad: F.multilabel_margin_loss(x, dg.tensor([[0, -1, 0], [1, bad, -1]])),
    ],
)
def test_losses_refuse_wild_labels_and_lengths(call, bad):
    with pytest.raises(RuntimeError, match="_loss: "):
        call(dg.zeros(2, 3), bad)


@pytest.mark.parametrize("dtype", [dg.float32, dg.float64], ids=str)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_at_wild_coordinates(mode, padding, dtype):
    """Far outside an image of ones there are zeros or ones, and NaN stays NaN."""
    far = dg.tensor([-1e30, -(2.0**63), -(2.0**31), 2.0**31, 2.0**63, 1e30], dtype=dtype)
    coordinates = dg.cat([far, far.new_tensor([math.nan, math.inf, -math.inf])])
    grid = dg.cartesian_prod(coordinates, coordinates).reshape(1, 9, 9, 2).requires_grad_()
    image = dg.ones(1, 1, 3, 4, dtype=dtype, requires_grad=True)
    result = F.grid_sample(image, grid, mode, padding)[0, 0]
    assert (result[:6, :6] == (padding != "zeros")).all()
    assert result[6].isnan().all() and result[:, 6].isnan().all()
    assert not dg.autograd.grad(result.sum(), (image, grid))[1][0, :6, :6].any()


@pytest.mark.parametrize("sample", [math.nan, math.inf, -1e30, -0.5, 7.0])
def test_fractional_pooling_with_wild_samples_stays_inside(sample):
    x = dg.randn(1, 1, 7, 6)
    samples = dg.full((1, 1, 2), sample)
    values, indices = F.fractional_max_pool2d_with_indices(x, 2, 3, _random_samples=samples)
    assert dg.equal(values, x.take(indices)) and indices.min() >= 0
