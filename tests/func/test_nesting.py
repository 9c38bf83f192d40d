"""Transforms inside one another."""

import itertools
import math

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import func
from dualgrad.autograd import forward_ad
from tests.helpers import assert_close, doubles, leaf


def jvp(f):
    return lambda x: func.jvp(f, x, dg.ones_like(x))[1]


def dual(f):
    def derivative(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, dg.ones_like(x)))).tangent

    return derivative


def tape(f):
    def derivative(x):
        x = x.clone().requires_grad_()
        return dg.autograd.grad(f(x), x, create_graph=True)[0]

    return derivative


def mapped(f):
    return lambda x: func.vmap(f)(dg.stack([x + 1, x]))[1]


def smooth(x):
    """exp(x) sin(x), by way of a write and all three routes to a tangent."""
    pair = x.new_zeros(2)
    pair[0] = x.exp()
    pair[1] += dg.stack([x.sin(), x - 10]).amax()
    return (pair[None, :1] @ pair[1:, None]).sum()


def exact(order, x=0.7):
    return 2 ** (order / 2) * math.exp(x) * math.sin(x + order * math.pi / 4)


def names(value):
    return "-".join(f.__name__ for f in value) if isinstance(value, tuple) else value.__name__


def nested(transforms, f):
    for transform in reversed(transforms):
        f = transform(f)
    return f


@pytest.mark.parametrize(
    "transforms",
    [
        *itertools.product([jvp, func.grad], repeat=3),
        *itertools.product([dual, tape], repeat=3),
        *itertools.product([func.jacfwd, func.jacrev], repeat=3),
        *itertools.permutations([dual, func.grad, tape]),
    ],
    ids=names,
)
def test_third_order_in_all_eight_orders(transforms):
    assert_close(nested(transforms, smooth)(doubles(0.7)), exact(3))


@pytest.mark.parametrize(
    "transforms", list(itertools.product([jvp, func.grad, mapped], repeat=3)), ids=names
)
def test_vmap_goes_anywhere_and_the_tape_sees_through(transforms):
    x, order = leaf(0.7), 3 - transforms.count(mapped)
    y = nested(transforms, smooth)(x)
    assert_close(y, exact(order))
    assert_close(dg.autograd.grad(y, x)[0], exact(order + 1))
    with dg.no_grad():
        y = nested(transforms, smooth)(x)
    assert_close(y, exact(order))
    assert not y.requires_grad


@pytest.mark.parametrize("outer", [jvp, dual, func.grad, tape])
@pytest.mark.parametrize("inner", [jvp, dual, func.grad, tape])
def test_perturbations_are_not_confused(outer, inner):
    assert_close(outer(lambda x: x * inner(lambda y: x + y)(doubles(1)))(doubles(1)), 1.0)
    assert_close(outer(lambda x: x * inner(lambda y: x * y * y)(x))(doubles(2)), 24.0)


@pytest.mark.parametrize("transform", [jvp, func.grad, mapped])
def test_an_escaped_tensor_raises(transform):
    escaped = []
    transform(lambda x: escaped.append(x * 2) or x)(doubles(1))
    with pytest.raises(RuntimeError, match="escaped"):
        escaped[0] + 1


def test_no_grad_inside_grad_makes_a_constant():
    def f(x):
        with dg.no_grad():
            constant = x * x
        return x * x * constant

    assert_close(func.grad(func.grad(f))(doubles(3)), 18.0)


def test_the_ordinary_tape_differentiates_what_a_closure_holds():
    w = leaf([1, 2])
    slopes = func.vmap(func.grad(lambda x: (w * w * x).sum()))(doubles(np.ones((3, 2))))
    slopes.sum().backward()
    assert_close(w.grad, [6, 12])
