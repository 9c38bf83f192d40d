"""Derivatives that automatic differentiation often gets wrong.

Expected values come from closed forms or from mpmath at high precision.
"""

import gc
import math
import re
import weakref

import mpmath as mp
import numpy as np
import pytest

import dualgrad as dg
from dualgrad import functional as F
from dualgrad.autograd import forward_ad as fwad

INF = math.inf


def tensor(values, requires_grad=False):
    return dg.tensor(values, dtype=dg.float64, requires_grad=requires_grad)


def close(got, want, rtol=1e-10, atol=0.0, note=""):
    got, want = got.detach().numpy(), np.asarray(want, dtype=float)
    assert got.shape == want.shape, note
    np.testing.assert_allclose(got, want, rtol, atol, equal_nan=False, err_msg=note)


def exact(f, x, order=1):
    """A derivative of a scalar mpmath function, correct to double precision."""
    with mp.workdps(100):
        return float(mp.diff(f, mp.mpf(x), order))


def reverse(f, x, order=1):
    x = tensor(x, requires_grad=True)
    y = f(x)
    for remaining in reversed(range(order)):
        (y,) = dg.autograd.grad(y, x, create_graph=remaining > 0)
    return y


def forward(f, x, direction=1.0, order=1):
    x, direction = tensor(x), tensor(direction)
    if order == 1:
        with fwad.dual_level():
            return fwad.unpack_dual(f(fwad.make_dual(x, direction))).tangent

    def derive(g):
        return lambda t: dg.func.jvp(g, (t,), (direction,))[1]

    for _ in range(order):
        f = derive(f)
    return f(x)


def check_derivative(f, x, want, order=1, **tol):
    """Both modes give `want` as a derivative of a scalar function of a scalar."""
    close(reverse(f, x, order), want, note="reverse mode", **tol)
    close(forward(f, x, order=order), want, note="forward mode", **tol)


def check_gradient(f, x, want, **tol):
    """Both modes give `want` as the gradient of a scalar function of an array."""
    want = np.asarray(want, dtype=float)
    close(reverse(f, x), want, note="reverse mode", **tol)
    for unit, entry in zip(np.eye(want.size), want.ravel(), strict=True):
        got = forward(f, x, unit.reshape(want.shape))
        close(got, entry, note="forward mode", **tol)


def check_survives_write(write, loss, leaf, want):
    """After a write, the gradient is that of the recorded values, or it is refused."""
    try:
        write()
        loss.backward()
    except (RuntimeError, ValueError) as error:
        assert re.search(r"read-only|in-?place|modif|mutat|chang|writ", str(error))
    else:
        close(leaf.grad, want)


class TestZeroMeetsInfinity:
    """A zero cotangent or tangent meets an infinite or undefined local derivative."""

    def test_vanishing_cotangent_keeps_its_own_derivative(self):
        """(sqrt(x) - 2)^2 is x - 4 sqrt(x) + 4, with curvature 1/8 at its minimum."""
        check_derivative(lambda x: (x.sqrt() - 2) ** 2, 4.0, 1 / 8, order=2)

    def test_infinite_slope_is_not_hidden(self):
        """sqrt(h)/h grows without bound as h falls to 0: no finite slope is right."""
        check_derivative(dg.sqrt, 0.0, INF)

    def test_nan_never_becomes_a_wrong_number(self):
        """cos(sqrt(x)) is 1 - x/2 + ...: the slope at 0 is -1/2 or visibly NaN, never 0."""
        for mode in (reverse, forward):
            slope = mode(lambda x: x.sqrt().cos(), 0.0).item()
            assert math.isnan(slope) or slope == pytest.approx(-0.5)


class TestRemovableSingularities:
    def test_sinc_curvature_at_zero(self):
        """sinc(x) = 1 - (pi x)^2/6 + ... is entire."""
        check_derivative(dg.sinc, 0.0, -(math.pi**2) / 3, order=2)

    def test_sinc_slope_next_to_zero(self):
        """The slope is -pi^2 x/3 up to a relative error of order x^2."""
        check_derivative(dg.sinc, 1e-9, -(math.pi**2) * 1e-9 / 3)

    def test_bessel_i1_third_derivative_at_zero(self):
        """I1(x) = x/2 + x^3/16 + ... is entire."""
        check_derivative(dg.special.i1, 0.0, 3 / 8, order=3)


