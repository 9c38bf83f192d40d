"""Operators made from a kernel and a formula."""

import numpy as np
import pytest
from scipy import linalg, special

import dualgrad as dg
from dualgrad.autograd.table import TableError
from dualgrad.ops.custom import define
from tests.helpers import assert_close, doubles, leaf

expi = define(special.expi, "x: grad * exp(x) / x")
jv = define(special.jv, "z: grad * (jv(v - 1, z) - jv(v + 1, z)) / 2", arguments="v z")
sici = define(
    special.sici,
    "x: (total(grad[0], sin(x)) + total(grad[1], cos(x))) / x",
    using={"total": lambda grad, slope: 0 if grad is None else grad * slope},
)


def sylvester(a, b, q):
    return linalg.solve_sylvester(a, b, q)


sylvester = define(
    sylvester,
    """
    a: -sylvester(a.mT, b.mT, grad) @ result.mT
    b: -result.mT @ sylvester(a.mT, b.mT, grad)
    q: sylvester(a.mT, b.mT, grad)
    """,
)
shift = define(lambda x, by=1: np.roll(x, by, 0), "linear: x\nx: shift(grad, -by)", name="shift")
MATRIX = [[2.0, 0.5], [0.3, 1.5]]


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (expi, special.expi),
        (lambda x: jv(1.5, x), lambda x: special.jv(1.5, x)),
        (lambda x: sici(x)[0] * sici(x)[1], lambda x: np.prod(special.sici(x), 0)),
        (lambda x: sylvester(x, x * x, x + 1), lambda x: linalg.solve_sylvester(x, x * x, x + 1)),
        (lambda x: shift(x * x, by=3) * x, lambda x: np.roll(x * x, 3, 0) * x),
    ],
)
def test_a_kernel_and_a_formula_give_everything(function, reference):
    x, array = leaf(MATRIX), np.array(MATRIX)
    assert_close(function(x), reference(array))
    assert dg.gradcheck(function, x, check_batched_grad=True, check_batched_forward_grad=True)
    assert dg.gradgradcheck(function, x, check_fwd_over_rev=True)
    want = np.stack([reference(array), reference(2 * array)])
    assert_close(dg.vmap(function)(dg.stack([x, 2 * x])), want)
    slope = dg.func.grad(lambda x: function(x).sum())
    compiled = dg.compile(slope, fullgraph=True)
    for scale in (1, 2, 3):
        assert_close(compiled(doubles(MATRIX) * scale), slope(doubles(MATRIX) * scale))


def test_a_pointwise_operator_promotes():
    assert expi(dg.tensor([1, 2])).dtype is dg.float32
    assert jv(dg.ones(2, 1), doubles([1, 2, 3])).shape == (2, 3)


def test_complex_operands_need_the_entry_to_speak_of_them():
    z = dg.tensor([1 + 2j], dtype=dg.complex128, requires_grad=True)
    with pytest.raises(NotImplementedError, match="complex128"):
        expi(z)
    assert dg.gradcheck(define(special.expi, "holomorphic: true\nx: grad * (exp(x) / x).conj()"), z)


def test_an_operand_without_a_formula_raises():
    with pytest.raises(NotImplementedError, match="no derivative for 'v'"):
        jv(leaf(1.0), doubles(2)).backward()


def test_a_name_may_be_used_again_and_may_be_a_built_in_one():
    for factor in (2, 3):
        exp = define(lambda x, k=factor: k * x, f"x: grad * {factor}", name="exp", pointwise=True)
        value_and_slope = dg.compile(dg.func.grad_and_value(exp), fullgraph=True)
        for _ in range(2):
            assert_close(value_and_slope(doubles(5)), (doubles(factor), doubles(5 * factor)))
    assert_close(dg.exp(doubles(0)), 1.0)


def test_a_kernel_cannot_disturb_its_operand():
    x = doubles([1, 2])
    define(lambda x: np.negative(x, out=x), "x: -grad")(x).zero_()
    assert_close(x, [1, 2])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: define(np.sin, "x: grad * cosine(x)"), TableError, "sin: unknown name 'cosine'"),
        (lambda: define(np.sin, "grad * cos(x)"), ValueError, "define: "),
        (lambda: define(lambda x: x, "y: grad"), ValueError, r"some of \['x'\]"),
        (lambda: define(special.jv, "z: grad"), ValueError, "arguments="),
        (lambda: shift([1.0]), TypeError, "'x' must be a tensor"),
        (lambda: define(lambda x: (x, x), "x: grad")(dg.ones(1)), RuntimeError, "results="),
        (
            lambda: define(lambda x: x.sum(), "x: grad", pointwise=True)(dg.ones(2)),
            RuntimeError,
            "not pointwise",
        ),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
