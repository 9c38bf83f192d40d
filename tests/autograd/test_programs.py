"""Random programs of views and writes, against NumPy and its finite differences."""

import numpy as np
from hypothesis import given, settings

import dualgrad as dg
from dualgrad import func
from dualgrad.autograd import forward_ad
from tests.helpers import assert_close, doubles, leaf
from tests.programs import inputs, programs

POINT, DIRECTION = inputs(1), inputs(2)
few = settings(max_examples=60)


def tensors(arrays):
    return tuple(map(doubles, arrays))


def loss_of(program):
    """A scalar that weighs each element of each variable differently."""

    def loss(a, b):
        total = 0
        for number, v in enumerate(program(a, b)):
            weights = np.cos(np.arange(np.prod(v.shape)) + number).reshape(v.shape)
            total = total + (v * (doubles(weights) if dg.is_tensor(v) else weights)).sum()
        return total

    return loss


def along(function, direction, step, point=POINT):
    return function(*[x + step * v for x, v in zip(point, direction, strict=True)])


def slope(function, direction, point=POINT, step=1e-6):
    ahead, behind = (along(function, direction, h, point) for h in (step, -step))
    return (ahead - behind) / (2 * step)


def gradient(function, point=POINT):
    flat = [slope(function, (e[:6].reshape(2, 3), e[6:]), point) for e in np.eye(9)]
    return [np.reshape(flat[:6], (2, 3)), np.array(flat[6:])]


@few
@given(programs())
def test_values_and_both_modes(program):
    loss = loss_of(program)
    assert_close(program(*tensors(POINT)), program(*POINT))
    leaves = [leaf(x) for x in POINT]
    assert_close(program(*leaves), program(*POINT))
    total = loss(*leaves)
    for create_graph in (True, False):
        found = dg.autograd.grad(total, leaves, create_graph=create_graph)
        assert_close(found, gradient(loss), 1e-6)
    with forward_ad.dual_level():
        dual = loss(*map(forward_ad.make_dual, tensors(POINT), tensors(DIRECTION)))
        assert_close(forward_ad.unpack_dual(dual).tangent, slope(loss, DIRECTION), 1e-6)


@few
@given(programs(careful=False))
def test_overwriting_gives_the_right_gradient_or_an_error(program):
    loss, leaves = loss_of(program), [leaf(x) for x in POINT]
    for differentiate in (dg.autograd.grad, lambda *_: func.grad(loss, (0, 1))(*tensors(POINT))):
        try:
            found = differentiate(loss(*leaves), leaves)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
        else:
            assert_close(found, gradient(loss), 1e-6)


@few
@given(programs())
def test_under_vmap(program):
    loss, batch = loss_of(program), inputs(3, (2,))
    rows = list(zip(*batch, strict=True))
    values = [np.stack(v) for v in zip(*(program(*row) for row in rows), strict=True)]
    grads = [np.stack(g) for g in zip(*(gradient(loss, row) for row in rows), strict=True)]

    def total(a, b):
        return func.vmap(loss)(a, b).sum()

    assert_close(func.vmap(program)(*tensors(batch)), values)
    assert_close(func.vmap(func.grad(loss, (0, 1)))(*tensors(batch)), grads, 1e-6)
    assert_close(func.vmap(func.jacfwd(loss, (0, 1)))(*tensors(batch)), grads, 1e-6)
    assert_close(func.grad(total, (0, 1))(*tensors(batch)), grads, 1e-6)
    assert_close(func.jacfwd(total, (0, 1))(*tensors(batch)), grads, 1e-6)
    leaves = [leaf(x) for x in batch]
    assert_close(dg.autograd.grad(total(*leaves), leaves), grads, 1e-6)


@few
@given(programs(max_steps=7))
def test_second_order_in_mixed_modes(program):
    loss, direction = loss_of(program), tensors(DIRECTION)
    want = slope(lambda *x: slope(loss, DIRECTION, x, 1e-4), DIRECTION, step=1e-4)

    def dot(grads):
        return sum((g * v).sum() for g, v in zip(grads, direction, strict=True))

    def forward(f):
        return lambda *x: func.jvp(f, x, direction)[1]

    def reverse(f):
        return lambda *x: dot(func.grad(f, (0, 1))(*x))

    def tape(f):
        return lambda *x: dot(dg.autograd.grad(f(*x), x, create_graph=True, materialize_grads=True))

    for outer in (forward, reverse, tape):
        for inner in (forward, reverse, tape):
            # The linear term keeps a constant gradient attached to the tape.
            first = inner(loss)
            second = outer(lambda *x, first=first: first(*x) + 0 * dot(x))
            assert_close(second(*[leaf(x) for x in POINT]), want, 1e-4)