class TestZerosInProductsAndPowers:
    def test_polynomial_from_tensor_exponents_at_zero(self):
        """5 + 4x + 3x^2 + 2x^3 has second derivative 6 at 0."""
        weights, powers = tensor([5.0, 4.0, 3.0, 2.0]), tensor([0.0, 1.0, 2.0, 3.0])
        check_derivative(lambda x: (weights * x**powers).sum(), 0.0, 6.0, order=2)

    def test_exponent_passing_through_zero(self):
        """(t + 2)^t = exp(t log(t + 2)) has curvature 1 + log(2)^2 at 0."""
        check_derivative(lambda t: (t + 2) ** t, 0.0, 1 + math.log(2) ** 2, order=2)

    def test_cumprod_curvature_with_a_zero_factor(self):
        """The prefix products sum to t^3 + 6t^2 + 9t + 2."""

        def f(t):
            return dg.stack([t + 2, t, t + 3]).cumprod(0).sum()

        check_derivative(f, 0.0, 12.0, order=2)

    def test_xlogy_with_zero_weight(self):
        """xlogy(x, 3) is linear in x, and xlogy(0, y) is 0 for every y."""
        check_derivative(lambda x: dg.xlogy(x, tensor(3.0)), 0.0, math.log(3))
        check_derivative(lambda y: dg.xlogy(tensor(0.0), y), 0.0, 0.0)


class TestTailsAndRange:
    """The derivative is an ordinary float that a careless formula loses."""

    def test_asinh_beyond_the_range_of_the_square(self):
        """1/sqrt(1 + x^2) equals 1/x to full precision at 1e200."""
        check_derivative(dg.asinh, 1e200, 1e-200)

    def test_log_ndtr_far_left(self):
        """The slope is the normal density over its integral, close to -x."""
        want = exact(lambda x: mp.log(mp.ncdf(x)), -1e6)
        check_derivative(dg.special.log_ndtr, -1e6, want)

    def test_binary_cross_entropy_at_a_perfect_prediction(self):
        """With target 0 the loss is -log(1 - p), whose slope at 0 is 1."""
        check_derivative(lambda p: F.binary_cross_entropy(p, tensor(0.0)), 0.0, 1.0)


class TestLogSpaceAndMasks:
    def test_logsumexp_of_large_equal_entries(self):
        """The partials are equal by symmetry, and they always sum to 1."""
        check_gradient(lambda x: x.logsumexp(0), [1e17] * 4, [0.25] * 4)

    def test_logcumsumexp_prefix_ignores_later_entries(self):
        """The second output is log(e^a + e^b), whatever comes after b."""

        def f(x):
            return dg.logcumsumexp(x, 0)[1]

        check_gradient(f, [0.0, math.log(3), 900.0], [0.25, 0.75, 0], atol=1e-14)

    def test_fully_padded_sequence_does_not_spoil_the_batch(self):
        """Sequences do not interact, so an unused one cannot alter the gradient."""
        dg.manual_seed(0)
        layer = dg.nn.MultiheadAttention(4, 2, batch_first=True).double()
        batch = tensor(np.sin(np.arange(24.0)).reshape(2, 3, 4))
        padding = dg.tensor([[False, False, True], [True, True, True]])

        def gradient(x, mask):
            out, _ = layer(x, x, x, key_padding_mask=mask)
            return dg.autograd.grad((out[0] ** 2).sum(), layer.in_proj_weight)[0]

        alone = gradient(batch[:1], padding[:1]).numpy()
        close(gradient(batch, padding), alone, atol=1e-13)


class TestSubgradients:
    """At a kink of a convex function the subgradient of least norm is returned."""

    def test_std_of_a_constant_vector(self):
        """Equal entries minimise std, even where their mean rounds inexactly."""
        check_gradient(dg.std, [0.1, 0.1, 0.1], [0, 0, 0], atol=1e-12)

    def test_cdist_with_a_coincident_point(self):
        """The coincident point adds 0 and the other adds a unit vector."""
        others = tensor([[1.0, 2.0], [4.0, 6.0]])

        def f(x):
            return dg.cdist(x, others).sum()

        check_gradient(f, [[1.0, 2.0]], [[-0.6, -0.8]])


