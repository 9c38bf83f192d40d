"""Every pointwise function and its slope against mpmath, over the whole range of a double.

Errors are relative, so a tail that is lost to cancellation or overflow fails however small it is.
"""

import functools
import math

import mpmath as mp
import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import as_array, doubles

POWERS = (3, 6, 9, 17, 40, 100, 160, 200, 300)
SIZES = [
    *(1.3 * 10.0**-power for power in POWERS),
    *(0.1, 0.49, 0.5 + 1e-9, 0.7, 1 - 1e-8, 1 - 2**-53, 1 + 1e-8, 1.7, 2.9, 3.3, 7.7, 24.6, 26.3),
    *(36.7, 95.2, 690.4),
    *(1.3 * 10.0**power + 0.4 for power in POWERS),
]
POINTS = [sign * size for size in SIZES for sign in (1, -1)]
#: A result below this is subnormal, or made of factors that are.
TINY = 1e-305


def everywhere(x):
    return True


def positive(x):
    return x > 0


def inside(x):
    return abs(x) < 1


def probability(x):
    return 0 < x < 1


def not_a_pole(x):
    return x > 0 or x != int(x)


def exp(x):
    """Saturates far outside the range of a double, where mpmath would take long."""
    return mp.exp(max(-1e5, min(x, 1e5)))


def erfcx(x):
    if x < 100:
        return mp.erfc(max(x, -100)) * exp(x * x)
    return mp.hyp2f0(0.5, 1, -1 / x**2) / x / mp.sqrt(mp.pi)


def erfc(x):
    return erfcx(x) * exp(-x * x) if x > 0 else 2 - erfcx(-x) * exp(-x * x)


def log_ndtr(x):
    z = x / mp.sqrt(2)
    return mp.log1p(-erfc(z) / 2) if x > 0 else mp.log(erfcx(-z) / 2) - z * z


def ndtri(p):
    if p > 0.5:
        return -ndtri(1 - p)
    return mp.findroot(lambda x: log_ndtr(x) - mp.log(p), -mp.sqrt(-2 * mp.log(2 * p)))


def psi(n, x):
    """Digamma or trigamma."""
    if x > 0:
        return mp.psi(n, x)
    periodic = (mp.pi / mp.sinpi(x)) ** 2 if n else -mp.pi * mp.cospi(x) / mp.sinpi(x)
    return (-1) ** n * mp.psi(n, 1 - x) + periodic


def ie(n, x):
    return mp.besseli(n, x) * mp.exp(-abs(x))


def ke(n, x):
    return mp.sqrt(mp.pi) * (2 * x) ** n * mp.hyperu(n + 0.5, 2 * n + 1, 2 * x)


def k(n, x):
    return ke(n, x) * exp(-x)


def gauss(x):
    return 2 / mp.sqrt(mp.pi) * exp(-x * x)


j, y, i = mp.besselj, mp.bessely, mp.besseli

