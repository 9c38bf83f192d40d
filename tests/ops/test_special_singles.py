"""Singles have native code of their own. `test_accuracy` checks the doubles that judge it here."""

import functools
import math

import mpmath
import numpy as np
import pytest
import scipy.special

import dualgrad as dg
from dualgrad import special
from dualgrad.native.lanes import on_threads

BESSEL = [f"bessel_{kind}{n}" for kind in "jy" for n in "01"]
BESSEL += [f"{prefix}modified_bessel_k{n}" for prefix in ("", "scaled_") for n in "01"]
BESSEL += ["i0", "i1", "i0e", "i1e", "spherical_bessel_j0", "sinc", "airy_ai", "erfcx"]
OTHERS = ["gammaln", "digamma", "erfinv", "ndtri", "log_ndtr", "entr"]


def singles():
    rng = np.random.default_rng(0)
    spread = [np.exp(rng.uniform(-103, 88, 4000)), 1 - np.exp(rng.uniform(-17, 0, 1000))]
    moderate = [rng.uniform(0, top, 3000) for top in (1, 4, 12, 120)]
    sizes = np.concatenate([*spread, *moderate, np.arange(0, 12, 0.5), [math.inf, math.nan]])
    return dg.tensor(np.concatenate([sizes, -sizes]), dtype=dg.float32)


def assert_within_4_ulp(got, exact, points, floor=0.0):
    got, exact = got.numpy(), exact.numpy()
    with np.errstate(all="ignore"):
        want = exact.astype(np.float32)
        close = np.abs(got - exact) <= 4 * np.spacing(np.abs(want)) + floor
    wrong = ~(close | (got == want) | (np.isnan(got) & np.isnan(want)))
    assert not wrong.any(), [*zip(points.numpy()[wrong], got[wrong], want[wrong], strict=True)][:9]


def slope(function, x):
    return dg.func.jvp(function, (x,), (dg.ones_like(x),))[1]


def points_for(name):
    x = singles()
    # Further left, one rounding of a double moves the phase by more than the tolerance.
    return x[~(x < -200) | x.isinf()] if name == "airy_ai" else x


@pytest.mark.parametrize("name", BESSEL + OTHERS)
def test_values(name):
    function, x = getattr(special, name), points_for(name)
    assert_within_4_ulp(function(x), function(x.double()), x)


@pytest.mark.parametrize("name", BESSEL)
def test_slopes(name):
    function, x = getattr(special, name), points_for(name)
    assert_within_4_ulp(slope(function, x), slope(function, x.double()), x)


@pytest.mark.parametrize("n", [0, 1, 2, 5, 30])
def test_polygamma(n):
    x = singles().abs()
    with np.errstate(over="ignore"):
        exact = dg.from_numpy(scipy.special.polygamma(n, x.double().numpy()))
    assert_within_4_ulp(dg.polygamma(n, x), exact, x)
    np.testing.assert_allclose(dg.polygamma(n, x.double()), exact, rtol=2e-14, atol=1e-290)


@pytest.mark.parametrize("dtype", [dg.float32, dg.float64])
def test_signed_zeros(dtype):
    zeros = dg.tensor([0.0, -0.0], dtype=dtype)
    assert dg.digamma(zeros).tolist() == [-math.inf, math.inf]
    assert dg.polygamma(1, zeros).tolist() == [math.inf, math.inf]
    assert dg.polygamma(2, zeros).tolist() == [-math.inf, -math.inf]
    assert special.log_ndtr(zeros + 100).signbit().all()
    assert dg.erfinv(zeros).signbit().tolist() == [False, True]
    assert not special.entr(zeros).signbit().any()
    assert not dg.lgamma(dg.tensor([1, 2], dtype=dtype)).signbit().any()


def test_digamma_of_doubles_beside_its_root():
    x = 1.4616321449683622 + np.outer([1, -1], np.geomspace(1e-16, 0.6, 99)).ravel()
    with mpmath.workdps(40):
        exact = [float(mpmath.psi(0, each)) for each in x.tolist()]
    np.testing.assert_allclose(dg.digamma(dg.from_numpy(x)), exact, rtol=1e-14)


@pytest.mark.parametrize("s", [0.5, 1, 1.001, 1.5, 2, 3, 7.7, 20, 150, 1e30, math.inf])
def test_zeta(s):
    x, s = singles(), dg.tensor(float(s))
    x = x[~(x < -20)]  # Each unit below 0 is one more term.
    floor = 1e-12 * (s == 3).item()  # Odd powers cancel.
    assert_within_4_ulp(special.zeta(s, x), special.zeta(s.double(), x.double()), x, floor)


@pytest.mark.parametrize("name", [*BESSEL, *OTHERS, "zeta", "legendre_polynomial_p"])
def test_compiled_code_is_native_and_agrees(name):
    operands = [singles()[::97].abs()]
    operands += [dg.full_like(operands[0], 3)] * (name not in BESSEL + OTHERS)
    compiled = dg.compile(function := getattr(special, name), fullgraph=True)
    np.testing.assert_array_equal(compiled(*operands), function(*operands))
    assert " 0 in NumPy" in compiled._log[1]


@pytest.mark.parametrize("shape", [(), (0, 3), (2,) + (1,) * 20 + (3,)])
@pytest.mark.parametrize(
    "function", [special.i1, functools.partial(special.hermite_polynomial_h, n=3)]
)
def test_any_shape(function, shape):
    x = dg.rand(shape)
    assert_within_4_ulp(function(x).reshape(-1), function(x.double()).reshape(-1), x.reshape(-1))
    assert function(x).shape == shape


def test_more_dimensions_than_numpy_broadcasts():
    x = dg.rand(2, 3)
    assert dg.digamma(x.view(2, *[1] * 40, 3)).view(2, 3).equal(dg.digamma(x))


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(RuntimeError, match="gcd"):
        dg.gcd(dg.arange(2), dg.arange(3))


@pytest.mark.parametrize(
    ("ufunc", "dtype"),
    [(scipy.special.gammainc, "f4"), (scipy.special.gammainc, "f8"), (np.gcd, "i1")],
)
def test_a_ufunc_on_threads_gives_its_own_bits(ufunc, dtype):
    a, b = np.random.default_rng(0).uniform(0, 99, (2, 90, 70)).astype(dtype)
    function = on_threads(ufunc, a.dtype, 100)
    for pair in [(a, b), (a.T, b.T[::-1]), (a[:, :1], b[0]), (a[0, 0, ...], b), (a[0, 0], b[0, 0])]:
        np.testing.assert_array_equal(function(*pair), ufunc(*pair), strict=True)