class TestLinearAlgebra:
    def test_det_gradient_of_a_singular_matrix(self):
        """det is a polynomial, and its gradient is the matrix of cofactors."""
        a = [[2.0, 1.0, 0.0], [4.0, 2.0, 0.0], [1.0, 3.0, 5.0]]
        cofactors = [[10, -20, 10], [-5, 10, -5], [0, 0, 0]]
        check_gradient(dg.linalg.det, a, cofactors, atol=1e-11)

    def test_det_hessian_at_a_scaled_rotation(self):
        """ad - bc has a constant Hessian, equal singular values or not."""
        got = dg.func.hessian(dg.linalg.det)(tensor([[0.0, -3.0], [3.0, 0.0]]))
        want = [[0, 0, 0, 1], [0, 0, -1, 0], [0, -1, 0, 0], [1, 0, 0, 0]]
        close(got.reshape(4, 4), want, atol=1e-12)

    def test_simple_eigenvector_beside_a_repeated_eigenvalue(self):
        """The top eigenvector moves by E[i, 2]/(5 - 1), whatever the other two do."""
        base = tensor(np.diag([1.0, 1.0, 5.0]))
        push = tensor([[1.0, 2.0, 3.0], [2.0, 0.0, -1.0], [3.0, -1.0, 2.0]])

        def f(t):
            top = dg.linalg.eigh(base + t * push)[1][:, 2]
            return top[0] * top[2]

        check_derivative(f, 0.0, 3 / 4)

    def test_cholesky_inverse_through_the_factor(self):
        """With L = [[1, 0], [t, 2]], (L L^T)^-1 sums to (t^2 - 2t + 5)/4."""
        base, push = tensor([[1.0, 0.0], [0.0, 2.0]]), tensor([[0.0, 0.0], [1.0, 0.0]])

        def f(t):
            return dg.cholesky_inverse(base + t * push).sum()

        check_derivative(f, 3.0, 1.0)


class TestForwardModeAndHigherOrder:
    def test_write_through_a_view_carries_the_tangent(self):
        """The second column becomes x^2 and its tangent 2 x dx; the first stays 1."""
        with fwad.dual_level() as level:
            x = dg._make_dual(tensor([2.0, 3.0]), tensor([1.0, 10.0]), level)
            table = tensor(np.ones((2, 2)))
            table.t()[1].mul_(x).mul_(x)
            primal, tangent = dg._unpack_dual(table, level)
            close(primal, [[1, 4], [1, 9]])
            close(tangent, [[0, 4], [0, 60]])

    def test_nested_dual_levels_stay_apart(self):
        """d/dy (x y^2 + x) at y = 5 is 10x, and d/dx (x * 10x) at x = 3 is 60."""
        with fwad.dual_level():
            x = fwad.make_dual(tensor(3.0), tensor(1.0))
            with fwad.dual_level():
                y = fwad.make_dual(tensor(5.0), tensor(1.0))
                inner = fwad.unpack_dual(x * y * y + x).tangent
            close(fwad.unpack_dual(x * inner).tangent, 60.0)

    def test_custom_function_differentiates_twice(self):
        """Rules written in library operations are differentiable: sin'' = -sin."""

        class Sine(dg.autograd.Function):
            @staticmethod
            def forward(x):
                return x.sin()

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.save_for_backward(inputs[0])
                ctx.save_for_forward(inputs[0])

            @staticmethod
            def backward(ctx, cotangent):
                return cotangent * ctx.saved_tensors[0].cos()

            @staticmethod
            def jvp(ctx, tangent):
                return tangent * ctx.saved_tensors[0].cos()

        check_derivative(Sine.apply, 0.9, -math.sin(0.9), order=2)

    def test_layer_norm_third_derivative(self):
        """The mean and variance depend on the input at every order."""

        def f(t):
            return F.layer_norm(dg.stack([t, t * t, 1 - t]), (3,), eps=0.01)[0]

        def reference(t):
            row = [t, t * t, 1 - t]
            mean = sum(row) / 3
            return (t - mean) / mp.sqrt(sum((v - mean) ** 2 for v in row) / 3 + 0.01)

        check_derivative(f, 1.6, exact(reference, 1.6, 3), order=3, rtol=1e-8)

    def test_solve_second_derivative(self):
        """The first unknown is 3/(3t - 2), with curvature 54/(3t - 2)^3."""
        base, push = tensor([[0.0, 1.0], [2.0, 3.0]]), tensor([[1.0, 0.0], [0.0, 0.0]])

        def f(t):
            return dg.linalg.solve(base + t * push, tensor([1.0, 0.0]))[0]

        check_derivative(f, 2.0, 54 / 64, order=2)


