"""Random operators, as distributions. The generator is seeded, so no test can flake."""

import itertools
import math
import tracemalloc

import mpmath
import numpy as np
import pytest
from scipy import stats

import dualgrad as dg
from dualgrad.autograd.formulas.sampling import gamma_draw_slope
from dualgrad.native.lanes import lanewise
from dualgrad.ops.random import counted
from dualgrad.ops.random.basic import _normal_pair
from tests.helpers import assert_close, doubles, leaf

N = 20_000
SIGNIFICANCE = 1e-3


def full(value, dtype=dg.float64):
    return dg.full((N,), value, dtype=dtype)


def assert_counts(draws, probabilities):
    """A chi-squared test of integers from 0 on, with the rare values pooled."""
    values = draws.numpy().ravel()
    assert (values == values.astype(int)).all()
    counts = np.bincount(values.astype(int), minlength=len(probabilities))
    expected = np.asarray(probabilities) * values.size
    assert len(counts) == len(expected) and not counts[expected == 0].any()
    common, rare = expected >= 5, (expected > 0) & (expected < 5)
    pooled = [[*x[common], *([x[rare].sum()] if rare.any() else [])] for x in (counts, expected)]
    assert stats.chisquare(*pooled).pvalue > SIGNIFICANCE


CONTINUOUS = {
    "rand": (lambda x, **g: dg.rand(N, dtype=x.dtype, **g), stats.uniform()),
    "randn": (lambda x, **g: dg.randn(N, dtype=x.dtype, **g), stats.norm()),
    "rand_like": (dg.rand_like, stats.uniform()),
    "randn_like": (dg.randn_like, stats.norm()),
    "uniform_": (lambda x, **g: x.uniform_(-1, 3, **g), stats.uniform(-1, 4)),
    "normal_": (lambda x, **g: x.normal_(1, 2, **g), stats.norm(1, 2)),
    "normal": (lambda x, **g: dg.normal(x + 1, x + 2, **g), stats.norm(1, 2)),
    "normal-size": (lambda x, **g: dg.normal(1, 2, (N,), dtype=x.dtype, **g), stats.norm(1, 2)),
    "log_normal_": (lambda x, **g: x.log_normal_(1, 0.5, **g), stats.lognorm(0.5, scale=math.e)),
    "exponential_": (lambda x, **g: x.exponential_(4, **g), stats.expon(scale=0.25)),
    "cauchy_": (lambda x, **g: x.cauchy_(1, 2, **g), stats.cauchy(1, 2)),
    "_standard_gamma": (lambda x, **g: dg._standard_gamma(x + 0.5, **g), stats.gamma(0.5)),
    "_sample_dirichlet": (
        lambda x, **g: dg._sample_dirichlet(dg.stack([x + 0.5, x + 1, x + 2], 1), **g)[:, 0],
        stats.beta(0.5, 3),
    ),
}
DISCRETE = {
    "randint": (lambda x, **g: dg.randint(2, 7, (N,), dtype=x.dtype, **g), stats.randint(2, 7)),
    "randint_like": (lambda x, **g: dg.randint_like(x, 3, **g), stats.randint(0, 3)),
    "random_": (lambda x, **g: x.random_(1, 5, **g), stats.randint(1, 5)),
    "bernoulli": (lambda x, **g: dg.bernoulli(x + 0.25, **g), stats.bernoulli(0.25)),
    "bernoulli_": (lambda x, **g: x.bernoulli_(0.9, **g), stats.bernoulli(0.9)),
    "geometric_": (lambda x, **g: x.geometric_(0.3, **g), stats.geom(0.3)),
    "poisson": (lambda x, **g: dg.poisson(x + 14.5, **g), stats.poisson(14.5)),
    "binomial": (lambda x, **g: dg.binomial(x + 9, x[:1] + 0.25, **g), stats.binom(9, 0.25)),
}
DRAWS = {name: draw for name, (draw, _) in (CONTINUOUS | DISCRETE).items()}
DRAWS["randperm"] = lambda x, **g: dg.randperm(N, **g)
DRAWS["multinomial"] = lambda x, **g: dg.multinomial(x + 1, 5, **g)
FLOATS = pytest.mark.parametrize("dtype", [dg.float16, dg.float32, dg.float64], ids=str)