#: Each function's value, slope and domain.
UNARY = {
    "abs": (abs, mp.sign, everywhere),
    "neg": (lambda x: -x, lambda x: -1, everywhere),
    "square": (lambda x: x * x, lambda x: 2 * x, everywhere),
    "reciprocal": (lambda x: 1 / x, lambda x: -1 / x**2, everywhere),
    "sqrt": (mp.sqrt, lambda x: x**-0.5 / 2, positive),
    "rsqrt": (lambda x: x**-0.5, lambda x: -(x**-1.5) / 2, positive),
    "exp": (exp, exp, everywhere),
    "exp2": (lambda x: exp(x * mp.ln2), lambda x: exp(x * mp.ln2) * mp.ln2, everywhere),
    "expm1": (lambda x: mp.expm1(x) if abs(x) < 1 else exp(x) - 1, exp, everywhere),
    "log": (mp.log, lambda x: 1 / x, positive),
    "log2": (lambda x: mp.log(x, 2), lambda x: 1 / x / mp.ln2, positive),
    "log10": (mp.log10, lambda x: 1 / x / mp.ln10, positive),
    "log1p": (mp.log1p, lambda x: 1 / (1 + x), lambda x: x > -1),
    "sin": (mp.sin, mp.cos, everywhere),
    "cos": (mp.cos, lambda x: -mp.sin(x), everywhere),
    "tan": (mp.tan, lambda x: mp.sec(x) ** 2, everywhere),
    "sinh": (mp.sinh, mp.cosh, everywhere),
    "cosh": (mp.cosh, mp.sinh, everywhere),
    "tanh": (mp.tanh, lambda x: mp.sech(x) ** 2, everywhere),
    "sigmoid": (lambda x: 1 / (1 + exp(-x)), lambda x: mp.sech(x / 2) ** 2 / 4, everywhere),
    "asin": (mp.asin, lambda x: (1 - x * x) ** -0.5, inside),
    "acos": (mp.acos, lambda x: -((1 - x * x) ** -0.5), inside),
    "atan": (mp.atan, lambda x: 1 / (1 + x * x), everywhere),
    "asinh": (mp.asinh, lambda x: (1 + x * x) ** -0.5, everywhere),
    "acosh": (mp.acosh, lambda x: (x * x - 1) ** -0.5, lambda x: x > 1),
    "atanh": (mp.atanh, lambda x: 1 / (1 - x * x), inside),
    "deg2rad": (mp.radians, lambda x: mp.pi / 180, everywhere),
    "rad2deg": (mp.degrees, lambda x: 180 / mp.pi, everywhere),
    "logit": (lambda x: mp.log(x / (1 - x)), lambda x: 1 / x + 1 / (1 - x), probability),
    "erf": (lambda x: mp.erf(x) if abs(x) < 1 else 1 - erfc(x), gauss, everywhere),
    "erfc": (erfc, lambda x: -gauss(x), everywhere),
    "erfinv": (mp.erfinv, lambda x: 1 / gauss(mp.erfinv(x)), inside),
    "lgamma": (lambda x: mp.loggamma(x).real, lambda x: psi(0, x), not_a_pole),
    "digamma": (lambda x: psi(0, x), lambda x: psi(1, x), not_a_pole),
    "sinc": (mp.sincpi, lambda x: (mp.cospi(x) - mp.sincpi(x)) / x, everywhere),
    "special.spherical_bessel_j0": (mp.sinc, lambda x: (mp.cos(x) - mp.sinc(x)) / x, everywhere),
    "special.entr": (lambda x: -x * mp.log(x), lambda x: -1 - mp.log(x), positive),
    "special.erfcx": (erfcx, lambda x: 2 * x * erfcx(x) - gauss(0), everywhere),
    "special.ndtr": (
        lambda x: erfc(-x / mp.sqrt(2)) / 2,
        lambda x: gauss(x / mp.sqrt(2)) / mp.sqrt(8),
        everywhere,
    ),
    "special.log_ndtr": (
        log_ndtr,
        lambda x: mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2)),
        everywhere,
    ),
    "special.ndtri": (ndtri, lambda x: 1 / mp.npdf(ndtri(x)), probability),
    "special.bessel_j0": (lambda x: j(0, x), lambda x: -j(1, x), everywhere),
    "special.bessel_j1": (lambda x: j(1, x), lambda x: j(0, x) - j(1, x) / x, everywhere),
    "special.bessel_y0": (lambda x: y(0, x), lambda x: -y(1, x), positive),
    "special.bessel_y1": (lambda x: y(1, x), lambda x: y(0, x) - y(1, x) / x, positive),
    "special.i0": (lambda x: i(0, x), lambda x: i(1, x), everywhere),
    "special.i1": (lambda x: i(1, x), lambda x: i(0, x) - i(1, x) / x, everywhere),
    "special.i0e": (lambda x: ie(0, x), lambda x: ie(1, x) - mp.sign(x) * ie(0, x), everywhere),
    "special.i1e": (
        lambda x: ie(1, x),
        lambda x: ie(0, x) - (1 / x + mp.sign(x)) * ie(1, x),
        everywhere,
    ),
    "special.modified_bessel_k0": (lambda x: k(0, x), lambda x: -k(1, x), positive),
    "special.modified_bessel_k1": (lambda x: k(1, x), lambda x: -k(0, x) - k(1, x) / x, positive),
    "special.scaled_modified_bessel_k0": (
        lambda x: ke(0, x),
        lambda x: ke(0, x) - ke(1, x),
        positive,
    ),
    "special.scaled_modified_bessel_k1": (
        lambda x: ke(1, x),
        lambda x: (1 - 1 / x) * ke(1, x) - ke(0, x),
        positive,
    ),
    # Further left, one rounding of the argument moves the phase by more than the tolerance.
    "special.airy_ai": (mp.airyai, lambda x: mp.airyai(x, 1), lambda x: x > -100),
}
#: These keep the cheap formulas in terms of their result, whose error is small only absolutely.
SATURATING = {"tanh", "sigmoid"}
#: The closed forms above that cancel, near 0 and far from it, and so need more digits there.
CANCELS_NEAR = ("sinc", "spherical_bessel_j0")
CANCELS_FAR = ("erfcx", "0e", "1e", "scaled_modified_bessel_k0", "scaled_modified_bessel_k1")