class TestGradcheck:
    @pytest.mark.filterwarnings("ignore")
    def test_single_precision_is_no_mismatch(self):
        """The derivative is right, so it passes or the error names the precision."""
        x = dg.tensor([0.3, 1.1, 2.0], dtype=dg.float32, requires_grad=True)
        try:
            assert dg.autograd.gradcheck(dg.sin, (x,))
        except (RuntimeError, TypeError, ValueError) as error:
            assert re.search(r"float32|float64|precision", str(error))

    def test_right_derivative_at_a_large_input_passes(self):
        """The slope of x^2 is 2x; a step lost to rounding is no evidence against it."""
        x = tensor([3e11], requires_grad=True)
        assert dg.autograd.gradcheck(lambda v: v * v, (x,))

    def test_wrong_jvp_is_caught_beside_a_right_backward(self):
        """The map is 3x, so a tangent rule of 2 dx is wrong and only it may fail."""

        class Triple(dg.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return 3 * x

            @staticmethod
            def backward(ctx, cotangent):
                return 3 * cotangent

            @staticmethod
            def jvp(ctx, tangent):
                return 2 * tangent

        inputs = (tensor([0.5, -1.0], requires_grad=True),)
        assert dg.autograd.gradcheck(Triple.apply, inputs, check_forward_ad=False)
        assert not dg.autograd.gradcheck(
            Triple.apply, inputs, check_forward_ad=True, raise_exception=False
        )


class TestMutation:
    def test_reused_numpy_buffer(self):
        """The loss was w . (1, 2), whatever the buffer holds afterwards."""
        buffer = np.array([1.0, 2.0])
        w = tensor([0.5, 0.5], requires_grad=True)
        loss = (w * dg.from_numpy(buffer)).sum()
        check_survives_write(lambda: buffer.fill(7.0), loss, w, [1, 2])

    def test_write_through_data(self):
        """The loss was the sum of cubes at (1, 2), with gradient (3, 12)."""
        x = tensor([1.0, 2.0], requires_grad=True)
        loss = (x**3).sum()
        check_survives_write(lambda: x.data.mul_(10), loss, x, [3, 12])


class TestGraphLifetime:
    def test_long_chain(self):
        """n scalings by c have slope c^n, however far n is past the recursion limit."""

        def f(x):
            for _ in range(30_000):
                x = x * 1.0001
            return x

        check_derivative(f, 1.0, 1.0001**30_000)

    @pytest.mark.filterwarnings("ignore")
    def test_differentiable_grad_is_collected(self):
        """Nothing refers to the leaf or its graph, so its memory is released."""
        buffer = np.array([0.5, 1.5])
        watch = weakref.ref(buffer)
        x = dg.from_numpy(buffer).requires_grad_()
        x.sin().sum().backward(create_graph=True)
        close(x.grad, np.cos([0.5, 1.5]))
        del x, buffer
        gc.collect()
        assert watch() is None


class TestTransforms:
    def test_per_sample_gradients(self):
        """The gradient of (w . x - y)^2 for one sample is 2 (w . x - y) x."""

        def loss(w, x, y):
            return ((w * x).sum() - y) ** 2

        each = dg.func.vmap(dg.func.grad(loss), in_dims=(None, 0, 0))
        xs = tensor([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
        got = each(tensor([1.0, -1.0]), xs, tensor([0.0, 3.0, -2.0]))
        close(got, [[2, 0], [-8, -4], [0, -6]])

    def test_compiled_function_sees_a_changed_setting(self):
        """Compiling keeps the meaning: the slope of rate * x^2 at 3 is 6 * rate."""
        settings = {"rate": 1.0}
        f = dg.compile(lambda x: settings["rate"] * x * x)
        for rate in (1.0, 1.0, 1.0, 0.5, 0.25):
            settings["rate"] = rate
            close(reverse(f, 3.0), 6 * rate)
