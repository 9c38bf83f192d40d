"""Sparse Jacobians and Hessians: exact values, and patterns that hold at every input."""

import itertools
import tracemalloc

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import func
from dualgrad.core import tree
from dualgrad.nn import functional as F
from tests.helpers import assert_close, doubles
from tests.samples import OPS
from tests.samples.record import with_dtypes

BOTH = pytest.mark.parametrize("compiled", [False, True])


def point(*shape):
    return dg.randn(shape, dtype=dg.float64)


def dense(f, x):
    return func.jacfwd(f)(x).reshape(-1, x.numel())


def diffusion(u):
    padded = F.pad(u, (1, 1))
    return padded[2:] - 2 * u + padded[:-2] + u.exp()


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def written(x):
    out = x.sum().expand(len(x)).clone()
    out[1:] = x[1:] * x[:-1]
    for i in (0, 3):
        out[i] = x[i] ** 2
    out[::2] += x[1::2]
    return out


class Shift(dg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return dg.from_numpy(np.roll(x.detach().numpy(), 1))

    @staticmethod
    def backward(ctx, grad):
        return grad.roll(-1)


ORDER = dg.tensor([5, 0, 0, 2, 7, 7, 1, 3])
EXACT = {
    "stencil": diffusion,
    "writes": written,
    "gather": lambda x: x[ORDER].sin() * x,
    "scatter": lambda x: x.index_add(0, ORDER, x**2),
    "put": lambda x: x.index_put((ORDER[2:5],), x[:3] ** 2),
    "rows": lambda x: x.view(4, 2).softmax(1).T,
    "left product": lambda x: x.view(4, 2) @ doubles([[1, 2, 3], [4, 5, 6]]),
    "right product": lambda x: F.linear(doubles([[1, 2], [3, 4], [5, 6]]), x.view(4, 2)),
    "systems": lambda x: dg.linalg.inv(x.view(2, 2, 2)),
    "convolution": lambda x: F.conv1d(x.view(1, 2, 4), x.new_ones(4, 1, 2), None, 1, 1, 2, 2),
    "transposed": lambda x: F.conv_transpose1d(x.view(2, 1, 4), x.new_ones(1, 2, 3), stride=2),
    "resampling": lambda x: F.interpolate(x.view(1, 2, 4), 7, mode="linear"),
    "sampling": lambda x: F.grid_sample(x.view(2, 1, 2, 2), x.new_full((2, 1, 1, 2), 0.1)),
    "windows": lambda x: x.unfold(0, 3, 2).prod(1),
    "bags": lambda x: F.embedding_bag(dg.tensor([[0, 1], [3, 3]]), x.view(4, 2)),
    "gradient": func.grad(lambda x: x.unfold(0, 2, 1).prod(1).square().sum()),
    "constant parts": lambda x: x * x.flip(0).floor() + x.detach().sum(),
    "custom function": lambda x: Shift.apply(x) * x,
    "constant": lambda x: dg.ones(3, dtype=dg.float64),
}


@pytest.mark.parametrize("f", EXACT.values(), ids=EXACT)
def test_patterns_have_no_needless_entry(f):
    x = point(8) + 4
    want = dense(f, x)
    assert_close(func.sparse_jacobian(f)(x).toarray(), want)
    assert np.array_equal(func.jacobian_sparsity(f)(x).toarray(), want != 0)


def through_an_alias(x):
    memory = dg.zeros_like(x)
    alias = memory.detach()
    memory.copy_(x)
    return x[alias.argmax()][None]


DEPENDS_ON_VALUES = {
    "where": lambda x: dg.where(x > 0, x, x.flip(0)),
    "maximum": lambda x: dg.maximum(x[1:], x[:-1]),
    "relu": lambda x: x.roll(1).relu(),
    "zero factors": lambda x: x * x.roll(1),
    "amax": lambda x: x.view(3, 2).amax(1),
    "sort": lambda x: x.view(2, 3).sort().values,
    "index": lambda x: x[(x.detach() > 0).long()],
    "scatter": lambda x: x.scatter(0, x.argsort()[:2], x[:2] * 2),
    "alias": through_an_alias,
}


@pytest.mark.parametrize("f", DEPENDS_ON_VALUES.values(), ids=DEPENDS_ON_VALUES)
def test_a_pattern_found_at_zero_holds_everywhere(f):
    zero, jacobian = dg.zeros(6, dtype=dg.float64), func.sparse_jacobian(f)
    pattern = func.jacobian_sparsity(f)(zero).toarray()
    for x in (zero, *point(8, 6)):
        want = dense(f, x).numpy()
        assert not want[~pattern].any()
        assert_close(jacobian(x).toarray(), want)


@pytest.mark.parametrize(("op", "letter"), with_dtypes(OPS, "f"))
def test_every_operator_and_its_gradient(op, letter):
    for sample in op.samples(letter):
        variables = [x for x in sample.variables() if x.is_floating_point()]

        def f(values, sample=sample, variables=variables):
            results = op.outputs(sample.replaced(variables, values))
            real = [dg.view_as_real(y) if y.is_complex() else y for y in results]
            return dg.cat([values[0].new_zeros(0), *[y.flatten().double() for y in real]])

        def with_gradient(values, f=f):
            result, pull = func.vjp(f, values)
            return dg.cat([x.flatten() for x in (result, *tree.leaves(pull(result)))])

        if any(x.numel() for x in variables):
            blocks = func.jacfwd(with_gradient)(variables)
            want = np.hstack([x.reshape(len(x), -1).numpy() for x in blocks])
            got = func.sparse_jacobian(with_gradient)(variables).toarray()
            finite = np.isfinite(want).all(1)  # An infinite slope times a zero tangent is NaN.
            assert_close(got[finite], want[finite], 1e-8)


def test_a_tridiagonal_jacobian_takes_three_tangents_and_linear_memory():
    size, jacobian = 100_000, func.sparse_jacobian(diffusion)
    jacobian(point(5))
    x = point(size)
    tracemalloc.start()
    try:
        matrix = jacobian(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (jacobian.tangents, matrix.nnz) == (3, 3 * size - 2)
    assert peak < 500 * size
    assert_close(matrix.diagonal(), x.exp() - 2)
    assert (matrix.diagonal(1) == 1).all() and (matrix.diagonal(-1) == 1).all()


@BOTH
def test_hessian(compiled):
    hessian = func.sparse_hessian(rosenbrock, compiled=compiled)
    for x in point(2, 9):
        assert_close(hessian(x).toarray(), func.hessian(rosenbrock)(x))
    assert hessian.tangents == 3


@BOTH
def test_the_pattern_is_reused_and_results_are_the_callers_own(compiled, monkeypatch):
    jacobian, x = func.sparse_jacobian(diffusion, compiled=compiled), point(6)
    jacobian(point(6)).indices[:] = 0
    monkeypatch.setattr("dualgrad.func.sparse.jacobians._Plan", None)
    assert_close(jacobian(x).toarray(), dense(diffusion, x))


def test_a_python_branch_is_followed_or_refused():
    def f(x):
        return x.roll(1) * x if x[0] > 0 else x.roll(int(x[1])) ** 2

    jacobian = func.sparse_jacobian(f)
    for head in ([1, 0], [-1, 2], [-1, 3], [1, 0], [-1, 2]):
        x = dg.cat([doubles(head), point(4)])
        assert_close(jacobian(x).toarray(), dense(f, x))
    with pytest.raises(RuntimeError, match="reads a value that depends on its argument"):
        func.jacobian_sparsity(f)(x)


@BOTH
def test_a_change_to_a_closure_or_a_shape_gives_a_new_pattern(compiled):
    index, options = dg.tensor([0, 1]), {"shift": 1}

    def f(x):
        return x.roll(options["shift"])[index] * x[:2]

    jacobian = func.sparse_jacobian(f, compiled=compiled)
    for shift, first, size in itertools.product((1, 2), (0, 3), (5, 6)):
        options["shift"], index[0], x = shift, first, point(size)
        assert_close(jacobian(x).toarray(), dense(f, x))


def test_a_mask_that_changes_the_number_of_rows():
    jacobian = func.sparse_jacobian(lambda x: x[x > 0] ** 2)
    assert_close(jacobian(doubles([1, -1, 3])).toarray(), np.array([[2, 0, 0], [0, 0, 6]]))
    assert_close(jacobian(doubles([-1, 2, -3])).toarray(), np.array([[0, 4, 0]]))


def test_containers_keywords_and_writes_to_the_argument():
    def f(scale, state, *, shift):
        return state["a"].mul_(scale) + shift, {"b": state["a"][:1] * state["b"]}

    state = {"a": doubles([1, 2]).requires_grad_(), "b": dg.tensor(5.0)}
    matrix = func.sparse_jacobian(f, 1)(3, state, shift=1)
    assert_close(matrix.toarray(), np.array([[3, 0, 0], [0, 3, 0], [15, 0, 3]]))
    assert_close(state["a"], [1, 2])


def test_refusals():
    shifts, x = itertools.count(1), point(20)
    with pytest.raises(RuntimeError, match="no one pattern"):
        func.sparse_jacobian(lambda x: x.roll(next(shifts)))(x)
    with pytest.raises(RuntimeError, match="cannot go through func.jvp"):
        func.jvp(func.sparse_jacobian(diffusion), x, x)
    for f, argument in ((dg.sin, x.long()), (lambda x: x * 1j, x)):
        with pytest.raises(RuntimeError, match="expected real floating-point tensors"):
            func.sparse_jacobian(f)(argument)
    with pytest.raises(RuntimeError, match="hold no tensor"):
        func.sparse_jacobian(diffusion)([])
    with pytest.raises(dg.OutOfMemoryError, match="the sparsity pattern after"):
        func.sparse_jacobian(lambda x: x - x.mean())(dg.zeros(1_000_000))