def operator(name):
    return functools.reduce(getattr, name.split("."), dg)


def slopes(function, x):
    """The elementwise slope, by the tape on bare arrays, by `func.grad` and by dual numbers."""
    tracked = x.detach().requires_grad_()
    (taped,) = dg.autograd.grad(function(tracked).sum(), tracked)
    transformed = dg.func.grad(lambda t: function(t).sum())(x)
    return taped, transformed, dg.func.jvp(function, (x,), (dg.ones_like(x),))[1]


def assert_accurate(got, want, points, rtol=1e-12, atol=TINY):
    got, want = as_array(got), np.array([float(value) for value in want])
    wrong = ~np.isclose(got, want, rtol=rtol, atol=atol)
    assert not wrong.any(), [(points[n], got[n], want[n]) for n in np.flatnonzero(wrong)]


@pytest.mark.parametrize("name", UNARY)
def test_unary_value_and_slope(name):
    value, slope, domain = UNARY[name]
    points = [x for x in POINTS if domain(x)]

    def exact(function, x):
        cancels = name.endswith(CANCELS_NEAR if abs(x) < 1 else CANCELS_FAR)
        with mp.workdps(35 + 2 * cancels * round(abs(math.log10(abs(x))))):
            return function(mp.mpf(x))

    # Near its zeros at 1 and 2, the logarithm of gamma is accurate only absolutely.
    floor = 1e-15 if name == "lgamma" else TINY
    values = [exact(value, x) for x in points]
    assert_accurate(operator(name)(doubles(points)), values, points, atol=floor)
    want = [exact(slope, x) for x in points]
    for got in slopes(operator(name), doubles(points)):
        assert_accurate(got, want, points, atol=1e-15 if name in SATURATING else TINY)


def logistic(x):
    return 1 / (1 + exp(-x))


def power(a, b):
    return exp(b * mp.log(a))


def logaddexp(a, b):
    return max(a, b) + mp.log1p(exp(-abs(a - b)))


#: Each function's value, two slopes and domain.
BINARY = {
    "mul": (lambda a, b: (a * b, b, a), None),
    "div": (lambda a, b: (a / b, 1 / b, -a / b**2), None),
    "pow": (
        lambda a, b: (power(a, b), b * power(a, b - 1), power(a, b) * mp.log(a)),
        lambda a, b: a > 0,
    ),
    "hypot": (lambda a, b: (mp.hypot(a, b), a / mp.hypot(a, b), b / mp.hypot(a, b)), None),
    "atan2": (lambda a, b: (mp.atan2(a, b), b / (a * a + b * b), -a / (a * a + b * b)), None),
    "copysign": (lambda a, b: (abs(a) * mp.sign(b), mp.sign(a * b), 0), None),
    "ldexp": (lambda a, b: (a * power(2, b), power(2, b), a * power(2, b) * mp.ln2), None),
    "xlogy": (lambda a, b: (a * mp.log(b), mp.log(b), a / b), lambda a, b: b > 0),
    "special.xlog1py": (
        lambda a, b: (a * mp.log1p(b), mp.log1p(b), a / (1 + b)),
        lambda a, b: b > -1,
    ),
    "logaddexp": (lambda a, b: (logaddexp(a, b), logistic(a - b), logistic(b - a)), None),
    "logaddexp2": (
        lambda a, b: (
            logaddexp(a * mp.ln2, b * mp.ln2) / mp.ln2,
            logistic((a - b) * mp.ln2),
            logistic((b - a) * mp.ln2),
        ),
        None,
    ),
}
COARSE = [
    s * x for x in (1e-300, 1e-160, 1e-17, 0.3, 1.7, 90.5, 1e17, 1e160, 1e300) for s in (1, -1)
]


@pytest.mark.parametrize("name", BINARY)
def test_binary_value_and_slopes(name):
    (reference, domain), function = BINARY[name], operator(name)
    points = [(a, b) for a in COARSE for b in COARSE if domain is None or domain(a, b)]
    with mp.workdps(35):
        value, by_a, by_b = zip(*(reference(mp.mpf(a), mp.mpf(b)) for a, b in points), strict=True)
    a, b = doubles(points).unbind(1)
    assert_accurate(function(a, b), value, points)
    for got in slopes(lambda t: function(t, b), a):
        assert_accurate(got, by_a, points)
    for got in slopes(lambda t: function(a, t), b):
        assert_accurate(got, by_b, points)


