"""Activations and softmaxes: tails, kinks and writes."""

import math

import mpmath as mp
import numpy as np
import pytest
import scipy.stats

import dualgrad as dg
from dualgrad import functional as F
from tests.helpers import as_array, assert_close, doubles, leaf


def _slopes(function, points):
    """The elementwise derivative, on which both modes must agree."""
    x = leaf(points)
    (backward,) = dg.autograd.grad(function(x).sum(), x)
    forward = dg.func.jvp(function, (x.detach(),), (dg.ones_like(x),))[1]
    np.testing.assert_allclose(as_array(forward), as_array(backward), 1e-12)
    return as_array(backward)


def _logistic(x):
    return 1 / (1 + mp.exp(-x))


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x: F.softplus(x, threshold=math.inf), lambda x: mp.log1p(mp.exp(x))),
        (F.logsigmoid, lambda x: -mp.log1p(mp.exp(-x))),
        (F.softsign, lambda x: x / (1 + abs(x))),
        (F.elu, lambda x: x if x > 0 else mp.expm1(x)),
        (F.silu, lambda x: x * _logistic(x)),
        (F.mish, lambda x: x * mp.tanh(mp.log1p(mp.exp(x)))),
        (F.gelu, lambda x: x * mp.ncdf(x)),
        (
            lambda x: F.gelu(x, "tanh"),
            lambda x: x * _logistic(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
        ),
    ],
)
def test_values_and_slopes_keep_their_digits_in_the_tails(function, exact):
    points = [sign * size for size in (1e-20, 1e-5, 0.7, 9.0, 19.0, 60.0, 1e10) for sign in (1, -1)]
    with mp.workdps(150):
        values = [float(exact(mp.mpf(x))) for x in points]
        slopes = [float(mp.diff(exact, mp.mpf(x), h=mp.mpf("1e-50"))) for x in points]
    np.testing.assert_allclose(as_array(function(doubles(points))), values, 1e-11)
    np.testing.assert_allclose(_slopes(function, points), slopes, 1e-11)


@pytest.mark.parametrize(
    "function",
    [F.softplus, F.elu, F.silu, F.mish, F.gelu, lambda x: F.gelu(x, "tanh"), F.hardswish],
)
def test_huge_inputs_have_finite_slopes(function):
    assert _slopes(function, [-1e300, 1e300]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("function", "kinks", "slopes"),
    [
        (F.leaky_relu, [0.0], [0.01]),
        (F.hardtanh, [-1.0, 1.0], [0, 0]),
        (F.relu6, [0.0, 6.0], [0, 0]),
        (F.hardsigmoid, [-3.0, 3.0], [0, 0]),
        (F.hardswish, [-3.0, 3.0], [0, 1]),
        (F.softshrink, [-0.5, 0.5], [0, 0]),
        (lambda x: F.softshrink(x, 0), [0.0], [1]),
        (lambda x: F.hardshrink(x, 0), [0.0], [1]),
        (F.softsign, [0.0], [1]),
    ],
)
def test_slopes_at_kinks_and_nan(function, kinks, slopes):
    assert _slopes(function, kinks).tolist() == slopes
    assert math.isnan(function(doubles(math.nan)).item())


@pytest.mark.parametrize(
    ("write", "pure"),
    [
        (F.relu_, F.relu),
        (F.leaky_relu_, F.leaky_relu),
        (F.rrelu_, F.rrelu),
        (F.elu_, F.elu),
        (F.celu_, F.celu),
        (F.selu_, F.selu),
        (F.hardtanh_, F.hardtanh),
        (lambda x: F.threshold_(x, 1, 5), lambda x: F.threshold(x, 1, 5)),
        *(
            (lambda x, f=f: f(x, inplace=True), f)
            for f in (F.relu6, F.elu, F.silu, F.mish, F.hardsigmoid, F.hardswish)
        ),
    ],
)
def test_in_place_forms_keep_the_derivative(write, pure):
    points = [-2.0, 0.5, 7.0]
    x = doubles(points)
    assert write(x) is x
    assert_close(x, pure(doubles(points)))
    assert_close(_slopes(lambda x: write(x * 1), points), _slopes(pure, points))


def test_rrelu_draws_a_slope_for_each_element():
    slopes = as_array(-F.rrelu(-dg.ones(2000), 0.1, 0.4, training=True))
    assert scipy.stats.kstest(slopes, scipy.stats.uniform(0.1, 0.3).cdf).pvalue > 0.01


def test_gumbel_softmax_draws_from_the_softmax():
    chances = doubles([0.2, 0.5, 0.3])
    draws = F.gumbel_softmax(chances.log().expand(3000, 3), hard=True)
    assert set(draws.flatten().tolist()) == {0, 1}
    assert scipy.stats.chisquare(as_array(draws.sum(0)), as_array(chances * 3000)).pvalue > 0.01


def test_hard_gumbel_softmax_has_the_soft_gradient():
    def gradient(hard):
        dg.manual_seed(1)
        return dg.func.grad(lambda x: F.gumbel_softmax(x, 0.5, hard)[0])(doubles([0.1, 0.4]))

    assert_close(gradient(True), gradient(False))


def test_softmax_without_a_dim_warns_at_the_caller():
    with pytest.warns(UserWarning, match="dim=1 is used") as caught:
        assert_close(F.softmax(dg.zeros(1, 2, 1, 1)), dg.full((1, 2, 1, 1), 0.5))
    assert caught[0].filename == __file__


def test_half_precision_does_not_overflow_on_the_way():
    assert F.log_softmax(dg.zeros(70000).half(), 0)[0].item() == pytest.approx(-11.156, abs=0.01)
    x = dg.tensor([[-3000.0, 3000.0]]).half()
    for normalised in (F.layer_norm(x, (2,)), F.rms_norm(x, (2,)), F.group_norm(x, 1)):
        assert_close(normalised, dg.tensor([[-1.0, 1.0]]).half())