@FLOATS
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    draw, law = CONTINUOUS[name]
    draws = draw(full(0, dtype))
    assert (draws.dtype, draws.shape) == (dtype, (N,))
    assert stats.kstest(draws.double().numpy(), law.cdf).pvalue > SIGNIFICANCE


@FLOATS
@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_distributions(name, dtype):
    draw, law = DISCRETE[name]
    draws = draw(full(0, dtype))
    assert (draws.dtype, draws.shape) == (dtype, (N,))
    assert_counts(draws, law.pmf(np.arange(200)))


@pytest.mark.parametrize("name", DRAWS)
def test_a_generator_decides_the_draw_and_leaves_the_default_one_alone(name):
    state = dg.get_rng_state()
    first, again, other = (
        DRAWS[name](full(0), generator=dg.Generator().manual_seed(seed)).tolist()
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert dg.get_rng_state().tolist() == state.tolist()


@pytest.mark.parametrize("name", DRAWS)
def test_vmap_draws_each_row_apart_when_asked(name):
    rows = dg.zeros(2, N, dtype=dg.float64)
    first, second = dg.vmap(DRAWS[name], randomness="different")(rows).tolist()
    assert first != second
    with pytest.raises(RuntimeError, match="is random"):
        dg.vmap(DRAWS[name])(rows)


@pytest.mark.parametrize("name", DRAWS)
def test_compiled_draws_are_eager_ones(name):
    def three_draws(function):
        dg.manual_seed(3)
        return [function(full(0)) for _ in range(3)]

    draw = DRAWS[name]
    assert_close(three_draws(dg.compile(draw, fullgraph=True)), three_draws(draw), 1e-8)


def test_normal_singles_come_in_independent_pairs():
    draws = dg.randn(1_000_001).double().numpy()
    first, second = draws[:-1:2], draws[1::2]
    assert stats.kstest(draws, "norm").pvalue > SIGNIFICANCE
    assert stats.kstest(first**2 + second**2, stats.chi2(2).cdf).pvalue > SIGNIFICANCE
    angles = np.arctan2(first, second)
    assert stats.kstest(angles, stats.uniform(-math.pi, math.tau).cdf).pvalue > SIGNIFICANCE
    assert stats.pearsonr(np.hypot(first, second), angles).pvalue > SIGNIFICANCE


def test_normal_singles_are_finite_at_the_extreme_words():
    words = np.array([0, -1, 1 << 23, -(1 << 24), 1 << 62])
    pairs = lanewise(_normal_pair, 60)(words).view(np.float32).reshape(-1, 2)
    far = math.sqrt(82 * math.log(2))
    np.testing.assert_allclose(np.hypot(*pairs.T), [far, 0, far, 0, math.log(16) ** 0.5], 1e-6)


@pytest.mark.parametrize(
    ("name", "numpys"),
    [
        ("poisson", lambda source, x: source.poisson(x)),
        ("_standard_gamma", lambda source, x: source.standard_gamma(x)),
        ("binomial", lambda source, n, p: source.binomial(n.astype(int), p)),
    ],
)
def test_samplers_draw_what_numpys_methods_do(name, numpys):
    chance = dg.rand(30, 40, dtype=dg.float64).T
    given = [chance.flip(0) * 999, chance] if name == "binomial" else [chance * 50]
    generator = dg.Generator().manual_seed(5)
    with pytest.raises(RuntimeError, match=f"{name}: .*, got -1"):
        getattr(dg, name)(*given[:-1], given[-1].where(chance < 0.9, -1), generator=generator)
    want = numpys(np.random.default_rng(5), *[x.contiguous().numpy() for x in given])
    np.testing.assert_array_equal(getattr(dg, name)(*given, generator=generator), want)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
@pytest.mark.parametrize("name", [*DISCRETE, *CONTINUOUS])
def test_draws_of_one_element_or_none(name, shape):
    sized = {"rand": dg.rand, "randn": dg.randn, "randint": lambda size: dg.randint(5, size)}
    sized |= {"normal-size": lambda size: dg.normal(0, 1, size)}
    sized |= {"binomial": lambda size: dg.binomial(dg.ones(size), dg.ones(size))}
    sized |= {"_sample_dirichlet": lambda size: dg._sample_dirichlet(dg.ones(*size, 2))[..., 0]}
    assert (sized[name](shape) if name in sized else DRAWS[name](dg.zeros(shape))).shape == shape


def test_complex_draws_have_independent_parts():
    normal, uniform = dg.randn(N, dtype=dg.cdouble), full(0, dg.cdouble).uniform_(1, 3)
    for draws, law in ((normal, stats.norm(0, 0.5**0.5)), (uniform, stats.uniform(1, 2))):
        parts = draws.real.numpy(), draws.imag.numpy()
        assert min(stats.kstest(part, law.cdf).pvalue for part in parts) > SIGNIFICANCE
        assert stats.pearsonr(*parts).pvalue > SIGNIFICANCE


def test_rounding_never_reaches_the_upper_bound():
    assert dg.rand(N, dtype=dg.float16).max() < 1
    assert full(0, dg.float16).uniform_(1000, 1001).unique().tolist() == [1000, 1000.5]


def test_every_permutation_is_equally_likely():
    orders = dg.vmap(lambda _: dg.randperm(3), randomness="different")(dg.zeros(N))
    assert (orders.sort(1).values == dg.arange(3)).all()
    assert_counts(orders[:, 0] * 3 + orders[:, 1], (1 - np.eye(3)).ravel() / 6)


@pytest.mark.parametrize(("dtype", "top"), [(dg.bool, 1), (dg.int8, 127), (dg.float16, 2048)])
def test_random_without_bounds_fills_what_the_dtype_counts(dtype, top):
    assert_counts(full(0, dtype).random_().long(), np.full(top + 1, 1 / (top + 1)))
    assert full(0, dg.int8).random_(-3, None).unique().tolist() == list(range(-3, 128))


@pytest.mark.parametrize(
    ("low", "high"), [(-(2**63), 2**63), (-(2**62), 2**63), (-7, 2**63), (2**63 - 3, 2**63)]
)
def test_integers_are_uniform_over_the_widest_ranges(low, high):
    draws = full(0, dg.int64).random_(low, high).tolist()
    thirds = dg.tensor([3 * (x - low) // (high - low) for x in draws])
    assert_counts(thirds, [1 / 3] * 3)
    assert dg.randint(high - 1, high, ()).item() == high - 1


def test_certain_outcomes():
    assert dg.bernoulli(doubles([0, 1]).repeat(500)).tolist() == [0, 1] * 500
    assert dg.binomial(doubles([5, 5, 0]), doubles([0, 1, 0.5])).tolist() == [0, 5, 0]
    assert dg.poisson(doubles([0, math.inf])).tolist() == [0, math.inf]
    assert dg.poisson(doubles(0)).shape == dg._standard_gamma(doubles(1)).shape == ()
    assert dg.zeros(3).geometric_(1).tolist() == [1, 1, 1]
    assert dg.zeros(3, dtype=dg.int8).geometric_(1e-9).tolist() == [127] * 3


@pytest.mark.parametrize("rate", [1e11, 1e16, 1e22])
def test_poisson_keeps_its_spread_at_high_rates(rate):
    scores = (dg.poisson(full(rate)) - rate) / rate**0.5
    assert stats.kstest(scores.numpy(), "norm").pvalue > SIGNIFICANCE


WEIGHTS = np.array([[0, 1, 0, 3, 4, 0], [5, 0, 1, 1, 0, 1]])


@pytest.mark.parametrize("scale", [1e-320, 1, 3e307])
def test_multinomial_with_replacement(scale):
    weights = doubles(WEIGHTS * scale)
    for draws in (
        dg.multinomial(weights, N, True),
        weights.expand(N, 2, 6).multinomial(1)[..., 0].T,
    ):
        for row, law in zip(draws, WEIGHTS / 8, strict=True):
            assert_counts(row, law)


def test_multinomial_without_replacement_renormalises_after_each_draw():
    law, draws = WEIGHTS[1] / 8, dg.multinomial(doubles(WEIGHTS[1]).expand(N, 6), 2)
    pairs = itertools.product(range(6), repeat=2)
    joint = [law[i] * law[j] / (1 - law[i]) * (i != j) for i, j in pairs]
    assert_counts(draws[:, 0] * 6 + draws[:, 1], joint)


@pytest.mark.parametrize(
    "draw", [dg.bernoulli, dg.poisson, lambda p: dg.binomial(p + 3, p), lambda p: dg.normal(p, p)]
)
def test_draws_that_are_not_reparameterised_have_zero_slopes(draw):
    p = leaf([0.25, 0.5])
    assert dg.autograd.grad(draw(p).sum(), p)[0].tolist() == [0, 0]
    assert dg.func.jvp(draw, (p.detach(),), (doubles([1, 1]),))[1].tolist() == [0, 0]


def _exact_slope(a, x):
    """Minus the distribution function's derivative by `a`, over the density."""
    a, x = mpmath.mpf(a), mpmath.mpf(x)
    sign, limits = (1, (x, mpmath.inf)) if x > a else (-1, (0, x))
    change = mpmath.diff(lambda a: mpmath.gammainc(a, *limits, regularized=True), a)
    return sign * change * mpmath.gamma(a) * mpmath.exp(x) / x ** (a - 1)


@pytest.mark.parametrize("a", [0.003, 0.1, 0.9, 2.1, 3, 8, 50, 1e4])
def test_the_slope_of_a_gamma_quantile_is_exact(a):
    quantiles = stats.gamma(a).ppf([1e-12, 1e-3, 0.3, 0.5, 0.7, 0.999, 1 - 1e-12])
    points = [*quantiles.clip(1e-300), a, *([1.999, 2.0] if a < 100 else [])]
    with mpmath.workdps(30):
        want = [float(_exact_slope(a, x)) for x in points]
    np.testing.assert_allclose(gamma_draw_slope(doubles(a), doubles(points)), want, rtol=1e-10)


def test_gamma_draws_follow_their_quantile_to_second_order_in_every_mode():
    a, step = doubles([0.3, 1.0, 2.5, 40.0]), 1e-3

    def draw(a):
        dg.manual_seed(1)
        return dg._standard_gamma(a)

    def backward(f):
        return dg.func.grad(lambda a: f(a).sum())

    def forward(f):
        return lambda a: dg.func.jvp(f, (a,), (dg.ones_like(a),))[1]

    level = stats.gamma.cdf(draw(a).numpy(), a.numpy())
    below, at, above = (stats.gamma.ppf(level, a.numpy() + h) for h in (-step, 0, step))
    for inner in (backward, forward):
        assert_close(inner(draw)(a), (above - below) / (2 * step), 1e-5)
        for outer in (backward, forward):
            assert_close(outer(inner(draw))(a), (above - 2 * at + below) / step**2, 1e-4)


def test_the_slope_of_a_gamma_quantile_has_derivatives_of_its_own():
    point = leaf([0.4, 3.0, 9.0, 5.0]), leaf([0.2, 1.5, 4.0, 7.0])
    assert dg.gradcheck(gamma_draw_slope, point, check_forward_ad=True)
    assert dg.gradgradcheck(gamma_draw_slope, point)


def test_dirichlet_gradients_are_unbiased():
    a = doubles([0.5, 1.0, 2.5]).repeat(N, 1).requires_grad_()
    (slopes,) = dg.autograd.grad(dg._sample_dirichlet(a)[:, 0].sum(), a)
    of_the_mean = np.array([3.5, -0.5, -0.5]) / 16
    assert stats.ttest_1samp(slopes.numpy(), of_the_mean[None]).pvalue.min() > SIGNIFICANCE


def test_tiny_concentrations_give_corners_and_finite_gradients():
    a = dg.tensor([1e-5, 3e-5]).repeat(N, 1).requires_grad_()
    shares, gammas = dg._sample_dirichlet(a), dg._standard_gamma(a)
    assert shares.min() > 0 and shares.max() < 1 and gammas.min() > 0
    assert_counts(shares.detach()[:, 1].round(), [0.25, 0.75])
    assert dg.autograd.grad((shares[:, 0] + gammas[:, 0]).sum(), a)[0].isfinite().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.uniform_(1, 0), "uniform_: needs rising bounds"),
        (lambda x: x.uniform_(-3e38, 3e38), "uniform_: .* fits"),
        (lambda x: x.long().uniform_(), "uniform_ is not defined"),
        (lambda x: x.normal_(0, -1), "normal_: std"),
        (lambda x: dg.normal(x, -x), "normal: std"),
        (lambda x: x.log_normal_(0, 0), "log_normal_: std"),
        (lambda x: x.exponential_(0), "exponential_: lambd"),
        (lambda x: x.cauchy_(0, -1), "cauchy_: sigma"),
        (lambda x: x.geometric_(0), "geometric_: p"),
        (lambda x: x.bernoulli_(1.5), "bernoulli: p"),
        (lambda x: dg.bernoulli(x * math.nan), "bernoulli: p"),
        (lambda x: dg.poisson(-x), "poisson: rates"),
        (lambda x: dg.binomial(x, x + 1), "binomial: needs"),
        (lambda x: dg._standard_gamma(-x), "_standard_gamma: concentrations"),
        (lambda x: dg._sample_dirichlet(x - 1), "_sample_dirichlet: concentrations"),
        (lambda x: dg.multinomial(-x, 1), "multinomial: weights"),
        (lambda x: dg.multinomial(x * 0, 1), "multinomial: weights"),
        (lambda x: dg.multinomial(x * math.inf, 1), "multinomial: weights"),
        (lambda x: dg.multinomial(x, 4), "multinomial: cannot draw 4"),
        (lambda x: dg.multinomial(x.cumsum(0) - 1, 3), "from 2 non-zero weights"),
        (lambda x: x.random_(3, 3), "random_: needs low < high"),
        (lambda x: dg.randint(300, (2,), dtype=dg.uint8), "randint: .* cannot hold"),
        (lambda x: dg.randperm(300, dtype=dg.uint8), "randperm: .* cannot count"),
    ],
)
def test_bad_parameters_raise_and_change_nothing(call, message):
    x = dg.ones(3)
    with pytest.raises(RuntimeError, match=message):
        call(x)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("words", "want"),
    [
        ((0, 0, 0, 0), 0x6B200159),
        ((0xFFFFFFFF,) * 4, 0x1CB996FC),
        ((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), 0xC4923A9C),
    ],
)
def test_threefry_gives_the_known_answers_of_random123(words, want):
    arrays = [np.full(20, word, np.uint32).view(np.int32) for word in words]
    for got in (counted._first_word(*arrays), counted._threefry(*map(dg.tensor, arrays)).numpy()):
        assert set(got.view(np.uint32).tolist()) == {want}