@pytest.mark.parametrize("exponent", [-2, -0.5, 1e-20, 0.5, 1, 3, 90.5])
def test_fixed_power(exponent):
    points = [x for x in POINTS if x > 0 or exponent % 1 == 0]
    with mp.workdps(60):
        want = [exponent * mp.mpf(x) ** (mp.mpf(exponent) - 1) for x in points]
    for got in slopes(lambda x: x**exponent, doubles(points)):
        assert_accurate(got, want, points)


@pytest.mark.parametrize("shape", [1e-10, 0.5, 1, 7.5, 150, 1e6])
def test_slopes_of_incomplete_gamma(shape):
    points = [*SIZES, shape, 0.7 * shape, shape + 3 * math.sqrt(shape)]
    with mp.workdps(50):
        a = mp.mpf(shape)
        want = [exp((a - 1) * mp.log(x) - x - mp.loggamma(a)) for x in points]
    for got in slopes(lambda x: dg.igamma(doubles(shape), x), doubles(points)):
        assert_accurate(got, want, points, rtol=1e-11)
    for got in slopes(lambda x: dg.igammac(doubles(shape), x), doubles(points)):
        assert_accurate(-got, want, points, rtol=1e-11)


@pytest.mark.parametrize("shape", [0.01, 0.5, 7.5, 150])
def test_slope_of_incomplete_gamma_by_its_shape(shape):
    points = [1e-300, 1e-9, 0.3, 1.9, 2.1, shape, 40, 600]

    def by_the_smaller_tail(x):
        tail, sign = ((0, x), 1) if x < shape else ((x, mp.inf), -1)
        return sign * mp.diff(lambda a: mp.gammainc(a, *tail, regularized=True), shape)

    with mp.workdps(20):
        want = [by_the_smaller_tail(x) for x in points]
    x = doubles(points)
    for got in slopes(lambda a: dg.igamma(a, x), dg.full_like(x, shape)):
        assert_accurate(got, want, points, rtol=1e-10)


@pytest.mark.parametrize("exponent", [1.5, 4])
def test_slope_of_zeta(exponent):
    with mp.workdps(35):
        s = mp.mpf(exponent)
        # Far out, the first two terms of the Euler-Maclaurin series are exact.
        want = [
            -s * mp.zeta(s + 1, x)
            if x < 1e3
            else -(x**-s) * (1 + s / 2 / x + s * (s + 1) / 12 / x / x)
            for x in SIZES
        ]
    for got in slopes(lambda x: dg.special.zeta(exponent, x), doubles(SIZES)):
        assert_accurate(got, want, SIZES)


HIGHER = {
    "sinc": (0, 1e-9, -0.3, 0.6, 0.9, 4.3),
    "special.spherical_bessel_j0": (0, 1e-9, -1.4, 2.2, 40),
    "special.erfcx": (-3, 0, 2.9, 3.1, 50, 1e6),
    "special.log_ndtr": (-1e6, -30, 0, 5, 45),
    "special.i0": (0, 1e-9, -3),
    "special.i1": (0, 1e-9, -3),
    "special.i0e": (0.5, -9, 26, 1e6),
    "special.i1e": (0.5, -9, 26, 1e6),
    "special.bessel_j0": (0, -3, 30),
    "special.bessel_j1": (0, 1e-9, 30),
    "special.bessel_y1": (0.01, 300),
    "special.modified_bessel_k0": (0.01, 3),
    "special.scaled_modified_bessel_k1": (0.01, 300),
    "special.airy_ai": (-12, 0, 5),
    "digamma": (-1e6 - 0.3, -0.5, 0.01, 1e6),
    "asin": (0, 1e-9, 1 - 1e-9),
    "atanh": (0, 1e-9, 1 - 1e-9),
    "asinh": (0, 1e-9, -1e40),
}


@pytest.mark.parametrize("name", HIGHER)
def test_higher_derivatives(name):
    points, forward = HIGHER[name], operator(name)
    reverse, x = forward, doubles(points)
    for order in (1, 2, 3):
        forward = functools.partial(
            lambda f, t: dg.func.jvp(f, (t,), (dg.ones_like(t),))[1], forward
        )
        reverse = dg.func.grad(functools.partial(lambda f, t: f(t).sum(), reverse))
        with mp.workdps(30):
            want = [mp.diff(UNARY[name][0], mp.mpf(p), order) for p in points]
        for function in (forward, reverse):
            assert_accurate(function(x), want, points, rtol=1e-10, atol=1e-30)
