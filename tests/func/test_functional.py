"""`autograd.functional` against derivatives in closed form."""

import pytest

import dualgrad as dg
from dualgrad.autograd import functional
from tests.helpers import assert_close, doubles, leaf

X, Y, V = doubles([0.5, -2]), doubles(3), doubles([1, 10])
WAYS = [(False, "reverse-mode"), (True, "reverse-mode"), (False, "forward-mode")]
#: The blocks of the Hessian of `scalar` at `X` and `Y`.
HESSIAN = (((6 * X * Y).diag(), 3 * X**2), (3 * X**2, doubles(0)))


def pair(x, y):
    return x**2 * y, x.sum()


def scalar(x, y):
    return (x**3).sum() * y


@pytest.mark.parametrize(("vectorize", "strategy"), WAYS)
@pytest.mark.parametrize("grad_mode", [True, False])
def test_jacobians_and_hessians(vectorize, strategy, grad_mode):
    with dg.set_grad_enabled(grad_mode):
        jacobian = functional.jacobian(pair, (X, Y), False, False, vectorize, strategy)
        hessian = functional.hessian(scalar, (X, Y), False, False, vectorize, strategy)
    assert_close(jacobian, (((2 * X * Y).diag(), X**2), (doubles([1, 1]), doubles(0))))
    assert_close(hessian, HESSIAN)
    assert not any(block.requires_grad for row in (*jacobian, *hessian) for block in row)


def test_products_with_the_jacobian():
    two = doubles(2)
    pulled = (2 * X * Y * V + 2, (X**2) @ V)
    assert_close(functional.vjp(pair, (X, Y), (V, two)), (pair(X, Y), pulled))
    pushed = (2 * X * Y * V + 2 * X**2, V.sum())
    assert_close(functional.jvp(pair, (X, Y), (V, two)), (pair(X, Y), pushed))


@pytest.mark.parametrize("product", [functional.vhp, functional.hvp])
def test_products_with_the_hessian(product):
    want = (6 * X * Y * V + 6 * X**2, 3 * X**2 @ V)
    assert_close(product(scalar, (X, Y), (V, doubles(2))), (scalar(X, Y), want))


@pytest.mark.parametrize(
    ("name", "slope"),
    [("vjp", 32), ("jvp", 32), ("jacobian", 32), ("vhp", 48), ("hvp", 48), ("hessian", 48)],
)
def test_create_graph_lets_the_result_be_differentiated(name, slope):
    """At 2, the derivatives of x**4 are 32, 48 and 48. A single element needs no vector."""
    x = leaf(2)
    found = getattr(functional, name)(lambda t: t**4, x, create_graph=True)
    derivative = found[1] if isinstance(found, tuple) else found
    assert (derivative.item(), dg.autograd.grad(derivative, x)[0].item()) == (slope, 48)


def test_one_tensor_as_two_inputs_has_two_partial_derivatives():
    x = leaf(3)
    blocks = functional.jacobian(lambda a, b: a * b**2, (x, x), create_graph=True)
    assert_close(blocks, (doubles(9), doubles(18)))


def test_the_function_may_take_gradients_itself():
    def slope(x):
        return dg.autograd.grad(x.sin().sum(), x, create_graph=True)[0]

    assert_close(functional.jacobian(slope, X), -X.sin().diag())


def test_an_empty_result_has_an_empty_jacobian():
    assert functional.jacobian(lambda x: x[:0], X).shape == (0, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda **strict: functional.vjp(lambda x, y: x.exp(), (X, Y), V, **strict)[1][1],
        lambda **strict: functional.jvp(lambda x, y: x.exp(), (X, Y), (V * 0, Y), **strict)[1],
        lambda **strict: functional.jacobian(lambda x: Y, X, **strict),
        lambda **strict: functional.jacobian(lambda x: Y, X, strategy="forward-mode", **strict),
        lambda **strict: functional.hessian(dg.sum, X, **strict),
        lambda **strict: functional.jacobian(dg.sum, X, create_graph=True, **strict) - 1,
    ],
)
def test_independence_gives_zeros_unless_strict(call):
    assert not call().any()
    with pytest.raises(RuntimeError, match="does not depend"):
        call(strict=True)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: functional.vjp(dg.sin, [X], V), TypeError, "inputs must be a tensor"),
        (lambda: functional.jvp(lambda x: 1.0, X, V), TypeError, "results must be a tensor"),
        (lambda: functional.vjp(dg.sin, X), RuntimeError, "v must have the shapes"),
        (lambda: functional.jvp(dg.sin, X, V[:1]), RuntimeError, "v must have the shapes"),
        (lambda: functional.hessian(dg.sin, X), RuntimeError, "one element"),
        (lambda: functional.jacobian(dg.sin, X, strategy="both"), AssertionError, "strategy"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
