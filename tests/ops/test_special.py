"""Limits, poles and errors of the special functions."""

import math

import mpmath
import mpmath as mp
import numpy as np
import pytest

import dualgrad as dg
from dualgrad import special
from tests.helpers import assert_close, doubles, leaf

INF = math.inf


@pytest.mark.parametrize(
    ("function", "limits"),
    [
        (special.sinc, [0, 0]),
        (special.i0, [INF, INF]),
        (special.i1, [INF, -INF]),
        (special.airy_ai, [0, 0]),
        (special.bessel_j0, [0, 0]),
        (special.bessel_j1, [0, 0]),
        (special.bessel_y0, [0, math.nan]),
        (lambda x: special.zeta(2.5, x), [0, INF]),
        (lambda x: special.chebyshev_polynomial_t(x, 0), [1, 1]),
        (lambda x: special.chebyshev_polynomial_v(x, 5), [INF, -INF]),
        (lambda x: special.hermite_polynomial_h(x, 4), [INF, INF]),
        (lambda x: special.laguerre_polynomial_l(x, 3), [-INF, INF]),
        (lambda x: special.legendre_polynomial_p(x, 3), [INF, -INF]),
    ],
)
def test_limits_at_infinity(function, limits):
    assert_close(function(doubles([INF, -INF])), limits)


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (special.entr, 0, INF),
        (special.logit, 0, INF),
        (special.logit, 1, INF),
        (special.erfinv, -1, INF),
        (special.bessel_y1, 0, INF),
        (special.scaled_modified_bessel_k1, 0, -INF),
        (special.i0e, 0, 0),
        (special.i1e, 0, 0.5),
        (special.i1, 800, INF),
        (special.log_ndtr, -INF, INF),
        (special.log_ndtr, INF, 0),
        (special.erfcx, INF, 0),
        (lambda x: dg.igamma(doubles(1), x), 0, 1),
        (lambda x: dg.igamma(doubles(3), x), 0, 0),
        (lambda x: dg.igamma(doubles(0.5), x), 0, INF),
        (lambda x: dg.igamma(doubles(3), x), INF, 0),
        (lambda a: dg.igamma(a, doubles(0)), 0.5, 0),
        (lambda a: dg.igamma(a, doubles(INF)), 0.5, 0),
    ],
)
def test_slopes_at_poles_and_kinks(function, x, slope):
    assert_close(dg.func.grad(function)(doubles(x)), slope)
    assert_close(dg.func.jvp(function, (doubles(x),), (doubles(1),))[1], slope)


def test_incomplete_gamma_has_its_curvature_at_zero():
    """With shape 2 it is 1 - (1 + x) exp(-x) = x^2/2 - x^3/3 + ..."""
    second = dg.func.grad(dg.func.grad(lambda x: dg.igamma(doubles(2), x)))
    assert_close([second(doubles(0)), dg.func.grad(second)(doubles(0))], [1, -2])


def test_polygamma_far_below_zero_and_at_poles():
    assert_close(dg.polygamma(1, doubles([-1e12 - 0.5, -3])), [math.pi**2, INF])
    assert_close(dg.polygamma(2, doubles([-3])), [-INF])


def test_trigamma_of_a_large_tensor():
    points = [1e-100, 1e-3, 0.5, 1, 7.3, 1e9, 1e300, -2.5]
    want = [float(mp.psi(1, x)) for x in points] * 300
    assert dg.polygamma(1, doubles(points * 300)).tolist() == pytest.approx(want, rel=2e-15, abs=0)


def test_nan_stays_nan():
    nan = doubles(math.nan)
    assert dg.igamma(nan, doubles(0)).isnan()
    assert dg.igammac(doubles(INF), nan).isnan()
    assert special.legendre_polynomial_p(nan, 2).isnan()


def test_sinc_vanishes_at_the_integers():
    assert dg.sinc(doubles([1, -7, 1e15])).tolist() == [0, 0, 0]


@pytest.mark.parametrize("order", [0, 1])
def test_airy_far_left(order):
    function = dg.func.grad(special.airy_ai) if order else special.airy_ai
    for x in (-2e4, -3e6):
        assert function(doubles(x)).item() == pytest.approx(float(mp.airyai(x, order)), rel=1e-5)


def test_polynomial_degrees_are_truncated_and_negative_ones_give_zero():
    got = special.chebyshev_polynomial_t(doubles(0.5), doubles([2.9, -0.5, -1]))
    assert_close(got, [-0.5, 1, 0])


def test_polynomial_runs_out_of_derivatives():
    """The third Legendre polynomial is (5 x^3 - 3 x) / 2."""
    function, values = (lambda x: special.legendre_polynomial_p(x, 3)), []
    for _ in range(4):
        function = dg.func.grad(function)
        values.append(function(doubles(1)))
    assert_close(values, [6, 15, 15, 0])


def test_missing_derivative_of_zeta_by_its_exponent_raises():
    with pytest.raises(NotImplementedError, match="no derivative for 'input'"):
        special.zeta(leaf(2.0), doubles(1.0)).backward()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: dg.polygamma(-1, x), RuntimeError, "polygamma: .* got -1"),
        (lambda x: dg.polygamma(1.5, x), TypeError, "polygamma: .* got float"),
        (lambda x: dg.mvlgamma(x, 0), RuntimeError, "mvlgamma: .* got 0"),
        (lambda x: dg.i0(x * 1j), NotImplementedError, "i0 is not defined"),
        (lambda x: special.legendre_polynomial_p(x * 1j, 2), NotImplementedError, "legendre"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(dg.ones(2))


def test_polynomials_of_high_degree_are_exact_where_they_are_normalised():
    assert special.legendre_polynomial_p(doubles([1, -1]), 5001).tolist() == [1, -1]
    assert special.laguerre_polynomial_l(doubles(0), 5001).item() == 1


@pytest.mark.parametrize("n", [21, 100, 170, 201, 600])
def test_polygamma_of_a_high_order(n):
    points = [n / 3, n / 2, n, 2.0 * n]
    want = [float(mpmath.polygamma(n, x)) for x in points]
    np.testing.assert_allclose(dg.polygamma(n, dg.tensor(points, dtype=dg.float64)), want, 1e-11)
