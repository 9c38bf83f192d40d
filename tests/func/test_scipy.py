"""`to_scipy`, with SciPy's solvers as its callers. A warning that it runs eagerly is an error."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

import dualgrad as dg
from dualgrad.func import to_scipy
from tests.helpers import assert_close, doubles

X, V = np.array([0.5, -1.0, 2.0, 1.5]), np.array([1.0, 2.0, -3.0, 0.5])


def rosenbrock(x, steepness=100):
    return (steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_derivatives_of_a_scalar(is_sparse):
    f = to_scipy(rosenbrock, sparse=is_sparse)
    for x in (X, V, [1, 2, 3, 4], X[::-1]):
        want = np.array(x, float)
        value, gradient, hessian = optimize.rosen(want), optimize.rosen_der(want), f.hess(x)
        assert_close((f(x), f.grad(x), f.value_and_grad(x)), (value, gradient) * 2)
        assert_close(f.hessp(x, V, 100.0), optimize.rosen_hess_prod(want, V))
        assert sparse.issparse(hessian) == is_sparse
        assert_close(sparse.csr_array(hessian).toarray(), optimize.rosen_hess(want))


@pytest.mark.parametrize(
    ("method", "second"),
    [("L-BFGS-B", None), ("trust-krylov", "hessp"), ("trust-exact", "hess")],
)
def test_minimize(method, second):
    f = to_scipy(rosenbrock)
    options = {second: getattr(f, second)} if second else {}
    found = optimize.minimize(f.value_and_grad, X**2, (10.0,), method, True, **options)
    assert_close(found.x, np.ones(4), 1e-3)


@pytest.mark.parametrize("form", ["dense", "sparse", "operator"])
def test_least_squares(form):
    f = to_scipy(lambda x, data: dg.cat([x**3, x[1:] * x[:-1]]) - data, sparse=form == "sparse")
    data, jac = np.concatenate([X**3, X[1:] * X[:-1]]), f.operator if form == "operator" else f.jac
    found = optimize.least_squares(f, X * 1.2, jac, args=(data,), loss="linear")
    assert_close(found.x, X, 1e-6)


def test_root():
    f = to_scipy(lambda x: x**3 + x.roll(1) - doubles(X**3 + np.roll(X, 1)))
    assert_close(optimize.root(f, X * 1.1, jac=f.jac).x, X, 1e-8)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_solve_ivp(is_sparse):
    f = to_scipy(lambda t, y, rate: rate * (dg.sin(t) - y) + dg.cos(t), 1, sparse=is_sparse)
    found = integrate.solve_ivp(f, (0, 1), X, "BDF", jac=f.jac, args=(1e4,), rtol=1e-7, atol=1e-9)
    assert_close(found.y[:, -1], np.full(4, np.sin(1)), 1e-6)


@pytest.mark.parametrize("rows", [2, 6])
def test_the_operator_and_the_dense_jacobian(rows):
    matrix = np.random.default_rng(0).normal(size=(rows, 4))
    f, x = to_scipy(lambda x, a: a @ x.sin()), X.copy()
    operator, want = f.operator(x, matrix), matrix * np.cos(X)
    x[:] = 0
    assert_close(f.jac(X, matrix), want)
    assert_close((operator @ np.eye(4), operator.T @ np.eye(rows)), (want, want.T))
    assert_close(operator @ (V + 1j * X), want @ (V + 1j * X))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_change_to_a_module_is_seen(is_sparse):
    class Energy(dg.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.shift = dg.nn.Parameter(doubles(V)), 1

        def forward(self, x):
            return (self.weight * x * x.roll(self.shift) ** 2).sum()

    f = to_scipy(energy := Energy(), sparse=is_sparse)
    for energy.shift in (1, 2, 1):
        energy.weight.data.mul_(2)
        want = dg.func.hessian(energy)(doubles(X)).detach()
        assert_close((f.hess(X) @ V, f.hessp(X, V)), [want.numpy() @ V] * 2)
    assert energy.weight.grad is None


def test_arrays_are_shared_with_nobody():
    constant, x = doubles(V), X.copy()
    for f in map(to_scipy, (lambda x: constant, lambda x: x, lambda x: x.mul_(2))):
        for _ in range(2):
            f(x)[:] = 0
    assert_close((constant, x), (V, X))


def test_a_function_that_cannot_be_compiled_warns_and_is_right():
    f = to_scipy(lambda x: x.sum() if x[0] > 0.7 else x.prod())
    with pytest.warns(UserWarning, match="a branch on a tensor's value at .*test_scipy.py"):
        assert_close((f.grad(X), f.grad(V)), (X.prod() / X, np.ones(4)))


def test_refusals():
    with pytest.raises(ValueError, match="argnum must be one position"):
        to_scipy(rosenbrock, (0, 1))
    with pytest.raises(TypeError, match="must return a tensor, got list"):
        to_scipy(lambda x: [x[0], x[1]])(X)
    with pytest.raises(TypeError, match="the vector is missing"):
        to_scipy(rosenbrock).hessp(X)
