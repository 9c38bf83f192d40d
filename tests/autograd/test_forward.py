"""Dual numbers."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.autograd import grad
from dualgrad.autograd.forward_ad import dual_level, make_dual, unpack_dual
from tests.helpers import assert_close, doubles, leaf


def tangent_of(x, level=None):
    return unpack_dual(x, level=level).tangent


def test_tangents_travel_with_the_values():
    with dual_level() as level:
        x = dg._make_dual(doubles([1, 2]), doubles([1, 10]), level)
        y = x * x + doubles([[0], [1]])
        assert_close(dg._unpack_dual(y, level), (doubles([[1, 4], [2, 5]]), doubles([[2, 40]] * 2)))
        assert y.grad_fn is None
        for constant in (doubles(1), x.detach(), x > 1, x.long(), unpack_dual(x).primal):
            assert tangent_of(constant) is None


def test_nothing_is_kept_for_later():
    with dual_level():
        y = make_dual(doubles(1), doubles(1)).exp()
        memory = weakref.ref(y._data)
        y = y.sin()
        assert memory() is None


def test_tangents_have_the_dtype_of_their_values():
    with dual_level():
        x = make_dual(dg.ones(2), doubles([1, 2]))
        assert_close(tangent_of(x), dg.tensor([1.0, 2.0]))
        assert_close(tangent_of(x + doubles([0, 0])), doubles([1, 2]))
        assert_close(tangent_of((x * 1j).conj()), dg.tensor([-1j, -2j]))


@pytest.mark.parametrize("switch", [dg.no_grad, dg.inference_mode])
def test_tangents_flow_where_the_tape_is_off(switch):
    with dual_level(), switch():
        x = make_dual(doubles([1, 3]), doubles([1, 10]))
        y = x.clone()
        y[0] = x.amax() ** 2
        assert_close(tangent_of(y), [60, 10])


def test_a_tangent_ends_with_its_level():
    with dual_level():
        x = make_dual(doubles(2), doubles(1))
    assert tangent_of(x) is None
    with dual_level():
        assert_close(tangent_of(x * make_dual(doubles(3), doubles(1))), 2.0)


def test_no_write_reaches_a_tangent_from_outside():
    direction = doubles([1, 1])
    with dual_level():
        x = make_dual(doubles([1, 2]), direction)
        y = x + 1
        direction.zero_()
        tangent_of(x).zero_()
        x.mul_(5)
        assert_close(tangent_of(y), [1, 1])


def test_a_tensor_can_be_its_own_tangent():
    x = doubles([1, 2])
    assert_close(dg.func.jvp(lambda v: v.mul_(3), x, x)[1], [3, 6])


def test_a_write_to_one_argument_leaves_its_aliases_alone():
    x, one = doubles([1]), doubles([1])
    assert_close(dg.func.jvp(lambda a, b: a.mul_(3) + b, (x, x), (one, one)), (one * 4, one * 4))
    wide = one.expand(2)
    assert_close(dg.func.jvp(lambda a: a[0].mul_(3) + a[1], wide, wide), (doubles(4), doubles(4)))


@pytest.mark.parametrize("transform", [dg.func.jacfwd, dg.func.grad])
def test_deepcopy_does_not_drop_a_derivative(transform):
    with pytest.raises(RuntimeError, match="use clone"):
        transform(copy.deepcopy)(doubles(1))


def test_levels_can_be_read_from_inside_one_another():
    with dual_level() as outer, dual_level() as inner:
        x = make_dual(doubles(3), doubles(1), level=outer)
        y = make_dual(doubles(5), doubles(1), level=inner)
        z = x * x * y
        assert_close((tangent_of(z, outer), tangent_of(z, inner)), (doubles(30), doubles(9)))
        assert_close(tangent_of(tangent_of(z, inner), outer), 6.0)
        assert_close(tangent_of(tangent_of(z, outer), inner), 6.0)


def test_reverse_over_forward():
    x, direction = leaf([1, 2]), leaf([1, 10])
    with dual_level():
        pushed = tangent_of((make_dual(x, direction) ** 3).sum())
    assert_close(grad(pushed, (x, direction)), (doubles([6, 120]), doubles([3, 12])))


@pytest.mark.parametrize("create_graph", [False, True])
def test_forward_over_reverse(create_graph):
    x = leaf([1, 2])
    with dual_level():
        loss = make_dual(x, doubles([1, 10])).exp().sum()
        (slope,) = grad(loss, x, create_graph=create_graph)
        assert_close(tangent_of(slope), np.exp([1, 2]) * [1, 10])


def test_a_dual_tensor_can_be_a_leaf():
    with dual_level():
        x = make_dual(doubles(2), doubles(1)).requires_grad_()
        for _ in range(2):
            (x**3).backward()
        assert_close(unpack_dual(x.grad), (doubles(24), doubles(24)))


def test_another_thread_cannot_drop_a_tangent():
    with ThreadPoolExecutor(1) as pool, dual_level():
        x = make_dual(doubles(1), doubles(1))
        with pytest.raises(RuntimeError, match="another thread"):
            pool.submit(dg.sin, x).result()
