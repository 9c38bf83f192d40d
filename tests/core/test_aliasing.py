"""Views and writes. Random programs of them are in `tests/autograd/test_programs.py`."""

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import func
from tests.helpers import assert_close, doubles, leaf


def test_aliases_share_a_version():
    x = dg.zeros(2, 2)
    aliases = [x[0], x.t(), x.detach(), x.data, x.view(-1)]
    for alias in aliases:
        alias.add_(1)
    assert {alias._version for alias in aliases} == {x._version} == {5}
    assert x.tolist() == [[5, 5], [4, 4]]


def test_an_earlier_view_gains_the_history_of_a_write():
    x, table = leaf([2, 3]), doubles([[0, 0], [0, 0]])
    column = table[:, 1]
    assert not column.requires_grad
    table[0] = x * x
    assert column.requires_grad
    column.sum().backward()
    assert_close(x.grad, [0, 6])


def test_an_overwritten_element_has_no_gradient():
    x = leaf([2, 3])
    y = x + 1
    y[0] = 0
    y.sum().backward()
    assert_close(x.grad, [0, 1])


@pytest.mark.parametrize("make", [doubles, leaf])
@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[::2], np.s_[:4]),
        (np.s_[1:5], np.s_[::2]),
        ([1, 2], np.s_[:2]),
    ],
    ids=str,
)
def test_an_overlapping_write_reads_first(make, target, source):
    want = np.arange(7.0)
    x = make(want).clone()
    x[target], want[target] = x[source], want[source].copy()
    assert_close(x, want)


def test_a_tensor_can_be_multiplied_by_itself_in_place():
    x = leaf([2, 3])
    y = x.clone()
    y.mul_(y).mul_(y[0]).sum().backward()
    assert_close(x.grad, [32 + 36, 24])


def test_writes_to_real_and_imaginary_parts():
    x, z = leaf([1, 2]), dg.zeros(2, dtype=dg.complex128)
    z.real, z.imag = x, 3 * x
    (z * z).imag.sum().backward()
    assert_close(x.grad, [12, 24])


def test_a_write_through_a_reshaped_transpose():
    def f(x):
        y = x.t().clone()
        y.t().view(-1)[1] = 0
        return y.sum()

    x = doubles([[1, 2], [3, 4]])
    for transform in (func.grad, func.jacfwd):
        assert_close(transform(f)(x), [[1, 0], [1, 1]])
    (plain,) = dg.autograd.grad(f(x.requires_grad_()), x)
    assert_close(plain, [[1, 0], [1, 1]])


def test_a_write_through_a_long_chain_of_views():
    x = leaf(np.ones(3000))
    view = y = x.clone()
    for _ in range(2999):
        view = view[1:]
    view.mul_(5)
    y.sum().backward()
    assert_close(x.grad[-2:], [1, 5])


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[0], lambda x: x.view(1, 2)])
def test_a_leaf_is_written_only_under_no_grad(alias):
    x = leaf([1, 2])
    with pytest.raises(RuntimeError, match="leaf that requires grad"):
        alias(x).add_(1)
    assert_close(x, [1, 2])
    with dg.no_grad():
        alias(x).add_(1)
    assert x.is_leaf and x.requires_grad and x[0] == 2


def test_a_view_taken_under_no_grad_refuses_a_recorded_write():
    y = leaf([1, 2]) * 1
    with dg.no_grad():
        view = y[:1]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        view.mul_(2)
    assert_close(y, [1, 2])


def test_a_view_taken_under_no_grad_still_carries_tangents():
    def inner(w, x):
        y = w * x
        with dg.no_grad():
            view = y[0]
        y += x
        return view * 1

    def pushed(w):
        return (func.jvp(lambda x: inner(w, x), doubles([1, 1]), doubles([1, 1]))[1] * w).sum()

    assert_close(func.grad(pushed)(doubles([2, 5])), [3, 3])


@pytest.mark.parametrize("view", [lambda x: x.expand(2, 3), lambda x: x.unfold(0, 2, 1)])
def test_a_view_that_overlaps_itself_refuses_a_write(view):
    with pytest.raises(RuntimeError, match="share one memory location"):
        view(dg.zeros(3)).add_(1)


def test_a_view_follows_a_base_that_changes_shape_in_place():
    x = leaf([[1, 2], [3, 4]])
    y = x * 1
    row = y[0]
    y.t_().unsqueeze_(0).mul_(2)
    row.sum().backward()
    assert_close(x.grad, [[2, 2], [0, 0]])


def test_a_view_outlives_a_move_of_its_base():
    x = doubles([[1, 2], [3, 4]])
    row, w = x[0], leaf(2.0)
    x.data = x.data.t()
    row.mul_(w)
    row.sum().backward()
    assert_close(x, [[2, 3], [4, 4]])
    assert_close(w.grad, 3.0)