@pytest.mark.parametrize(
    "shape", [(40_000,), (200, 300), (9000, 2, 2), (3, 5, 70, 40), (70_001,), (2, 66_000)]
)
def test_many_uniform_singles(shape):
    assert counted.suits(shape, dg.float32)
    first, second = (dg.rand(shape).numpy() for _ in range(2))
    assert (first.shape, first.dtype, first.flags.c_contiguous) == (shape, np.float32, True)
    assert 0 <= first.min() < first.max() < 1
    assert stats.kstest(first.ravel(), "uniform").pvalue > SIGNIFICANCE
    neighbours = [np.roll(first, 1, axis) for axis in range(first.ndim) if shape[axis] > 2]
    for other in (second, *neighbours):
        assert stats.pearsonr(first.ravel(), other.ravel()).pvalue > SIGNIFICANCE


def test_a_long_row_of_uniform_singles_takes_no_more_memory_than_itself():
    dg.rand(70_000)
    tracemalloc.start()
    try:
        draws = dg.rand(1 << 20, requires_grad=True)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * draws.nbytes
    finally:
        tracemalloc.stop()
    assert draws.is_leaf


@pytest.mark.parametrize("shape", [(200, 200), (70_001,)])
def test_many_uniform_singles_under_transforms(shape):
    def noisy(x):
        return dg.nn.functional.dropout(x, 0.3)

    x, compiled, found = dg.ones(2, *shape), dg.compile(noisy, fullgraph=True), []
    for function in (noisy, compiled):
        dg.manual_seed(5)
        found.append([function(x) for _ in range(3)])
    assert_close(*found, 0)
    assert not dg.equal(*found[0][:2])
    assert dg.equal(*dg.vmap(noisy, randomness="same")(x))
    assert not dg.equal(*dg.vmap(noisy, randomness="different")(x))
