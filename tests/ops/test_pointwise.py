"""Conventions, edge cases and errors of the pointwise operators."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import assert_close, doubles

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("function", "point", "slopes"),
    [
        (dg.clamp, (1, 1, 2), (1, 0, 0)),
        (dg.clamp, (2, 1, 2), (1, 0, 0)),
        (dg.clamp, (0, 3, 2), (0, 0, 1)),
        (dg.maximum, (1, 1), (0.5, 0.5)),
        (dg.fmax, (1, 1), (1, 0)),
        (dg.fmin, (NAN, 1), (0, 1)),
        (dg.hypot, (0, 0), (0, 0)),
        (dg.atan2, (0, 0), (0, 0)),
        (dg.atan2, (1, INF), (0, 0)),
        (dg.copysign, (0, -1), (0, 0)),
        (dg.angle, (-2,), (0,)),
        (dg.fmod, (1, 0.1), (1, -9)),  # 0.1 is a little more than a tenth.
        (dg.pow, (0, 0), (0, 0)),
        (dg.pow, (0, 2), (0, 0)),
        (dg.pow, (INF, -2), (0, 0)),
        (dg.xlogy, (0, 3), (math.log(3), 0)),
        (dg.xlogy, (0, 0), (0, 0)),
        (dg.special.xlog1py, (0, -1), (0, 0)),
        (dg.logaddexp, (-INF, 3), (0, 1)),
        (dg.logaddexp, (-INF, -INF), (0.5, 0.5)),
        (dg.logaddexp, (INF, 3), (1, 0)),
        (dg.logaddexp2, (-INF, -INF), (0.5, 0.5)),
        (dg.logaddexp2, (2.0**53, 2.0**53 + 2), (0.2, 0.8)),
        (dg.asin, (1,), (INF,)),
        (dg.acosh, (1,), (INF,)),
        (dg.atanh, (1,), (INF,)),
        (dg.atanh, (-1,), (INF,)),
        (dg.nan_to_num, (INF,), (0,)),
    ],
)
def test_slopes_at_kinks_ties_and_infinities(function, point, slopes):
    point, places = tuple(map(doubles, point)), tuple(range(len(point)))
    assert_close(dg.func.jacrev(function, places)(*point), slopes)
    for place, slope in enumerate(slopes):
        assert_close(dg.func.jacfwd(function, place)(*point), slope)


@pytest.mark.parametrize(
    ("function", "point", "hessian"),
    [
        (dg.logaddexp, [2, 2], [[0.25, -0.25], [-0.25, 0.25]]),
        (dg.logaddexp, [-INF, 2], [[0, 0], [0, 0]]),
        (dg.logaddexp, [-INF, -INF], [[0, 0], [0, 0]]),
        (dg.xlogy, [0, 4], [[0, 0.25], [0.25, 0]]),
        (dg.pow, [0, 2], [[2, 0], [0, 0]]),
        (dg.pow, [2, 0], [[0, 0.5], [0.5, math.log(2) ** 2]]),
        (dg.hypot, [0, 0], [[0, 0], [0, 0]]),
    ],
)
def test_curvature_at_special_points(function, point, hessian):
    for outer in (dg.func.jacrev, dg.func.jacfwd):
        assert_close(outer(dg.func.grad(lambda x: function(*x)))(doubles(point)), hessian)


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "asinh", "acosh", "atanh", "log1p"])
def test_complex_slopes_lie_on_the_branch_of_the_value(name):
    points = [
        complex(x, y) for x, y in [(2, 1e-3), (-2, 1e-3), (-2, -1e-3), (1e-3, 2), (-1e-3, -2)]
    ]
    z = dg.tensor(points, dtype=dg.complex128)
    value, slope = dg.func.jvp(getattr(dg, name), (z,), (dg.ones_like(z),))
    assert_close(value, [complex(getattr(mp, name)(p)) for p in points])
    assert_close(slope, [complex(mp.diff(getattr(mp, name), p)) for p in points])


@pytest.mark.parametrize(
    "name", ["asin", "acos", "atan", "asinh", "acosh", "atanh", "sqrt", "rsqrt"]
)
def test_complex_slopes_on_a_cut_follow_the_sign_of_zero(name):
    def slope(offset):
        points = [(a, b) for a in (2, -2, -0.7) for b in (offset, -offset)]
        z = dg.complex(*doubles(points + [point[::-1] for point in points]).T)
        return dg.func.jvp(getattr(dg, name), (z,), (dg.ones_like(z),))[1]

    assert_close(slope(0.0), slope(1e-13))


def test_complex_slopes_beyond_the_range_of_the_square():
    z = dg.tensor(1e200 + 1e200j, dtype=dg.complex128)
    for function, factor in [
        (dg.asin, 1j),
        (dg.asinh, 1),
        (dg.acosh, 1),
        (dg.atan, 0),
        (dg.atanh, 0),
    ]:
        assert_close(dg.func.jvp(function, (z,), (dg.ones_like(z),))[1] * z, factor)


def test_powers_of_zero_make_a_polynomial():
    """5 + 4 x + 3 x^2 + 2 x^3 has the derivatives 4, 6, 12 and 0 at 0."""
    function, values = (lambda x: (doubles([5, 4, 3, 2]) * x ** doubles([0, 1, 2, 3])).sum()), []
    for _ in range(4):
        function = dg.func.grad(function)
        values.append(function(doubles(0)))
    assert_close(values, [4, 6, 12, 0])


def test_where_alone_gives_indices():
    rows, columns = dg.where(dg.tensor([[0, 2], [3, 0]]))
    assert (rows.tolist(), columns.tolist()) == ([0, 1], [1, 0])


def test_complex_log1p_keeps_a_small_real_part():
    got = dg.log1p(dg.tensor(1e-20 + 1e-30j, dtype=dg.complex128)).item()
    assert (got.real, got.imag) == pytest.approx((1e-20, 1e-30), rel=1e-15, abs=0)


@pytest.mark.parametrize("wrap", [float, doubles])
def test_lerp_meets_both_ends_exactly(wrap):
    start, end = doubles([1e16, 0.1]), doubles([0.3, 1e16])
    assert dg.lerp(start, end, wrap(0)).tolist() == start.tolist()
    assert dg.lerp(start, end, wrap(1)).tolist() == end.tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex64"])
def test_where_of_large_tensors_copies_every_bit(dtype):
    rng = np.random.default_rng(0)
    values = [0.0, -0.0, 1.5, -INF, NAN] if dtype[0] in "fc" else [0, 1, 200]
    mask = rng.random((70, 80)) < 0.5
    sides = [rng.choice(values, shape).astype(dtype) for shape in [(70, 80), (80,), (2, 1, 1)]]
    sides += [np.asfortranarray(sides[0]), *(np.array(x).astype(dtype) for x in values[:3])]
    for a, b in itertools.product(sides, repeat=2):
        got, want = dg.where(*map(dg.from_numpy, (mask, a, b))).numpy(), np.where(mask, a, b)
        assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())


def test_gradient_of_a_large_choice_ignores_the_other_branch():
    x = dg.randn(5000, requires_grad=True)
    (grad,) = dg.autograd.grad(x.clamp(min=0), x, dg.full_like(x, INF))
    assert grad.tolist() == [INF if value >= 0 else 0 for value in x.tolist()]


def test_clamp_keeps_nan_from_either_side():
    x = doubles([NAN, 0, 5])
    assert_close(x.clamp(1, 2), [NAN, 1, 2])
    assert_close(x.clamp(max=NAN), [NAN] * 3)
    assert_close(x.clamp(doubles([0, NAN, 6])), [NAN, NAN, 6])


def test_frexp_and_ldexp_are_exact_at_the_ends_of_the_range():
    x = doubles([5e-324, -1.7e308, 0, 3])
    assert dg.ldexp(*x.frexp()).tolist() == x.tolist()
    assert dg.ldexp(doubles([2.0**-1070, 0]), dg.tensor([2090, 9999])).tolist() == [2.0**1020, 0]


def test_rounding_to_decimals():
    assert doubles([0.125, 0.375, 1e308]).round(decimals=2).tolist() == [0.12, 0.38, 1e308]
    assert doubles([25, 35]).round(decimals=-1).tolist() == [20, 40]


def test_truncating_division_of_large_integers_is_exact():
    large = 2**62 + 1
    got = dg.div(dg.tensor([large, -large]), 3, rounding_mode="trunc")
    assert got.tolist() == [large // 3, -(large // 3)]


def test_float_power_in_place():
    x = doubles([2, 3])
    assert x.float_power_(2) is x
    assert x.tolist() == [4, 9]
    with pytest.raises(RuntimeError, match="float_power_: the result is dualgrad.float64"):
        dg.ones(2).float_power_(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: dg.where(x > 0, x), TypeError, "where: give both"),
        (lambda x: x.clamp(), RuntimeError, "clamp: give at least one"),
        (lambda x: x.clamp(dg.ones(3)), RuntimeError, r"\(3,\)"),
        (lambda x: x.div(2, rounding_mode="up"), RuntimeError, "div: .* got 'up'"),
        (lambda x: x.long().div(0, rounding_mode="trunc"), RuntimeError, "ZeroDivisionError"),
        (lambda x: x.long().fmod(0), RuntimeError, "fmod: ZeroDivisionError"),
        (lambda x: x.lerp(x.double(), 0.5), RuntimeError, "lerp: operands must have one dtype"),
        (lambda x: x.addcdiv(x.long(), x.long()), RuntimeError, "addcdiv: cannot divide"),
        (lambda x: x.isclose(x, rtol=-1), RuntimeError, "isclose: .* rtol=-1"),
        (lambda x: x.long().frexp(), RuntimeError, "frexp is not defined"),
        (lambda x: x.long().round(decimals=1), NotImplementedError, "round: decimals=1"),
        (lambda x: (x * 1j).sign(), NotImplementedError, "use sgn"),
        (lambda x: (x * 1j).floor(), NotImplementedError, "floor is not defined"),
        (lambda x: x.gcd(x), NotImplementedError, "gcd is not defined"),
        (lambda x: dg.polar(x, x.double()), RuntimeError, "polar: operands must have one dtype"),
        (lambda x: dg.logical_and(x, [1, 0]), TypeError, "logical_and: argument 'other'"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(dg.ones(2))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_frexp_is_exact_at_every_exponent(dtype):
    info = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant, info.maxexp))
    values = np.concatenate([powers, -np.nextafter(powers, dtype(0)), [info.max]])
    for got, want in zip(dg.tensor(values).frexp(), np.frexp(values), strict=True):
        assert got.tolist() == want.tolist()


def test_heaviside_has_a_derivative_by_its_values_alone():
    x = doubles([-1, 0, 1]).requires_grad_()
    assert not dg.heaviside(x, x.detach()).requires_grad
    assert dg.autograd.grad(dg.heaviside(x, x).sum(), x)[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.addcmul(y, y, value=0.1),
        lambda x, y: x.addcdiv(y, y + 1, value=3),
        lambda x, y: x.lerp(y, 0.999),
        lambda x, y: x.add(y, alpha=0.1),
        lambda x, y: dg.rsub(x, y, alpha=3),
        lambda x, y: x.frac(),
    ],
)
def test_one_pass_gives_the_recorded_bits_and_the_tape_saves_no_addend(function):
    source, y = dg.randn(99, requires_grad=True), dg.rand(99)
    x = source * 5
    recorded = function(x, y)
    assert function(x.detach(), y).equal(recorded)
    x.zero_()
    recorded.sum().backward()
    assert source.grad.ne(0).all()


@pytest.mark.parametrize("function", [lambda x, _: dg.special.ndtr(x), dg.polar])
def test_operands_that_a_gradient_does_not_need_may_be_overwritten(function):
    leaf, other = dg.rand(3, requires_grad=True), dg.rand(3)
    (want,) = dg.autograd.grad(function(leaf, other).real.sum(), leaf)
    result = function(x := leaf.clone(), other)
    x.zero_(), other.zero_()
    assert dg.autograd.grad(result.real.sum(), leaf)[0].equal(want)
