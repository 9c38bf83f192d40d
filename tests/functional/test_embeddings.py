import pytest

import dualgrad as dg
from dualgrad import functional as F
from tests.helpers import assert_close, doubles, leaf


@pytest.mark.parametrize(
    ("look_up", "slopes"),
    [
        (lambda i, w: F.embedding(i, w, padding_idx=1), [2, 0, 1]),
        (lambda i, w: F.embedding(i, w, scale_grad_by_freq=True), [1, 1, 1]),
        (lambda i, w: F.embedding_bag(i, w, mode="sum", padding_idx=1), [2, 0, 1]),
        (lambda i, w: F.embedding_bag(i, w, mode="sum", scale_grad_by_freq=True), [1, 1, 1]),
    ],
)
@pytest.mark.parametrize("jacobian", [dg.func.jacrev, dg.func.jacfwd])
def test_both_modes_follow_the_options(look_up, slopes, jacobian):
    index = dg.tensor([[0, 1], [0, 2]])
    got = jacobian(lambda w: look_up(index, w).sum())(doubles([[1], [2], [3]]))
    assert_close(got.flatten(), doubles(slopes))


def test_renorm_shortens_only_the_long_rows_that_are_used():
    table = leaf([[3, 4], [0.3, 0.4], [6, 8]])
    assert dg.embedding_renorm_(table, dg.tensor([0, 1, 0]), 1.0, 2.0) is table
    assert_close(table, doubles([[0.6, 0.8], [0.3, 0.4], [6, 8]]), 1e-7)
    assert table.is_leaf


def test_a_bad_call_leaves_the_table_alone():
    table = doubles([[3, 4]])
    with pytest.raises(IndexError, match="index 1 is out of range"):
        F.embedding(dg.tensor([0, 1]), table, max_norm=1.0)
    assert table.tolist() == [[3, 4]]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_indices_after_the_last_offset_belong_to_no_bag(mode):
    index, offsets = dg.tensor([0, 1]), dg.tensor([0, 1, 1])
    got = F.embedding_bag(index, doubles([[-2], [5]]), offsets, mode=mode, include_last_offset=True)
    assert got.tolist() == [[-2], [0]]


def test_one_hot_counts_the_classes():
    assert F.one_hot(dg.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
